"""Sets one observer's mirror to a snapshot and calls the observer there, safely."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence, Set
from dataclasses import asdict, replace
from itertools import islice

import structlog
from pydantic import ValidationError

from knockon.causation.experiments import RUNS
from knockon.causation.search import Variant
from knockon.causation.window import Window
from knockon.errors import KnockonError
from knockon.observers.identity import look_alikes
from knockon.observers.protocol import HeldError, Observer, traits_of
from knockon.project.copy.copy import ProjectCopy, mirror_for_checks
from knockon.project.project import Project
from knockon.runtime.checking.roster import answer_for, questions_for
from knockon.runtime.checking.titles import SafeTitles
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.events import revive
from knockon.schemas.observations import (
    Answer,
    Observation,
    Reach,
    Sighting,
    TestKey,
    TestRef,
    Trial,
)
from knockon.schemas.tree import Change, Tree
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror
from knockon.workspace.secret_files import secret_filter

_BACKSTOP_S = 3600
_GRACE_S = 30

logger = structlog.get_logger()


class ObserverRunner:
    """One observer with its mirror. Whatever goes wrong in the observer comes back as `unknown`."""

    def __init__(
        self,
        observer: Observer,
        state: State,
        recorder: Recorder,
        project: Project,
        earlier: Sequence["ObserverRunner"] = (),
    ) -> None:
        """`earlier` ones have just been made, which spares working out the tree."""
        self.observer = observer
        self.repeatable = observer.access != "execute"
        self.traits = traits_of(observer)
        self._state = state
        self._recorder = recorder
        self.settings = state.config.observers.settings(observer.name)
        allowed = self.settings
        if self.traits.like_tests:
            allowed = state.config.observers.like_tests(allowed)
        folder = state.folder / "mirrors" / observer.name
        self._is_faithful = self.traits.trusted and observer.access != "tree"
        if self._is_faithful:
            self.mirror = mirror_for_checks(
                project, folder, state.blobs, state.config.allowances(allowed)
            )
        else:  # A plugin uses the folder from the daemon's own process, which nothing confines.
            withheld = secret_filter(state.workspace, state.config.mirror.secrets)
            self.mirror = Mirror(
                folder, workspace=state.workspace, blobs=state.blobs, withheld=withheld
            )
        self.copy = ProjectCopy(project, self.mirror, allowed)
        self._sound: frozenset[Sighting] = frozenset()
        """A plugin's last sightings, which need no second vetting."""
        self.titles = SafeTitles(state.redactor, is_plugin=not self.traits.trusted)
        self._idle_at = (0, False)
        alike = (
            s.mirror for s in earlier if s.mirror.has_all_secrets == self.mirror.has_all_secrets
        )
        if like := next(alike, None):
            self.mirror.begin_like(like)
        else:
            self.mirror.begin_at(recorder.head, recorder.tracker.tree)

    async def show(self, snapshot: int, overlay: Sequence[Change] = ()) -> None:
        """Set the mirror's tree, but not yet its folder."""
        if (snapshot, overlay) != (self.mirror.snapshot, self.mirror.overlay):
            await in_thread(lambda: self.mirror.move(self._state.snapshots, snapshot, overlay))

    async def look(
        self,
        snapshot: int,
        call: Callable[[], Awaitable[Observation]],
        overlay: Sequence[Change] = (),
    ) -> Observation:
        try:
            await self.show(snapshot, overlay)
            if idle := await in_thread(lambda: self.traits.idle(self.mirror.tree)):
                return Observation(status="skipped", note=idle)
            await in_thread(lambda: self.traits.refuse(self.mirror))
            async with self._prepared(snapshot, overlay):
                seen = await call()
            if not self.traits.trusted:
                seen = await in_thread(lambda: _vetted(seen, self._sound))
                self._sound = frozenset(seen.sightings)
            return replace(seen, sightings=self.titles.redacted(seen.sightings))
        except HeldError as error:
            return Observation(status="unknown", note=self.explain(error), reason="tests-held")
        except Exception as error:  # noqa: BLE001 - one observer's fault must not spread
            return Observation(status="unknown", note=self.explain(error))

    async def recall(self, earlier: int, snapshot: int, spared: Set[TestKey]) -> Observation:
        """The tests that run in an earlier snapshot. The mirror then returns to `snapshot`."""
        tests, observer, mirror = self.traits.tests, self.observer, self.mirror
        if tests:
            seen = await self.look(earlier, lambda: tests.recall(mirror, spared))
        elif self.traits.trusted:  # These go by content, and run nothing for the same inputs.
            seen = await self.look(earlier, lambda: observer.observe(mirror, frozenset()))
        else:
            seen = await self.look(earlier, lambda: observer.observe(mirror, None))
            # What a plugin is next told has changed is counted from here.
            await self.look(snapshot, lambda: observer.observe(mirror, None))
        await self.show(snapshot)
        return seen

    def is_idle(self) -> bool:
        """Whether there is nothing to check in the workspace as it is."""
        head = self._recorder.head
        if self._idle_at[0] != head:
            self._idle_at = (head, self._is_idle_in(self._recorder.tracker.tree))
        return self._idle_at[1]

    async def find_idle(self) -> bool:
        """`is_idle`, without holding up the loop for a walk through a large tree."""
        head, tree = self._recorder.head, dict(self._recorder.tracker.tree)
        self._idle_at = (head, await in_thread(lambda: self._is_idle_in(tree)))
        return self._idle_at == (self._recorder.head, True)

    def _is_idle_in(self, tree: Tree) -> bool:
        try:
            return bool(self.traits.idle(tree))
        except Exception:  # noqa: BLE001 - the next look reports it
            return False

    def is_advice(self, sighting: Sighting) -> bool:
        limit = self.settings.interrupt_at
        is_urgent = limit is not None and (sighting.score is None or sighting.score >= limit)
        # To name a fixer for a linter's rule is to choose that rule.
        has_fixer = any(
            fixer.observer == self.observer.name and fixer.rule in (None, sighting.rule)
            for fixer in self._state.config.adaptation.fixers
        )
        return ((sighting.advice and not has_fixer) or self.traits.advisory) and not is_urgent

    async def probe(
        self, tree: int | Window, wanted: Sequence[Sighting], known: Sequence[Sighting]
    ) -> Sequence[Answer]:
        """One look back, within the budget, at a snapshot or at the tree before a window's steps.

        `known` is what the observer last saw.
        """
        budget_s, how = self._state.config.replay.budget_s, Trial(repeats=RUNS)
        try:
            async with asyncio.timeout(budget_s):
                if isinstance(tree, int):
                    return await self.probe_tree(tree, (), wanted, known, how)
                if answers := await self.experiment(tree, (0, frozenset()), wanted, known, how):
                    return answers
                note = "That tree cannot be built"
        except TimeoutError:
            note = f"It took over {budget_s:g} s; raise budget_s under [replay]"
        return [Answer(presence="unknown", note=note)] * len(wanted)

    async def experiment(
        self,
        window: Window,
        variant: Variant,
        wanted: Sequence[Sighting],
        known: Sequence[Sighting],
        how: Trial,
    ) -> Sequence[Answer] | None:
        snapshot = window.snapshot(variant[0])
        overlay: Sequence[Change] | None = ()
        if not window.is_recorded(variant):
            left_out = window.left_out(variant)
            if left_out and min(left_out) <= self._state.snapshots.horizon:
                return None
            await self.show(snapshot)
            tree, withheld = self.mirror.tree, self.mirror.withholds
            overlay = await in_thread(lambda: window.overlay(variant, tree, withheld))
        if overlay is None:
            return None
        return await self.probe_tree(snapshot, overlay, wanted, known, how)

    async def reach(self, sighting: Sighting) -> Reach:
        return await self.traits.tests.reach(sighting) if self.traits.tests else None

    async def predecessors(self, snapshot: int, sighting: Sighting) -> Sequence[TestRef]:
        if self.traits.tests and sighting.rule == "failed":
            with contextlib.suppress(KnockonError):
                async with self._prepared(snapshot, ()):
                    return await self.traits.tests.predecessors(self.mirror, sighting)
        return ()

    async def probe_tree(
        self,
        snapshot: int,
        overlay: Sequence[Change],
        wanted: Sequence[Sighting],
        known: Sequence[Sighting],
        how: Trial,
    ) -> list[Answer]:
        """One look at a snapshot with `overlay` on top."""
        # A check that met only some of a tree's files could give a wrong answer.
        pruned = self._state.snapshots.pruned
        if pruned and snapshot < pruned.snapshot:
            return [Answer(presence="unknown", note=pruned.text.rstrip("."))] * len(wanted)
        questions = [questions_for(sighting) for sighting in wanted]
        asked = [question for each in questions for question in each]
        if self.repeatable:
            # Asking about those too keeps them from being taken for a wanted one that has moved.
            asked += look_alikes(wanted, known)
        asked = self.titles.restored(asked)
        try:
            async with self._prepared(snapshot, overlay):
                if self.traits.tests:
                    answers = await self.traits.tests.trial(self.mirror, asked, how)
                else:
                    answers = await self.observer.probe(self.mirror, asked)
            given = iter([answer for answer, _ in zip(answers, asked, strict=True)])
            answers = [
                answer_for(sighting, list(islice(given, len(each))))
                for sighting, each in zip(wanted, questions, strict=True)
            ]
            return await self._without_withheld(answers)
        except Exception as error:  # noqa: BLE001 - one observer's fault must not spread
            return [Answer(presence="unknown", note=self.explain(error))] * len(wanted)

    async def _without_withheld(self, answers: list[Answer]) -> list[Answer]:
        """A check that lacked something says nothing about the tree."""
        if self.repeatable or all(answer.presence != "present" for answer in answers):
            return answers
        withheld = await self.copy.withheld()

        def judged(answer: Answer) -> Answer:
            want = withheld.in_failure(answer.note, "\n".join(answer.clues))
            if answer.presence == "present" and want and want.is_certain:
                return Answer(presence="unknown", note=want.told())
            return answer

        return await in_thread(lambda: list(map(judged, answers)))

    def explain(self, error: Exception) -> str:
        name = self.observer.name
        if isinstance(error, KnockonError):
            return str(error)
        if isinstance(error, TimeoutError):
            return f"It did not finish in time. Raise timeout_s under [observers.{name}]."
        logger.error("observer_crashed", observer=name, exc_info=error)
        return (
            f"It crashed with {error!r}; daemon.log in the state folder has the traceback. "
            f'To go on without it, set skip = ["{name}"] under [observers].'
        )

    @contextlib.asynccontextmanager
    async def _prepared(self, snapshot: int, overlay: Sequence[Change]) -> AsyncIterator[None]:
        await self.show(snapshot, overlay)
        settings = self.settings
        scripted = bool(settings.setup or settings.teardown)
        if not self.repeatable:
            await self.copy.require_confinement()
        if scripted or self.observer.access != "tree":
            shared = self._recorder.left_out()
            if not self._is_faithful:
                shared = {path: role for path, role in shared.items() if role == "dependencies"}
            verify = scripted or self.observer.access == "execute"
            await in_thread(lambda: self.mirror.materialise(shared, verify=verify))
        async with (
            self.copy.set_up(settings, self.observer.name),
            asyncio.timeout((settings.timeout_s or _BACKSTOP_S) + _GRACE_S),
        ):
            yield


def _vetted(observation: Observation, sound: frozenset[Sighting]) -> Observation:
    """A plugin's result is checked here, since a malformed record would make the log unreadable."""
    if not isinstance(observation, Observation):
        raise KnockonError(f"It returned {type(observation).__name__}, and not an Observation.")
    try:
        fresh = tuple(sighting for sighting in observation.sightings if sighting not in sound)
        part = replace(
            observation, sightings=fresh, passed=frozenset(), not_run=frozenset(), names={}
        )
        checked = revive(Observation, asdict(part))
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise KnockonError(f"Its result is malformed ({place}: {fault['msg']}).") from None
    measures = tuple((name, value) for name, value in checked.measures if math.isfinite(value))
    return replace(observation, measures=measures)
