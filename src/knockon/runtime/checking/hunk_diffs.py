"""Guilty hunks as people and agents read them, with secrets hidden."""

import contextlib
from collections.abc import Mapping, Sequence
from itertools import dropwhile, groupby

from knockon.errors import KnockonError
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.records import GuiltyHunk, WrittenHunk
from knockon.schemas.tree import Change
from knockon.workspace.blobs.blobs import MissingBlobError
from knockon.workspace.diff.unified import secret_names, unified
from knockon.workspace.undo.written_hunks import WrittenHunks

_LIMIT_CHARS = 4000
_MAX_FOLLOWED_SNAPSHOTS = 200
"""Following a hunk reads every later snapshot, and calls wait meanwhile."""


def diff_of(state: State, recorder: Recorder, hunks: Sequence[GuiltyHunk]) -> str:
    """Among today's lines, or as they were written if there is much later work or it is on them."""
    written = WrittenHunks(state.snapshots, state.blobs)
    wanted = sorted((hunk.written for hunk in hunks), key=lambda hunk: (hunk.snapshot, hunk.path))
    is_recent = recorder.head - wanted[0].snapshot <= _MAX_FOLLOWED_SNAPSHOTS
    with contextlib.suppress(KnockonError, OSError):
        # A secret file may have another name by now.
        if is_recent and not _secret_files(recorder, written, wanted):
            plan = written.plan_without(wanted, recorder.head, recorder.tracker.tree)
            if plan.changes:
                changes = [each.inverted() for each in plan.changes]
                return _shown(state, written, changes, recorder.secrets.paths)
    try:
        return _as_written(state, recorder, written, wanted)
    except MissingBlobError as error:
        return f"{error}\n"


def quoted_lines(state: State, recorder: Recorder, hunk: GuiltyHunk) -> list[str]:
    """Those that it took out and put in, with their signs. There are none for a whole file."""
    if hunk.written.span is None:
        return []
    written = WrittenHunks(state.snapshots, state.blobs)
    try:
        lines = _as_written(state, recorder, written, [hunk.written]).split("\n")
    except MissingBlobError:
        return []
    body = dropwhile(lambda line: not line.startswith("@@"), lines)
    return [line for line in body if line.startswith(("-", "+"))]


def _as_written(
    state: State, recorder: Recorder, written: WrittenHunks, hunks: Sequence[WrittenHunk]
) -> str:
    files = groupby(hunks, lambda hunk: (hunk.snapshot, hunk.path))
    changes = [written.change_by(list(each)) for _, each in files]
    # A copy of a secret file is known by its content, which some hunks alone do not have.
    names = _secret_files(recorder, written, hunks)
    copies = {
        entry.blob: names[change.path]
        for change in changes
        for entry in (change.before, change.after)
        if entry and change.path in names
    }
    return _shown(state, written, changes, copies)


def _secret_files(
    recorder: Recorder, written: WrittenHunks, hunks: Sequence[WrittenHunk]
) -> dict[str, str]:
    """Those of their files that are masked in the diff of the whole action."""
    return secret_names(list(map(written.file_change, hunks)), recorder.secrets.paths)


def _shown(
    state: State, written: WrittenHunks, changes: Sequence[Change], secrets: Mapping[str, str]
) -> str:
    diff = unified(changes, written, limit_chars=_LIMIT_CHARS, secret_blobs=secrets)
    return state.redactor.text(diff)
