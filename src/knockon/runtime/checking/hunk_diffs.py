"""Guilty hunks as people and agents read them, with secrets hidden."""

import contextlib
from collections.abc import Sequence
from itertools import dropwhile, groupby

from knockon.errors import KnockonError
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.records import GuiltyHunk
from knockon.schemas.tree import Change
from knockon.workspace.blobs.blobs import MissingBlobError
from knockon.workspace.diff.unified import unified
from knockon.workspace.undo.written_hunks import WrittenHunks

_LIMIT_CHARS = 4000


def diff_of(state: State, recorder: Recorder, hunks: Sequence[GuiltyHunk]) -> str:
    """Among today's lines, or as they were written if later work has changed them."""
    written = WrittenHunks(state.snapshots, state.blobs)
    wanted = sorted((hunk.written for hunk in hunks), key=lambda hunk: (hunk.snapshot, hunk.path))
    with contextlib.suppress(KnockonError):
        plan = written.plan_without(wanted, recorder.head, recorder.tracker.tree)
        if plan.changes:
            return _shown(state, recorder, written, [each.inverted() for each in plan.changes])
    try:
        files = groupby(wanted, lambda hunk: (hunk.snapshot, hunk.path))
        changes = [written.change_by(list(each)) for _, each in files]
    except MissingBlobError as error:
        return f"{error}\n"
    return _shown(state, recorder, written, changes)


def changed_lines(state: State, recorder: Recorder, hunk: GuiltyHunk) -> list[str]:
    """Those that it took out and put in, with their signs. None for a whole file."""
    written = WrittenHunks(state.snapshots, state.blobs)
    try:
        changes = [written.change_by([hunk.written])] if hunk.written.span else []
    except MissingBlobError:
        return []
    lines = _shown(state, recorder, written, changes).split("\n")
    body = dropwhile(lambda line: not line.startswith("@@"), lines)
    return [line for line in body if line.startswith(("-", "+"))]


def _shown(
    state: State, recorder: Recorder, written: WrittenHunks, changes: Sequence[Change]
) -> str:
    secrets = dict(recorder.secrets.paths)
    diff = unified(changes, written, limit_chars=_LIMIT_CHARS, secret_blobs=secrets)
    return state.redactor.text(diff)
