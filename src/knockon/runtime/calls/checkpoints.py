"""Questions that wait for a person, kept in step with the log."""

import asyncio
import contextlib
import os
import time
from dataclasses import replace

import structlog

from knockon.conditions import Condition
from knockon.errors import KnockonError
from knockon.processes.runner import Processes
from knockon.runtime.recording.actions import subscribe_to_call_ends
from knockon.runtime.state import State
from knockon.schemas.events import EventType, plain, to_json
from knockon.schemas.records import Action, Checkpoint, Choice

LIFETIME_S = 24 * 3600
_NOTIFY_LIMIT_S = 30
_MAX_UNSENT = 100
_MAX_NOTE_CHARS = 1000

logger = structlog.get_logger()


def relay(checkpoint: Checkpoint) -> str:
    """A person's answer, for the agent."""
    subject = f"checkpoint {checkpoint.id} ({' '.join(checkpoint.input.split())[:120]})"
    note = f" Their note: {checkpoint.note}" if checkpoint.note else ""
    if checkpoint.answer == "proceed":
        return f"Knockon: the operator approved {subject}.{note}"
    advice = "Do not repeat it as it is." if note else "Do not try it in another way."
    return f"Knockon: the operator rejected {subject}, so it did not run. {advice}{note}"


class Checkpoints:
    """The open questions to a person, and the answers that have yet to be used.

    An answer outlasts the call that asked: it is for the next call that is just the same.
    """

    def __init__(self, state: State, processes: Processes) -> None:
        self._state = state
        self._processes = processes
        self._live = {each.id: each for each in state.catalog.live_checkpoints()}
        self._unsent: asyncio.Queue[Checkpoint] = asyncio.Queue(_MAX_UNSENT)
        self._answered = Condition()
        self._held: list[str] = []
        subscribe_to_call_ends(state.log, self._settle)

    def live(self) -> list[Checkpoint]:
        for checkpoint in list(self._live.values()):
            if time.time() - (checkpoint.answered or checkpoint.opened) > LIFETIME_S:
                self.close(checkpoint, "checkpoint.lapsed")
        return list(self._live.values())

    def find(self, call: str) -> Checkpoint | None:
        return next((each for each in self.live() if each.call == call), None)

    def open(self, draft: Checkpoint) -> Checkpoint:
        numbered = replace(draft, id=self._state.log.next_id(Checkpoint))
        checkpoint = self.save("checkpoint.opened", numbered)
        if self._state.config.checkpoints.notify:
            with contextlib.suppress(asyncio.QueueFull):  # A hundred notices have made the point.
                self._unsent.put_nowait(checkpoint)
        return checkpoint

    def answer(self, name: str, answer: Choice, note: str) -> Checkpoint:
        self.live()
        checkpoint = self._state.catalog.checkpoint(name)
        if answer == "modify" and not note.strip():
            raise KnockonError("The answer `modify` needs a note that says what to do instead.")
        if checkpoint.state == "closed":
            ending = f"was answered with {checkpoint.answer}" if checkpoint.answer else "has lapsed"
            raise KnockonError(
                f"{name} {ending}, and is closed. "
                "If the agent tries again, you will be asked again."
            )
        answered = replace(
            checkpoint,
            state="answered",
            answer=answer,
            note=self._state.redactor.summary(note.strip(), _MAX_NOTE_CHARS),
            told=False,
            answered=time.time(),
        )
        return self.save("checkpoint.answered", answered)

    def close(self, checkpoint: Checkpoint, kind: EventType = "checkpoint.closed") -> None:
        self.save(kind, replace(checkpoint, state="closed"))
        if checkpoint.trigger == "impact" and checkpoint.answer == "proceed":
            session = self._state.catalog.session(checkpoint.session)
            self._state.record("session.amended", replace(session, tolerated=checkpoint.impact))

    def _settle(self, action: Action) -> None:
        """What became of a call shows how the host's own prompt was answered."""
        for checkpoint in [each for each in self._live.values() if each.action == action.id]:
            if action.result != "unknown" or action.changed:
                self.close(replace(checkpoint, answer="proceed", answered=time.time()))
            elif checkpoint.state == "waiting":
                self.close(replace(checkpoint, answer="abort", answered=time.time()))

    async def await_answer(self, checkpoint: Checkpoint, timeout_s: float) -> None:
        self._held.append(checkpoint.id)
        try:
            await self._answered.until(
                lambda: self._live.get(checkpoint.id) != checkpoint, timeout_s
            )
        finally:
            self._held.remove(checkpoint.id)

    def news(self, session: str) -> list[str]:
        """Answers that came after their calls were turned away. Each is given once."""
        lines = []
        for checkpoint in self.live():
            is_due = checkpoint.state == "answered" and not checkpoint.told
            if is_due and checkpoint.session == session and checkpoint.id not in self._held:
                if checkpoint.answer == "proceed":
                    self.save("checkpoint.relayed", replace(checkpoint, told=True))
                    is_impact = checkpoint.trigger == "impact"
                    leave = "go on" if is_impact else "make exactly that call, once"
                    lines.append(f"{relay(checkpoint)} You may now {leave}.")
                else:
                    self.close(replace(checkpoint, told=True))
                    lines.append(relay(checkpoint))
        return lines

    def save(self, kind: EventType, checkpoint: Checkpoint) -> Checkpoint:
        stored = self._live[checkpoint.id] = self._state.record(kind, checkpoint)
        if stored.state == "closed":
            del self._live[stored.id]
        self._answered.notify()
        return stored

    async def run(self) -> None:
        """Run the operator's notify command for each new checkpoint, off the agent's path."""
        while True:
            checkpoint = await self._unsent.get()
            try:
                await self._notify(checkpoint)
            except (KnockonError, OSError, ValueError) as error:
                logger.error("notify_failed", checkpoint=checkpoint.id, error=str(error))

    async def _notify(self, checkpoint: Checkpoint) -> None:
        workspace = self._state.workspace
        facts = plain(checkpoint) | {"workspace": str(workspace)}
        del facts["call"]
        done = await self._processes.run(
            ["sh", "-c", self._state.config.checkpoints.notify or ""],
            cwd=workspace,
            env={**os.environ, "KNOCKON_CHECKPOINT": checkpoint.id},
            stdin=to_json(facts) + b"\n",
            timeout_s=_NOTIFY_LIMIT_S,
        )
        if done.code != 0:
            how = "did not finish" if done.code is None else f"exited with {done.code}"
            raise KnockonError(f"The notify command {how}: {done.excerpt()}")
