"""Gives the gate and the prediction the workspace as it is, within a bounded time."""

import asyncio
import contextlib
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import replace

import structlog

from knockon.codemap.codemap import CodeMap
from knockon.codemap.imports import Dependents
from knockon.errors import KnockonError
from knockon.gate.gate import rule_on
from knockon.gate.ruling import GateContext, Ruling
from knockon.prediction.model import Model
from knockon.prediction.prediction import CodeImpact, predict, study, unstudied
from knockon.project.installed import Installed
from knockon.project.project import Project
from knockon.runtime.calls.hand_edits import HandEdits
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.recording.secret_calls import learn_from
from knockon.runtime.state import State
from knockon.schemas.calls import Proposal
from knockon.schemas.records import Prediction
from knockon.schemas.settings.root import GateRule, Observers
from knockon.store.redact import MARK
from knockon.threads import in_thread

BUDGET_S = 1
_QUICK_CHARS = 10_000
_AROUND_CHARS = 2500
_LAST_WORD = re.compile(r"(?<![^\s`])[^\s`…]++(?=[…`])")
_SCRATCH = ("/tmp", "/var/tmp", "/dev/shm")
_NO_TIME = "There was no time to work out what depends on these files."

logger = structlog.get_logger()


class Predictor:
    """Has the gate rule on a call, studies its edits, and asks the model for the risk."""

    def __init__(
        self, state: State, recorder: Recorder, project: Project, codemap: CodeMap, model: Model
    ) -> None:
        self._state = state
        self._recorder = recorder
        self._project = project
        self._codemap = codemap
        self._model = model
        self._context = GateContext(
            workspace=os.path.realpath(state.workspace),
            home=os.path.realpath(os.path.expanduser("~")),
            state_home=os.path.realpath(state.folder.parent),
            scratch=tuple({os.path.realpath(p) for p in (*_SCRATCH, tempfile.gettempdir())}),
            daemon_pid=os.getpid(),
            environ=os.environ.copy(),
            rules=(*state.config.gate.rules, *_protecting(state.config.observers)),
        )
        self._hand_edits = HandEdits(state, recorder)
        self._dependents: Dependents | None = None
        self._installed: Installed | None = None
        self._position = 0
        self._studying: asyncio.Task[CodeImpact] | None = None
        self._overdue: asyncio.Task[CodeImpact] | None = None
        self._turn = asyncio.Lock()
        self._closing = False

    async def predict(
        self,
        proposal: Proposal,
        *,
        budget_s: float = BUDGET_S,
        restrict: Callable[[Ruling], Ruling] = lambda ruling: ruling,
    ) -> Prediction:
        """The gate's decision never depends on the budget; only what is known of the code does."""
        learn_from(proposal, self._state.redactor)
        ruling = await self.rule(proposal, restrict=restrict)
        found = await self._study_in_time(ruling, budget_s) if ruling.writes else unstudied(ruling)
        prediction = predict(proposal.tool, ruling, found, self._model)
        text = self._state.redactor.text
        reasons = tuple(self._redacted(reason, proposal) for reason in prediction.reasons)
        return replace(
            prediction,
            reason=reasons[0],
            reasons=reasons,
            findings=tuple(map(text, prediction.findings)),
            features=tuple(map(text, prediction.features)),
            kind=text(prediction.kind),
        )

    async def close(self) -> None:
        self._closing = True
        if self._studying:
            await asyncio.wait([self._studying])

    async def rule(self, proposal: Proposal, *, restrict: Callable[[Ruling], Ruling]) -> Ruling:
        """The gate's ruling. `restrict` may make it stricter, by the same tree."""
        if not (proposal.command or proposal.drafts or proposal.paths or proposal.arguments):
            return rule_on(proposal, self._context)
        async with self._recorder.locked() as recording:
            if recording.tracker.noticed():
                await recording.capture()
            context = self.context()
            if _is_short([proposal.command, *proposal.arguments.values()]):
                return restrict(rule_on(proposal, context))
            return restrict(await recording.in_thread(lambda: rule_on(proposal, context)))

    def context(self) -> GateContext:
        """What the gate needs to know of the last snapshot."""
        tracker = self._recorder.tracker
        return replace(
            self._context,
            unprotected=tracker.unprotected(),
            regenerable=tracker.regenerable(),
            hand_edits=self._hand_edits.written_ns,
        )

    def _redacted(self, reason: str, proposal: Proposal) -> str:
        """A quote that is cut short may end in half a secret, which only the whole gives away."""
        text = self._state.redactor.text

        def hide(found: re.Match[str]) -> str:
            for whole in (proposal.command, *proposal.arguments.values()):
                at = whole.find(found[0]) if isinstance(whole, str) else -1
                if at >= 0:
                    around = whole[max(at - _AROUND_CHARS, 0) : at + _AROUND_CHARS]
                    return found[0] if found[0] in text(around) else MARK
            return found[0]

        return _LAST_WORD.sub(hide, text(reason))

    async def _study_in_time(self, ruling: Ruling, budget_s: float) -> CodeImpact:
        """A study that runs over goes on, since it leaves the import graph ready for later ones."""
        if self._overdue is None or self._overdue.done() or budget_s > BUDGET_S:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(budget_s), self._turn:
                    if self._studying:
                        await asyncio.wait([self._studying])
                    self._studying = asyncio.create_task(self._study(ruling), name="prediction")
                    return await asyncio.shield(self._studying)
            self._overdue = self._studying
        return unstudied(ruling, _NO_TIME)

    async def _study(self, ruling: Ruling) -> CodeImpact:
        try:
            interpreter = await self._project.interpreter()
            if self._installed is None or not self._installed.is_current(interpreter):
                self._installed = Installed(interpreter, self._state.workspace)
            async with self._recorder.locked():
                tree, head = self._recorder.tracker.tree, self._recorder.head
                roots = self._project.roots_of(interpreter, tree)
                if self._dependents is None or self._dependents.roots != roots:
                    self._dependents = Dependents(tree, roots, self._codemap.outline)
                    self._position = head
            dependents, installed, codemap = self._dependents, self._installed, self._codemap

            def work() -> CodeImpact:
                dependents.advance(self._state.snapshots.delta(self._position, head))
                self._position = head
                dependents.catch_up(lambda: self._closing)
                return study(ruling, dependents, codemap.read, installed)

            return await in_thread(work)
        except Exception as error:
            if not isinstance(error, KnockonError):
                logger.error("prediction_failed", exc_info=error)
            self._dependents = None
            return unstudied(ruling, f"The edit could not be tried out: {error}")


def _protecting(observers: Observers) -> list[GateRule]:
    paths = observers.compliance.protected if observers.compliance.ask else ()
    reason = "It is protected under [observers.compliance]."
    return [GateRule(path=p, decision="ask", reason=reason) for p in paths if p[0] != "!"]


def _is_short(values: list[object]) -> bool:
    """Whether the gate can read all this, however it is nested, without holding up the loop."""
    room = _QUICK_CHARS
    for value in values:  # It grows while we go.
        room -= len(value) if isinstance(value, str | list | dict) else 1
        if room < 0:
            return False
        if isinstance(value, list | dict):
            values.extend(value.values() if isinstance(value, dict) else value)
    return True
