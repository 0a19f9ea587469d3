"""Works out the undo of only some findings' guilty hunks, or why there is none."""

from collections.abc import Sequence
from dataclasses import replace

from knockon.causation.moved_lines import MovedLines, only_moved
from knockon.client.undo_request import UndoRequest
from knockon.errors import KnockonError
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.runtime.undo.planning import Undone
from knockon.runtime.undo.targets import Part
from knockon.schemas.plans import PLAN
from knockon.schemas.records import Finding, WrittenHunk, culprits, number
from knockon.store.catalog import Catalog
from knockon.workspace.undo.in_use import find_in_use
from knockon.workspace.undo.restore import staying_folders
from knockon.workspace.undo.written_hunks import WrittenHunks


def named_findings(catalog: Catalog, request: UndoRequest) -> list[Finding]:
    """Those that the request is about; none if it is about actions."""
    names = [name for name in (request.action, *request.also) if name]
    findings = [catalog.finding(name) for name in names if name.startswith("f")]
    is_mixed = len(findings) < len(names) or not request.action
    if findings and (is_mixed or request.paths):
        raise KnockonError(
            f"The undo of {findings[0].id} takes back only its guilty hunks, so it cannot be "
            "joined with actions or limited to paths. Undo them one after the other."
        )
    return findings


def _why_not(finding: Finding) -> str:
    """Why it has no hunks to take back, with what to do instead; or nothing."""
    name = finding.id
    if not finding.is_live:
        state = "part of the baseline" if finding.state == "baseline" else "closed"
        return f"{name} is {state}, so there is nothing to undo for it. See `knockon why {name}`."
    if not finding.replayed or (finding.verdict == "confirmed" and _is_awaited(finding)):
        return f"Replay has not finished with {name}. Run `knockon wait`, and undo it then."
    if finding.verdict != "confirmed":
        return (
            f"No cause of {name} is proved (its verdict is {finding.verdict}), so it has no lines "
            f"to take back. `knockon why {name}` shows what is known."
        )
    if not all(cause.hunks for cause in finding.causes):
        actions = " and ".join(culprits(finding))
        return (
            f"{name} was not narrowed to any lines of {actions}. To see what an undo of the whole "
            f"action would do, run `knockon undo {culprits(finding)[0]} --dry-run`."
        )
    return ""


def _is_awaited(finding: Finding) -> bool:
    return finding.is_binding and not finding.narrowed and finding.observer != PLAN


def as_whole_actions(request: UndoRequest, findings: Sequence[Finding]) -> UndoRequest | None:
    """The same request by its actions, if the hunks are all that those changed."""
    causes = [cause for finding in findings for cause in finding.causes]
    whole = sorted({cause.action for cause in causes if cause.whole}, key=number)
    if any(map(_why_not, findings)) or any(cause.action not in whole for cause in causes):
        return None
    return replace(request, action=whole[0], also=tuple(whole[1:]))


def plan_for_findings(
    state: State, recorder: Recorder, request: UndoRequest, findings: Sequence[Finding]
) -> Undone:
    """Use it in a thread, while holding the recorder's lock."""
    if refusal := next(filter(None, map(_why_not, findings)), ""):
        return Undone(request=request, refusal=refusal)
    hunks = {h.written for finding in findings for cause in finding.causes for h in cause.hunks}
    undone = Undone(request=request, parts=_parts(state.catalog, hunks))
    lead = f"Did not undo {request.subject}"
    for action in undone.targets:
        if action.unprotected and not request.force:
            review = f"Look at `knockon why {findings[0].id}`; to take that back, add --force."
            refusal = f"{lead}, because of {action.id}. {action.unprotected} {review}"
            return replace(undone, refusal=refusal, is_doubtful=True)
    written = WrittenHunks(state.snapshots, state.blobs)
    plan = written.plan_without(hunks, recorder.head, recorder.tracker.tree)
    staying = set(staying_folders(state.workspace, plan.changes))
    changes = tuple(change for change in plan.changes if change.path not in staying)
    in_use = find_in_use(state.workspace, changes)
    if plan.conflicts or in_use:
        refusal = f"{lead}, and nothing was written."
        return replace(undone, refusal=refusal, conflicts=plan.conflicts, in_use=in_use)
    if not changes:
        refusal = f"The guilty lines of {request.subject} have been taken back already."
        return replace(undone, refusal=refusal, is_needless=True)
    moved = MovedLines(state.snapshots, state.catalog, state.blobs)
    for part in undone.parts:
        if not request.force and moved.halves_a_move(changes, part.snapshot):
            name = part.action.id
            ways = f"`knockon undo {name}` moves them back; to remove them, add --force."
            return replace(undone, refusal=f"{lead}. {only_moved(name)} {ways}", is_doubtful=True)
    paths = frozenset(hunk.path for hunk in hunks)
    return replace(undone, changes=changes, kept=plan.kept, only=paths)


def _parts(catalog: Catalog, hunks: set[WrittenHunk]) -> tuple[Part, ...]:
    """The snapshots that they lie in, oldest first."""
    parts = []
    for snapshot in map(catalog.snapshot, sorted({hunk.snapshot for hunk in hunks})):
        paths = frozenset(hunk.path for hunk in hunks if hunk.snapshot == snapshot.id)
        parts.append(Part(catalog.action(snapshot.actions[0]), snapshot, paths))
    return tuple(parts)
