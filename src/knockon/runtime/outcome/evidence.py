"""Gathers what `decide.py` needs about some work: its files, and how each was checked."""

import re
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from knockon.codemap.codemap import CodeMap
from knockon.codemap.imports import ImportGraph
from knockon.observers.protocol import ChangedTest
from knockon.project import languages
from knockon.project.check_commands import checks_in, deciding_check, is_meant_for, kind_of
from knockon.project.file_kinds import is_example, is_test_code, is_vendored, names_python_tests
from knockon.project.tree_view import Sources
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.lane import Lane
from knockon.runtime.checking.scheduler import Progress, Scheduler
from knockon.runtime.outcome.conflicts import Conflicts
from knockon.runtime.outcome.decide import Check, Evidence, FailedCommand, WorkedFile
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.observations import Sighting
from knockon.schemas.outcomes import OutcomeReason
from knockon.schemas.plans import Plan
from knockon.schemas.records import Action, Snapshot
from knockon.schemas.tree import Entry, Tree
from knockon.store.redact import Redactor
from knockon.text import one_line
from knockon.threads import giving_way, in_thread

_MAX_REASON_CHARS = 400
_COULD_NOT_START = (126, 127)
_PYTEST_RAN_NOTHING = (4, 5)
_LOADS_BY_NAME = frozenset({"django", "importlib", "pkgutil", "runpy", "subprocess"})
"""A test that leads to one of these modules may run code that it does not import."""
_RUST_TEST = re.compile(r"#\[(\w+::)*test\b")


@dataclass(frozen=True, slots=True, kw_only=True)
class _Observed:
    """One observer, or a plan's acceptance command, as it stood when the gathering began."""

    check: Check
    """Without what depends on the changed files."""
    covers: Callable[[Tree, Sequence[str]], Iterable[str]] | None
    unchecked: Collection[str] = ()
    unloadable: Collection[str] = ()

    @property
    def runs_tests(self) -> bool:
        return self.check.kind == "tests" and self.check.status != "skipped"


class EvidenceGatherer:
    """Reads the log and the observers' progress. It runs no check."""

    def __init__(
        self,
        state: State,
        recorder: Recorder,
        findings: Findings,
        scheduler: Scheduler,
        codemap: CodeMap,
    ) -> None:
        self._state = state
        self._recorder = recorder
        self._findings = findings
        self._scheduler = scheduler
        self._codemap = codemap
        self._conflicts = Conflicts(state)

    async def gather(
        self,
        known: Evidence,
        since: int,
        is_work: Callable[[Snapshot], bool],
        *,
        calls: Sequence[Action] = (),
        plan: Plan | None = None,
        acceptance: Sequence[str] = (),
    ) -> Evidence:
        """`known`, with all about the snapshots after `since` that are the work's.

        It is about the tree at the time of the call, so await nothing between reading the findings
        in `known` and this: a check that ended then would seem to have found nothing.
        `is_work` is called in a thread.
        """
        head, workspace = self._recorder.head, self._state.workspace
        tree = dict(self._recorder.tracker.tree)
        sources = Sources(tree, workspace, workspace, workspace, self._codemap)
        lanes = zip(self._scheduler.lanes, self._scheduler.progress(), strict=True)
        redactor = self._state.redactor
        observed = [_observed(lane, each, redactor) for lane, each in lanes if not lane.advisory]
        known = replace(known, outage=redactor.text(self._recorder.outage.reason))
        advice = (f for f in self._findings.open(advice=True) if f.observer == "coverage")
        untested = [finding.sighting for finding in advice]
        spans = [
            (finding.absent_at, finding.closed_at or head + 1)
            for finding in (*self._findings.live.values(), *self._findings.recently_closed)
            if not finding.advice and finding.sighting.severity in ("high", "critical")
        ]

        changed_tests = self._scheduler.old_tests.changes()

        def complete() -> Evidence:
            work = list(filter(is_work, giving_way(self._state.snapshots.between(since, head))))
            paths = self._changed_paths(work, tree)
            observed.extend(self._acceptance(plan, head, paths))
            observed.extend(map(_passed, acceptance))
            change = _Change(sources, paths, observed, untested)
            return replace(
                known,
                needs_checks=known.needs_checks or bool(paths),
                files=change.files,
                for_review=reasons_in(changed_tests, {each.id for each in work}, redactor),
                conflicts=self._conflicts.unresolved(work, tree),
                checks=list(map(change.check, observed)),
                unrun_tests=change.unrun_tests(),
                failed_command=self._failed_command(calls, head, spans),
            )

        return await in_thread(complete)

    def _changed_paths(self, work: Sequence[Snapshot], tree: Tree) -> list[str]:
        """Those that the work touched, and that are not as they were before it."""
        originals: dict[str, Entry | None] = {}
        for snapshot in giving_way(work):
            if not snapshot.arrival:
                for change in self._state.snapshots.changes(snapshot):
                    if not change.only_folder:
                        originals.setdefault(change.path, change.before)
        return sorted(path for path, before in originals.items() if tree.get(path) != before)

    def _acceptance(self, plan: Plan | None, head: int, paths: Sequence[str]) -> list[_Observed]:
        """A plan's acceptance commands are checks too, as long as the work is as they saw it."""
        if not (plan and plan.accepted and plan.readings):
            return []
        since = self._state.snapshots.delta(plan.readings[-1].snapshot, head)
        if any(each.path in paths and not languages.is_inert(each.path) for each in since):
            return []
        return list(map(_passed, plan.contract.acceptance))

    def _failed_command(
        self, calls: Sequence[Action], head: int, spans: Iterable[tuple[int, int]]
    ) -> FailedCommand | None:
        """`spans` give each finding's last snapshot before it, and the first after it."""
        commands = [a for a in calls if a.paths is None and a.result in ("ok", "failed")]
        if all(action.result == "ok" for action in commands):
            return None
        for action in reversed(commands):
            check = deciding_check(action.input)
            if check is None or action.exit_code in _COULD_NOT_START:
                continue
            if check.observer == "pytest" and action.exit_code in _PYTEST_RAN_NOTHING:
                continue
            if action.result == "ok":
                return None
            ran_on = action.after or action.before
            changed = (each.path for each in self._state.snapshots.delta(ran_on, head))
            return FailedCommand(
                action=action.id,
                text=action.input,
                check=check,
                is_outdated=not all(map(languages.is_inert, changed)),
                had_findings=any(absent < ran_on < gone for absent, gone in spans),
            )
        return None


def reasons_in(
    changes: Iterable[ChangedTest], snapshots: Container[int], redactor: Redactor
) -> list[OutcomeReason]:
    """The reasons for review that these snapshots brought, redacted."""
    brought = (each for each in changes if any(one in snapshots for one in each.snapshots))
    return [
        replace(
            reason,
            text=redactor.summary(reason.text, _MAX_REASON_CHARS),
            test=redactor.summary(reason.test, _MAX_REASON_CHARS),
            old=redactor.summary(reason.old, _MAX_REASON_CHARS),
            new=redactor.summary(reason.new, _MAX_REASON_CHARS),
        )
        for reason in (each.reason for each in brought)
    ]


def _observed(lane: Lane, progress: Progress, redactor: Redactor) -> _Observed:
    traits, old = lane.runner.traits, lane.ledger.inherited
    failures = [each for each in old if each.rule in ("failed", "collection", "exit")]
    unloadable = [each for each in failures if each.rule == "collection"]
    # What fails as a whole, and names no file, would do the same after a further fault.
    is_silent = any(each.rule != "failed" and not each.path for each in failures)
    load_error = redactor.text(unloadable[0].message) if unloadable else ""
    check = Check(
        name=progress.name,
        kind=traits.kind,
        status=progress.status,
        note=progress.note,
        has_ever_completed=progress.complete_at is not None,
        is_withheld=bool(lane.ledger.stored.withheld),
        passed_nothing=progress.measures.get("passed") == 0 or is_silent,
        has_old_failures=bool(old if traits.kind == "build" else failures),
        load_error=one_line(load_error, 200),
        commands=traits.commands,
    )
    return _Observed(
        check=check,
        covers=traits.covers,
        unchecked=progress.unchecked if progress.status == "complete" else (),
        unloadable={each.path for each in unloadable if each.path},
    )


def _passed(command: str) -> _Observed:
    known = checks_in(command)
    return _Observed(
        check=Check(name="acceptance", kind=kind_of(command, unknown="tests"), commands=known),
        covers=lambda tree, paths: [path for path in paths if is_meant_for(known, path)],
    )


class _Change:
    """The changed paths of one tree, set against the observers and the tree's tests."""

    def __init__(
        self,
        sources: Sources,
        paths: Sequence[str],
        observed: Sequence[_Observed],
        untested: Sequence[Sighting],
    ) -> None:
        self._sources = sources
        self._paths = paths
        self._observed = observed
        self._kept = set(sources.not_ignored(paths))
        lines: dict[str, list[int]] = {}
        for sighting in untested:
            lines.setdefault(sighting.path, []).extend(sighting.lines)
        self.files = [self._file(path, sorted(lines.get(path, ()))) for path in paths]
        self._matter = [file for file in self.files if not file.is_inert]

    def check(self, observed: _Observed) -> Check:
        covers = self._covered_by(observed, self._paths).difference(observed.unchecked)
        unloaded = set(observed.unloadable)
        if unloaded:  # A `conftest.py` takes the files below it along.
            unloaded.update(filter(is_test_code, observed.unchecked))
        reaching = self._reaching(self._not_run_by_others(sorted(unloaded), observed))
        return replace(observed.check, covers=frozenset(covers), unloaded=tuple(reaching))

    def unrun_tests(self) -> dict[str, list[str]]:
        if not self._matter:
            return {}
        has_data = any(file.language is None for file in self._matter)
        wanted = {file.language for file in self._matter}
        candidates = [
            path
            for path, language in self._source_files.items()
            if (has_data or language in wanted) and self._may_hold_tests(path, language)
        ]
        unrun = self._sources.not_ignored(self._not_run_by_others(candidates, None))
        by_language: dict[str, list[str]] = {}
        for path in self._reaching(filter(self._holds_tests, unrun)):
            by_language.setdefault(self._source_files[path], []).append(path)
        return by_language

    def _file(self, path: str, untested: Sequence[int]) -> WorkedFile:
        is_inert = path not in self._kept or languages.is_inert(path)
        language = languages.language_of(path)
        # A Python project has a Makefile or a package.json for its tools, and builds nothing.
        if languages.manifest_language(path) and language not in self._source_files.values():
            language = None
        return WorkedFile(
            path=path,
            language=None if is_inert else language,
            is_inert=is_inert,
            untested_lines=tuple(untested),
        )

    @cached_property
    def _source_files(self) -> dict[str, str]:
        """The tree's source files, each with its language."""
        files = filter(self._sources.is_file, giving_way(self._sources.tree))
        named = ((path, languages.source_language(path)) for path in files)
        return {path: language for path, language in named if language and not is_vendored(path)}

    def _covered_by(self, observed: _Observed, paths: Sequence[str]) -> set[str]:
        if observed.covers is None:
            return set() if observed.check.kind == "lint" else set(paths)
        try:
            return set(observed.covers(self._sources.tree, paths)) if paths else set()
        except Exception:  # noqa: BLE001 - one observer's fault must not spread
            return set()

    def _not_run_by_others(self, paths: Sequence[str], own: _Observed | None) -> list[str]:
        """Those that no observer of tests answers for, `own` aside."""
        run: set[str] = set()
        for other in self._observed:
            if other.runs_tests and other is not own:
                run |= self._covered_by(other, paths)
        return [path for path in paths if path not in run]

    @staticmethod
    def _may_hold_tests(path: str, language: str) -> bool:
        if is_example(path):
            return False
        if language == languages.PYTHON:
            return names_python_tests(path)
        return language == languages.RUST or is_test_code(path)

    def _holds_tests(self, path: str) -> bool:
        """A new Django app has an empty `tests.py`, and Rust keeps tests in any file."""
        if self._source_files[path] == languages.PYTHON:
            outline = self._sources.codemap.outline(self._sources.tree[path].blob)
            names = (symbol.name.rpartition(".")[2] for symbol in outline.symbols)
            return not outline.parsed or any(name.startswith("test") for name in names)
        if self._source_files[path] == languages.RUST:
            return _RUST_TEST.search(self._sources.text(path)) is not None
        return True

    def _reaching(self, tests: Iterable[str]) -> list[str]:
        """Those that may run or read a changed file. Only Python's imports can show otherwise."""
        has_data = any(file.language is None for file in self._matter)
        # Data is not held against one language's tests while another's have run.
        is_tested = any(each.runs_tests for each in self._observed)
        found = []
        for test in tests:
            language = languages.source_language(test)
            changed = {file.path for file in self._matter if file.language == language}
            if language == languages.PYTHON:
                reaches = has_data or (bool(changed) and self._may_import(test, changed))
            else:
                reaches = bool(changed) or (has_data and not is_tested)
            if reaches:
                found.append(test)
        return found

    def _may_import(self, test: str, changed: Collection[str]) -> bool:
        tree = self._sources.tree
        reached = self._graph.reach(test)
        if any(path in reached or path not in tree for path in changed):
            return True
        # A module that the graph cannot place may lie under a root that only the runner knows.
        names = {part.removesuffix(".py") for path in changed for part in path.split("/")}
        for path in filter(self._sources.is_file, reached):
            outline = self._sources.codemap.outline(tree[path].blob)
            if not outline.parsed or outline.edits_path:
                return True
            tops = {each.module[0] for each in outline.imports if each.module and not each.level}
            placed = {part.removesuffix(".py") for each in reached for part in each.split("/")}
            if not tops.isdisjoint(_LOADS_BY_NAME | (names - placed)):
                return True
        return False

    @cached_property
    def _graph(self) -> ImportGraph:
        return self._sources.codemap.graph(self._sources.tree, ("src", ""))
