"""Tells an edit tool's own write from a save to the same file while the edit awaits permission."""

import os
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from knockon.prediction.dry_run import MAX_BYTES, DryRun
from knockon.runtime.recording.ownership import BRIEF_CALL_S, Owners
from knockon.schemas.calls import Draft
from knockon.schemas.records import Action
from knockon.schemas.tree import Change
from knockon.workspace.blobs.blobs import Blobs, MissingBlobError

_LAYOUT = b" \t\r\n'\",;()"
"""What a formatter, which a host may run right after the edit, adds and removes."""


class WaitingEdits:
    """What the running edit tools said that they would write."""

    def __init__(self, workspace: Path, blobs: Blobs) -> None:
        self._workspace = workspace
        self._blobs = blobs
        self._drafts: dict[str, Sequence[Draft]] = {}

    def expect(
        self, action: Action, drafts: Sequence[Draft], cwd: str, running: Collection[str]
    ) -> None:
        """Call it as an action begins."""
        self._drafts = {name: each for name, each in self._drafts.items() if name in running}
        if action.paths and drafts:
            folder = self._workspace / cwd
            self._drafts[action.id] = [replace(d, path=str(folder / d.path)) for d in drafts]

    def doubted(self, who: Owners, change: Change, running: Sequence[Action]) -> Owners:
        """`who`, shared with a person if it is an edit that has waited and did not write this."""
        if len(who.actions) != 1 or who.actions[0] not in self._drafts:
            return who
        edit = next(action for action in running if action.id == who.actions[0])
        if time.time() - edit.started < BRIEF_CALL_S:
            return who
        try:
            return replace(who, shared=True) if self._differs(edit, change) else who
        except MissingBlobError:
            return who

    def _differs(self, edit: Action, change: Change) -> bool:
        """False where that cannot be told, as when the host has matched its text loosely."""
        path, before, after = change.path, change.before, change.after
        if not (before and after) or any(
            each.kind != "file" or each.size > MAX_BYTES for each in (before, after)
        ):
            return False
        target = os.path.realpath(self._workspace / path)
        drafts = [
            replace(draft, path=path)
            for draft in self._drafts[edit.id]
            if "\0" not in draft.path and os.path.realpath(draft.path) == target
        ]
        dry_run = DryRun({path: before}, self._blobs.get, drafts)
        if not drafts or dry_run.obstacles or path not in dry_run:
            return False
        was, meant, now = (
            dry_run.read(each.blob).translate(None, _LAYOUT)
            for each in (before, dry_run[path], after)
        )
        return now not in (was, meant)
