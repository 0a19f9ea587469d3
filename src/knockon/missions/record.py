"""One mission's record, documents and questions, kept in step with the log."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from knockon.adaptation.plans.file.reading import Written, read_plan
from knockon.conditions import Condition
from knockon.errors import KnockonError
from knockon.files import replace_file
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import EventType, decode_all
from knockon.schemas.missions import (
    MISSION,
    Document,
    DocumentKind,
    Mission,
    Order,
    Question,
    QuestionKind,
    Turn,
)
from knockon.schemas.observations import fingerprint
from knockon.schemas.records import Action, Checkpoint
from knockon.schemas.tree import Change, Entry, apply_changes
from knockon.threads import in_thread
from knockon.workspace.diff.unified import unified

FILES: dict[DocumentKind, str] = {
    "research": "research.md",
    "plan": "plan.txt",
    "routes": "routes.md",
    "handoff": "handoff.md",
    "diff": "work.diff",
    "verification": "verification.md",
    "critique": "critique.md",
    "decision": "decision.md",
}
_EXACT = ("plan", "diff")
"""Redacted, the one would run other commands, and the other would not apply."""
_MAX_QUESTION_CHARS = 2000
_MAX_DIFF_CHARS = 50_000_000


def folder_of(runtime: Runtime, mission: Mission) -> Path:
    return runtime.state.folder / "missions" / mission.id


class MissionRecord:
    """One mission's state, which only this writes. Each document is a blob, and a file to edit."""

    def __init__(self, runtime: Runtime, mission: Mission, changed: Condition) -> None:
        self.runtime = runtime
        self.state = runtime.state
        self.mission = mission
        self.order = decode_all(Order, self.state.blobs.get(mission.source))
        self.settings = self.state.config.missions
        self.folder = folder_of(runtime, mission)
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._changed = changed

    def save(self, kind: EventType, **fields: Any) -> Mission:
        self.mission = self.state.record(kind, replace(self.mission, **fields))
        self._changed.notify()
        return self.mission

    def amend(self, **fields: Any) -> None:
        """Changes that are logged with the next `save`, or not at all."""
        self.mission = replace(self.mission, **fields)

    def warn(self, *warnings: str) -> None:
        self.amend(warnings=tuple(dict.fromkeys([*self.mission.warnings, *warnings]))[-20:])

    def add_turn(self, turn: Turn) -> None:
        self.amend(turns=(*self.mission.turns, turn))

    def put(self, kind: DocumentKind, text: str, **fields: Any) -> None:
        text = text if kind in _EXACT else self.state.redactor.text(text)
        content = text.encode("utf-8", "backslashreplace")
        snapshot = fields.pop("snapshot", self.mission.base)
        blob = self.state.blobs.put(content)
        self.keep(Document(kind=kind, blob=blob, chars=len(text), snapshot=snapshot, **fields))
        self.write(FILES[kind], content)

    def keep(self, document: Document) -> None:
        others = (each for each in self.mission.documents if each.kind != document.kind)
        self.amend(documents=(*others, document))

    def drop(self, *kinds: DocumentKind) -> None:
        self.amend(documents=tuple(d for d in self.mission.documents if d.kind not in kinds))

    def text(self, kind: DocumentKind) -> str:
        document = self.mission.document(kind)
        return self.state.blobs.get(document.blob).decode() if document else ""

    def write(self, name: str, content: bytes) -> None:
        replace_file(self.folder / name, content)

    def fresh_file(self, stem: str, suffix: str) -> Path:
        """A new name in the folder, such as `execute-2.log`, reserved for the caller."""
        number = 1
        while (path := self.folder / f"{stem}-{number}{suffix}").exists():
            number += 1
        path.touch(mode=0o600)
        return path

    def written(self) -> Written | None:
        """The approved plan. A single session has none."""
        if self.mission.single:
            return None
        written, faults = read_plan(self.text("plan"))
        if written is None or faults:
            raise KnockonError("The mission's plan cannot be read. Begin again with --afresh.")
        return written

    def tree(self, snapshot: int) -> dict[str, Entry]:
        recorder = self.runtime.recorder
        tree = dict(recorder.tracker.tree)
        apply_changes(tree, self.state.snapshots.delta(recorder.head, snapshot))
        return tree

    def changes(self) -> tuple[Change, ...]:
        mission = self.mission
        return self.state.snapshots.delta(mission.base, mission.result or mission.base)

    async def diff(self, changes: Sequence[Change]) -> str:
        blobs = self.state.blobs
        return await in_thread(lambda: unified(changes, blobs, limit_chars=_MAX_DIFF_CHARS))

    def merged(self) -> Action | None:
        """The action that has brought its work into the workspace, if one has."""
        actions = self.state.catalog.actions(session=self.mission.session)
        result = self.mission.result
        return next((a for a in actions if a.merges == result and a.result == "ok"), None)

    def ask(self, kind: QuestionKind, text: str, *, key: str = "") -> None:
        mission = self.mission
        text = self.state.redactor.summary(text, _MAX_QUESTION_CHARS)
        draft = Checkpoint(
            id="",
            session=mission.session,
            call=fingerprint(f"{mission.id} {kind} {text}"),
            tool=MISSION,
            input=mission.task[:1000],
            intent=kind,
            trigger="mission",
            reason=text,
            risk=0,
            opened=time.time(),
        )
        checkpoints = self.runtime.checkpoints
        checkpoint = checkpoints.find(draft.call) or checkpoints.open(draft)
        question = Question(kind=kind, checkpoint=checkpoint.id, text=text, key=key)
        self.amend(questions=tuple(dict.fromkeys([*mission.questions, question])))

    def close_checkpoints(self) -> None:
        """Those that are no longer among its questions."""
        asked = {question.checkpoint for question in self.mission.questions}
        for checkpoint in self.runtime.checkpoints.live():
            if checkpoint.session == self.mission.session and checkpoint.id not in asked:
                self.runtime.checkpoints.close(checkpoint)
