"""Remembers what edit tools wrote among a tool's files, so that the gate asks before it goes."""

import contextlib
import json
import os
import stat

from knockon.files import load_cache, save_cache
from knockon.runtime.recording.actions import subscribe_to_call_ends
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.records import Action
from knockon.workspace.exclusions import may_be_output

_MAX_REMEMBERED = 1000


class HandEdits:
    """The files that edit tools wrote into build output. The list outlives the daemon."""

    def __init__(self, state: State, recorder: Recorder) -> None:
        self._workspace = state.workspace
        self._recorder = recorder
        self._file = state.folder / "hand-edits.json"
        saved = load_cache(self._file, lambda content: dict(json.loads(content)))
        self.written_ns: dict[str, int] = saved or {}
        """Each file's modification time after its last edit, oldest first. A build changes that."""
        subscribe_to_call_ends(state.log, self._note)

    def _note(self, action: Action) -> None:
        if action.result != "ok":
            return
        # A command such as `sed -i` leaves a hand-written file hand-written.
        named = action.prediction.files if action.prediction else ()
        edited_again = [path for path in named if path in self.written_ns]
        edits = {}
        for path in filter(self._is_at_risk, (*(action.paths or ()), *edited_again)):
            with contextlib.suppress(OSError, ValueError):
                status = os.lstat(self._workspace / path)
                if stat.S_ISREG(status.st_mode):
                    edits[path] = status.st_mtime_ns
        if edits:
            earlier = [each for each in self.written_ns.items() if each[0] not in edits]
            self.written_ns = dict([*earlier, *edits.items()][-_MAX_REMEMBERED:])
            save_cache(self._file, json.dumps(self.written_ns).encode())

    def _is_at_risk(self, path: str) -> bool:
        """Whether snapshots leave it out, or would after a build into its folder."""
        folders = path.split("/")[:-1]
        return path not in self._recorder.tracker.tree or any(map(may_be_output, folders))
