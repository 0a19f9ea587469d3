"""Gives the gate and the prediction the workspace as it is, within a bounded time.

Compares each prediction with its outcome once that is known, and has the model learn.
"""

import asyncio
import contextlib
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import structlog

from knockon.codemap.codemap import CodeMap
from knockon.codemap.imports import Dependents
from knockon.errors import KnockonError
from knockon.gate.gate import rule_on
from knockon.gate.ruling import GateContext, Ruling
from knockon.prediction.model import Model, review
from knockon.prediction.prediction import Study, predict, study, unstudied
from knockon.project.installed import Installed
from knockon.project.project import Project
from knockon.runtime.calls.hand_edits import HandEdits
from knockon.runtime.checking.scheduler import Scheduler
from knockon.runtime.checking.signals import Signals
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.recording.secret_calls import learn_from
from knockon.runtime.state import State
from knockon.schemas.calls import Proposal
from knockon.schemas.events import decode_all, encode_all
from knockon.schemas.records import Action, Prediction, Review
from knockon.schemas.settings.root import GateRule, Observers
from knockon.store.bus import Bus
from knockon.store.redact import MARK
from knockon.threads import in_thread

BUDGET_S = 1
_QUICK_CHARS = 10_000
_AROUND_CHARS = 2500
_LAST_WORD = re.compile(r"(?<![^\s`])[^\s`…]++(?=[…`])")
_SCRATCH = ("/tmp", "/var/tmp", "/dev/shm")
_NO_TIME = "There was no time to work out what depends on these files."

logger = structlog.get_logger()

_PAUSE_S = 1
_RECHECK_S = 10
_BATCH = 50
_LOOK_AHEAD = 200
_REVIEWS_PER_SAVE = 500


class Predictor:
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
        self.hand_edits = HandEdits(state, recorder)
        self.confine: Callable[[Ruling], Ruling] = lambda ruling: ruling
        """Applies the scope of a plan."""
        self._dependents: Dependents | None = None
        self._installed: Installed | None = None
        self._position = 0
        self._studying: asyncio.Task[Study] | None = None
        self._overdue: asyncio.Task[Study] | None = None
        self._turn = asyncio.Lock()
        self._closing = False

    async def predict(self, proposal: Proposal, *, budget_s: float = BUDGET_S) -> Prediction:
        """The gate's decision never depends on the budget; only what is known of the code does."""
        learn_from(proposal, self._state.redactor)
        ruling = await self.rule(proposal)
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

    async def rule(self, proposal: Proposal) -> Ruling:
        if not (proposal.command or proposal.drafts or proposal.paths or proposal.arguments):
            return rule_on(proposal, self._context)
        tracker = self._recorder.tracker
        async with self._recorder.lock:
            if tracker.noticed():
                await self._recorder.capture()
            context = self.context()
            if _is_short([proposal.command, *proposal.arguments.values()]):
                return self.confine(rule_on(proposal, context))
            return self.confine(await self._recorder.in_thread(lambda: rule_on(proposal, context)))

    def context(self) -> GateContext:
        """Its tree is the tracker's own, so hold the recorder's lock while using it."""
        tracker = self._recorder.tracker
        return replace(
            self._context,
            tree=tracker.tree,
            unprotected=tracker.unprotected(),
            hand_edits=self.hand_edits.written_ns,
        )

    def _redacted(self, reason: str, proposal: Proposal) -> str:
        """A quote that is cut short may end in half a secret, which only the whole gives away."""
        text = self._state.redactor.text

        def hide(found: re.Match[str]) -> str:
            for whole in (proposal.command, *proposal.arguments.values()):
                if isinstance(whole, str) and (at := whole.find(found[0])) >= 0:
                    around = whole[max(at - _AROUND_CHARS, 0) : at + _AROUND_CHARS]
                    return found[0] if found[0] in text(around) else MARK
            return found[0]

        return _LAST_WORD.sub(hide, text(reason))

    async def _study_in_time(self, ruling: Ruling, budget_s: float) -> Study:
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

    async def _study(self, ruling: Ruling) -> Study:
        try:
            interpreter = await self._project.interpreter()
            if self._installed is None or not self._installed.is_current(interpreter):
                self._installed = Installed(interpreter, self._state.workspace)
            async with self._recorder.lock:
                tree, head = self._recorder.tracker.tree, self._recorder.head
                roots = self._project.roots_of(interpreter, tree)
                if self._dependents is None or self._dependents.roots != roots:
                    self._dependents = Dependents(tree, roots, self._codemap.outline)
                    self._position = head
            dependents, installed, codemap = self._dependents, self._installed, self._codemap

            def work() -> Study:
                dependents.advance(self._state.snapshots.delta(self._position, head))
                self._position = head
                dependents.catch_up(lambda: self._closing)
                return study(ruling, dependents, codemap.read, codemap.outline, installed)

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


class Reviewer:
    """The model is saved only to spare the next start from reading every review again."""

    def __init__(self, state: State, bus: Bus, signals: Signals, scheduler: Scheduler) -> None:
        self._state = state
        self._bus = bus
        self._signals = signals
        self._scheduler = scheduler
        self._file = state.folder / "model.json"
        self.model = self._load()
        self._saved_at = self.model.reviews
        for missed in state.catalog.reviews(after=self.model.reviews):
            self.model.learn(missed)

    async def run(self) -> None:
        while True:
            cursor, waiting = self._state.log.last_seq, True
            try:
                waiting = await self.catch_up()
            except (KnockonError, OSError) as error:
                logger.warning("review_failed", error=str(error))
            await self._bus.receive(cursor, limit=1, wait_s=_RECHECK_S if waiting else None)
            await asyncio.sleep(_PAUSE_S)

    async def catch_up(self) -> bool:
        """Review whatever can be. True if some actions still wait for the observers."""
        while True:
            due = list(islice(self._state.catalog.due_for_review(), _LOOK_AHEAD))
            ready = list(islice(filter(self._is_ready, due), _BATCH))
            if not ready:
                return bool(due)
            self._review(ready)
            await asyncio.sleep(0)

    def save(self) -> None:
        if self.model.reviews > self._saved_at:
            draft = self._file.with_suffix(".new")
            with contextlib.suppress(OSError):
                draft.write_bytes(encode_all(Model, self.model))
                os.replace(draft, self._file)
                self._saved_at = self.model.reviews

    def _is_ready(self, action: Action) -> bool:
        wrote = action.changed or action.packages
        return not wrote or self._scheduler.has_settled(action.after or 0)

    def _review(self, actions: list[Action]) -> None:
        catalog = self._state.catalog
        reviews = [
            review(
                action,
                f"r{position}",
                harmed=catalog.is_convicted(action.id),
                revised=catalog.review_of(action.id) is not None,
            )
            for position, action in enumerate(actions, start=self.model.reviews + 1)
        ]
        events = self._state.log.append([("prediction.reviewed", each) for each in reviews])
        for event in events:
            assert isinstance(event.data, Review)
            self.model.learn(event.data)
        for each in reviews:
            if each.misses:
                self._signals.miss(each.action, each.misses)
        if self.model.reviews - self._saved_at >= _REVIEWS_PER_SAVE:
            self.save()

    def _load(self) -> Model:
        store = self._state.log.uuid
        with contextlib.suppress(OSError, ValueError):
            saved = decode_all(Model, self._file.read_bytes())
            if saved.store == store and saved.reviews <= self._state.catalog.count("review"):
                return saved
        return Model(store=store)
