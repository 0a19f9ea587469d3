"""Runs the tests as they were before the work on today's code, for the observer that judges edits.

That follows each whole run of a test runner, before its result is taken in. So whoever waits for
the runner waits for the verdicts too.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from knockon.causation.experiments import RUNS
from knockon.observers.protocol import (
    ChangedTest,
    Observer,
    OldTestResults,
    OldTestsRequest,
    TestName,
    WithoutBranch,
    traits_of,
)
from knockon.runtime.checking.runner import ObserverRunner
from knockon.runtime.checking.successors import family_of
from knockon.runtime.state import State
from knockon.schemas.observations import UNHANDLED, Observation, Sighting, TestKey, Trial
from knockon.schemas.tree import Change, Entry, Tree, apply_changes, parents_of
from knockon.threads import in_thread
from knockon.workspace.blobs.blobs import MissingBlobError

_FOLDER = Entry(kind="folder", mode=0o755)
_NOTHING = Observation(status="skipped")
_Overlay = tuple[Change, ...]


class Look(Protocol):
    """Returns once the named observer has caught up; with `again`, by a look that begins now."""

    async def __call__(self, name: str, *, again: bool) -> None: ...


@dataclass(frozen=True, slots=True)
class _Run:
    """The result of some test files in some tree."""

    tree: Tree
    files: Sequence[str] | None
    seen: Observation


class OldTests:
    """Carries the judge's requests to the test runners, and their results back."""

    def __init__(self, observers: Sequence[Observer], state: State, *, look: Look) -> None:
        self._state = state
        self._look = look
        traits = {observer.name: traits_of(observer) for observer in observers}
        self._name = next((name for name, each in traits.items() if each.judge), "")
        self._judge = traits[self._name].judge if self._name else None
        self._last: dict[str, _Run] = {}
        """By runner. The old tests need not run again while only tests are edited."""
        if self._judge:
            self._judge.expect([name for name, each in traits.items() if each.run_files])

    def changes(self) -> Sequence[ChangedTest]:
        return self._judge.changes() if self._judge else ()

    def forget(self, runner: str) -> None:
        """Old results no longer hold once the environment has changed."""
        self._last.pop(runner, None)

    async def run_after(
        self, runner: ObserverRunner, snapshot: int, today: Observation
    ) -> Observation:
        """Returns `today`, in which a test that is skipped counts as gone if its old form passes.

        Otherwise its failure would stay open once the code is mended.
        """
        judge, name = self._judge, runner.observer.name
        is_cut_short = today.status == "partial" and not today.finished
        if not (judge and runner.traits.run_files) or is_cut_short:
            return today
        results, old = OldTestResults(snapshot=snapshot), _NOTHING
        if today.status != "unknown" or today.not_run:  # Every test may have been skipped.
            await self._look(self._name, again=False)
            await runner.show(snapshot)
            tree = dict(runner.mirror.tree)
            request = await in_thread(partial(judge.request, name, tree))
            with contextlib.suppress(MissingBlobError):
                results, old = await self._results(runner, snapshot, tree, request, today)
            await runner.show(snapshot)
        if judge.note(name, results):
            await self._look(self._name, again=True)
        return replace(today, not_run=today.not_run - old.passed)

    async def _results(
        self,
        runner: ObserverRunner,
        snapshot: int,
        tree: Tree,
        request: OldTestsRequest,
        today: Observation,
    ) -> tuple[OldTestResults, Observation]:
        overlay = _overlay(tree, request.old)
        old = await self._old_run(runner, snapshot, tree, overlay, request.files)
        failing = _failures(today)
        ran = today.passed.union(failing)
        hidden = [
            sighting
            for key, sighting in _failures(old).items()
            if key not in failing and not _is_unloadable(key[0], today)
        ]
        hidden = await self._steadily_failing(runner, snapshot, overlay, hidden)
        # If only some of the files ran, a test may need what an earlier one leaves behind.
        passing = [each for each in hidden if (each.path, each.gist) in today.passed]
        out_of_turn = []
        if request.files is not None:
            out_of_turn = await self._steadily_failing(runner, snapshot, (), passing)
        failed_before = []
        if request.baseline:
            failed_before = await self._steadily_failing(runner, request.baseline, (), hidden)
        without = {}
        for branch in request.branches:
            failures = await self._needing(runner, snapshot, tree, request, branch)
            if failures:
                without[branch.path, branch.identity] = _messages(failures)
        reported = (*old.passed, *old.not_run, *_failures(old))
        left_out = (key for key in old.passed - ran if not _is_unloadable(key[0], today))
        results = OldTestResults(
            snapshot=snapshot,
            covered=frozenset(path for path, _ in reported),
            hidden=_messages([each for each in hidden if each not in out_of_turn]),
            failed_before=frozenset(_messages(failed_before)),
            left_out=frozenset(_name(key[0], old.names.get(key, "")) for key in left_out),
            running=frozenset(_name(key[0], today.names.get(key, "")) for key in ran),
            failing=frozenset(_messages(list(failing.values()))),
            without_branches=without,
        )
        return results, old

    async def _old_run(
        self,
        runner: ObserverRunner,
        snapshot: int,
        tree: Tree,
        overlay: _Overlay,
        files: Sequence[str] | None,
    ) -> Observation:
        if files is not None and not files:
            return _NOTHING
        old_tree = dict(tree)
        apply_changes(old_tree, overlay)
        last = self._last.get(runner.observer.name)
        if last and (last.files, last.tree) == (files, old_tree):
            return last.seen
        seen = await _run_files(runner, snapshot, overlay, files)
        if seen.status != "unknown":
            self._last[runner.observer.name] = _Run(old_tree, files, seen)
        return seen

    async def _needing(
        self,
        runner: ObserverRunner,
        snapshot: int,
        tree: Tree,
        request: OldTestsRequest,
        branch: WithoutBranch,
    ) -> list[Sighting]:
        """The old tests that pass with the branch, and fail without it."""
        blob = await in_thread(partial(self._state.blobs.put, branch.content))
        entry = replace(tree[branch.path], blob=blob, size=len(branch.content))
        without = _overlay(tree, {**request.old, branch.path: entry})
        seen = await _run_files(runner, snapshot, without, branch.files)
        failures = [each for each in _failures(seen).values() if each.rule == "failed"]
        if not failures:
            return []
        overlay = _overlay(tree, request.old)
        answers = await runner.probe_tree(snapshot, overlay, failures, (), Trial())
        passing = [f for f, a in zip(failures, answers, strict=True) if a.presence == "absent"]
        return await self._steadily_failing(runner, snapshot, without, passing)

    async def _steadily_failing(
        self, runner: ObserverRunner, snapshot: int, overlay: _Overlay, failures: list[Sighting]
    ) -> list[Sighting]:
        if not failures:
            return []
        answers = await runner.probe_tree(snapshot, overlay, failures, (), Trial(repeats=RUNS))
        pairs = zip(failures, answers, strict=True)
        return [each for each, answer in pairs if answer.presence == "present" and not answer.mixed]


async def _run_files(
    runner: ObserverRunner, snapshot: int, overlay: _Overlay, files: Sequence[str] | None
) -> Observation:
    assert runner.traits.run_files
    return await runner.look(
        snapshot, partial(runner.traits.run_files, runner.mirror, files), overlay
    )


def _overlay(tree: Tree, entries: Mapping[str, Entry | None]) -> _Overlay:
    """What gives `tree` these entries, and the folders that they need."""
    folders = parents_of(path for path, entry in entries.items() if entry) - tree.keys() - {""}
    wanted = {**dict.fromkeys(folders, _FOLDER), **entries}
    return tuple(Change(path=p, before=tree.get(p), after=wanted[p]) for p in sorted(wanted))


def _failures(seen: Observation) -> dict[TestKey, Sighting]:
    failures = (s for s in seen.sightings if s.rule in ("failed", "collection") and s.path)
    return {(each.path, each.gist): each for each in reversed(list(failures))}


def _is_unloadable(path: str, seen: Observation) -> bool:
    return any(s.rule in ("collection", UNHANDLED) and s.path == path for s in seen.sightings)


def _messages(failures: Sequence[Sighting]) -> dict[TestName, str]:
    return {
        _name(each.path, each.subject.removeprefix(each.path).removeprefix("::")): each.message
        for each in failures
    }


def _name(path: str, name: str) -> TestName:
    return path, family_of(name).replace("::", ".")
