"""Blame's answers, as `knockon blame --json` prints them."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from knockon.errors import KnockonError
from knockon.history.blame.authorship import Annal, Annals
from knockon.history.blame.blame import Blamer, Stretch
from knockon.schemas.records import EXTERNAL
from knockon.workspace.git.commits import Commit, Revisions

Json = dict[str, Any]
_MAX_NAMED = 5


def blame_commits(annals: Annals, git: Revisions, commits: Sequence[Commit]) -> Json:
    blamer = Blamer(annals, git)
    return _answer(blamer, commits, blamer.commits(commits))


def blame_line(
    annals: Annals,
    git: Revisions,
    commits: Sequence[Commit],
    paths: Sequence[str],
    line: int,
    *,
    is_range: bool,
) -> Json:
    """That line of the newest commit, in the first of `paths` that it has.

    In a range, a line that none of the commits brought is not theirs to answer for.
    """
    earlier = {parent for commit in commits for parent in commit.parents}
    tip = max((each for each in commits if each.id not in earlier), key=lambda each: each.time)
    blamer, files = Blamer(annals, git), git.files(tip.id)
    path = next((each for each in paths if each in files), None)
    if path is None:
        raise KnockonError(
            f"Commit {tip.id[:12]} has no file {paths[-1]}. Give its path in that revision."
        )
    text = blamer.text_of(files[path])
    if text is None:
        raise KnockonError(f"{path} is binary, over 1 MB or not fetched, so it has no lines here.")
    if not 1 <= line <= text.length:
        raise KnockonError(
            f"{path} has no line {line} at {tip.id[:12]}: its lines are 1 to {text.length}."
        )
    origin, credit = blamer.line(tip, path, line)
    notes = [] if line in text.numbers else ["That line is blank, and blank lines have no author."]
    if is_range and origin not in commits:
        credit = None
        notes.append(f"That line is older than these commits: it came with {origin.id[:12]}.")
    return _answer(blamer, [origin], [Stretch(origin.id, path, line, line, credit)], notes)


def action_row(annal: Annal, action_id: str) -> Json:
    """Who an action was, for a reader who has no other access to its history."""
    catalog, source = annal.catalog, annal.source
    action = catalog.action(action_id)
    session = catalog.session(action.session) if action.session else None
    return {
        "global_id": source.global_id(action.id),
        "id": action.id,
        "store": source.store,
        "workspace": source.workspace,
        "tool": action.tool,
        "external": action.tool == EXTERNAL,
        "intent": action.intent,
        "session": action.session,
        "host": session.host if session else "",
        "agent": action.agent,
        "model": session.model if session else "",
        "time": datetime.fromtimestamp(action.started, UTC).isoformat(timespec="milliseconds"),
    }


def _answer(
    blamer: Blamer,
    commits: Sequence[Commit],
    stretches: Iterable[Stretch],
    notes: Sequence[str] = (),
) -> Json:
    actions: dict[str, Json] = {}
    unattributed = []
    for each in stretches:
        lines = {"commit": each.commit, "path": each.path, "first": each.first, "last": each.last}
        if each.credit is None:
            unattributed.append(lines)
            continue
        annal, name = each.credit.annal, each.credit.annal.source.global_id
        for action in each.credit.actions:
            if name(action) not in actions:
                actions[name(action)] = action_row(annal, action) | {"lines": []}
            doubts = {
                "ambiguous_with": [name(other) for other in each.credit.actions if other != action],
                "moved_by": list(map(name, each.credit.author.moved_by)),
            }
            actions[name(action)]["lines"].append(lines | doubts)
    return {
        "commits": [commit.id for commit in commits],
        "actions": sorted(actions.values(), key=lambda action: action["time"]),
        "unattributed": unattributed,
        "notes": [*notes, *_notes(blamer, commits, found=bool(actions))],
    }


def _notes(blamer: Blamer, commits: Sequence[Commit], *, found: bool) -> Iterable[str]:
    if not (blamer.annals.own or blamer.annals.fleet):
        yield "This machine has no history. Add one with `knockon import FILE`, or use --fdb."
    if cut := blamer.git.shallow.intersection(commit.id for commit in commits):
        yield (
            f"This clone's history ends at {min(cut)[:12]}, so every line there counts as that "
            "commit's. `git fetch --unshallow` gets the rest."
        )
    if blamer.unread:
        yield f"Not read, being binary, over 1 MB or not fetched: {_some(blamer.unread)}."
    if not found and (others := blamer.other_repositories - {""}):
        yield (
            f"Files of these names were recorded in {_some(others)}. If this is a clone of that, "
            "say so with `git remote add`."
        )


def _some(names: set[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" * (len(names) > _MAX_NAMED)
    return ", ".join(sorted(names)[:_MAX_NAMED]) + more
