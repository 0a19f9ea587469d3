"""The results of one pass over the tests, which may take several processes."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

from knockon.errors import KnockonError
from knockon.observers.pytest.child.call_tracer import ELSEWHERE, MODULE
from knockon.observers.pytest.failures import Failure, FailureReader, symbol
from knockon.project.roots import holds
from knockon.schemas.observations import Sighting, TestKey, fingerprint
from knockon.workspace.mirror.mirror import Mirror

_PATIENCE_S = 60
_FULL_WAITS = 3
_SHORT_WAIT_SHARE = 0.1
_MAX_PROCESSES = 25
_ORDINARY_EXITS = (0, 1, 5)
"""Tests passed, tests failed, and there were none."""
_PINNED = (
    "pytest's configuration now leaves this out. It still runs here, because the baseline's "
    "configuration ran it."
)

_Key = TypeVar("_Key")
Location: TypeAlias = tuple[str, str]
"""A path, with a function's dotted name, or `MODULE`, or `""` for a file that was opened."""


@dataclass(slots=True)
class _Progress:
    """How far the current process has come, which decides what is blamed if it stops."""

    loading: str | None = None
    """The file or folder being imported; `""` is the root, with the plugins."""
    due: int | None = None
    """How many tests are left, once they are collected."""
    test: Mapping[str, Any] | None = None
    advanced: bool = False
    repeating: bool = False
    enough: bool = False
    """It has chosen to run no more tests."""
    fault: Mapping[str, Any] | None = None

    def receive(self, event: Mapping[str, Any]) -> None:
        match event["event"]:
            case "repeating":
                self.repeating = True
            case "enough":
                self.enough = True
            case "loading":
                self.loading = ""
            case "collecting":
                self.loading = event["path"]
            case "loaded" | "passed over" | "uncollected":
                self.loading = None
            case "collected":
                self.due = event["count"]
            case "started":
                self.test = event
            case "finished" if self.test and self.due is not None and not self.repeating:
                self.test = None
                self.due -= 1
                self.advanced = True
            case "fault":
                self.fault = self.fault or event


class Suite:
    """The results of one pass, built from its processes' events.

    If a process ends early, this says what is to blame and what the next one must do.
    After three hangs the wait drops to a tenth. A test that outlasts the short wait might only
    be slow, so it is left unjudged and the pass is incomplete.
    """

    def __init__(
        self,
        mirror: Mirror,
        test_timeout_s: float,
        known: frozenset[TestKey] | None = None,
        whole: "Suite | None" = None,
    ) -> None:
        self.failed: dict[TestKey, dict[str, Sighting]] = {}
        """Each test's failures, by their part."""
        self.passed: set[TestKey] = set()
        self.not_run: set[TestKey] = set()
        self.deselected: set[TestKey] = set()
        self.uncollected: dict[str, Sighting] = {}
        self.broken_classes: dict[tuple[str, str], Sighting] = {}
        """By path and name, those that could not be collected from a file that loads."""
        self.unhandled: dict[str, Sighting] = {}
        """By gist, what went wrong once the tests were over."""
        self.passed_over: set[str] = set()
        """The files and folders that skipped themselves."""
        self.skipped: list[Sighting] = []
        """What skipped itself after trying to connect somewhere."""
        self.closed: dict[str, str] = {}
        """The files and folders that could not be looked into, each with the reason."""
        self.shortfall = ""
        """Why some tests have no result, and the remedy. Empty if the pass is complete."""
        self.root_note = ""
        """Why one root's tests could not run, which need not make the pass incomplete."""
        self.version = ""
        self.void = False
        """Its results are about some other tree."""
        self.notes: Notes = whole.notes if whole else Notes()
        self.repeats: dict[TestKey, list[str]] = {}
        """The outcomes of each test's runs after the first."""
        self._known = known
        self._mirror = mirror
        self._failures = FailureReader(mirror)
        self.timeout_s = test_timeout_s
        self._unjudged: set[TestKey] = set()
        self._excluded: list[str] = list(whole._excluded) if whole else []
        self._earlier: list[TestKey] = whole._done() if whole else []
        self._hangs: int = whole._hangs if whole else 0
        self._processes = 0
        self._now = _Progress()

    def part(self) -> "Suite":
        """For a further start of pytest, which runs no test again. `absorb` takes it back."""
        return Suite(self._mirror, self.timeout_s, self._known, whole=self)

    def absorb(self, part: "Suite", files: Iterable[str], *, pinned: bool) -> None:
        """`files` are the ones that it answers for: what it could not look into goes no further."""

        def marked(found: Mapping[_Key, Sighting]) -> dict[_Key, Sighting]:
            if not pinned:
                return dict(found)
            return {k: replace(s, detail=f"{s.detail}\n{_PINNED}") for k, s in found.items()}

        for key, failures in part.failed.items():
            self.failed.setdefault(key, marked(failures))
        for path, sighting in marked(part.uncollected).items():
            self.uncollected.setdefault(path, sighting)
        self.broken_classes = marked(part.broken_classes) | self.broken_classes
        self.unhandled |= part.unhandled
        self.passed_over |= part.passed_over
        self.passed |= part.passed
        self.skipped += part.skipped
        self.not_run |= part.not_run
        self._unjudged |= part._unjudged
        self.deselected = (self.deselected | part.deselected).difference(self._done())
        self.repeats |= part.repeats
        self.version = self.version or part.version
        self._hangs = part._hangs
        for path in files if part.closed else ():
            reason = part.obstacle_to(path)
            if reason and self._mirror.tree[path].kind != "folder":
                self.closed.setdefault(path, reason)
        if "" not in part.closed:
            self.shortfall = self.shortfall or part.shortfall

    def give_up(self, reason: str, *, nothing_ran: bool = False) -> None:
        self.shortfall = reason
        if nothing_ran:
            self.closed[""] = reason

    def pass_over_root(self, reason: str, *, was_touched: bool) -> None:
        """A root that the work has not touched must not keep the others' findings open."""
        self.root_note = self.root_note or reason
        if was_touched:
            self.shortfall = self.shortfall or reason

    def invalidate(self) -> None:
        self.void = True

    def has_run(self, tests: Iterable[TestKey]) -> bool:
        return set(tests).issubset(self._done())

    def next_request(self) -> dict[str, object]:
        self._now = _Progress()
        self._processes += 1
        hurried = self._hangs >= _FULL_WAITS
        return {
            "done": self._done(),
            "exclude": self._excluded,
            "known": None if self._known is None else list(self._known),
            "locations": len(self.notes.locations),
            "test_timeout_s": self.timeout_s * (_SHORT_WAIT_SHARE if hurried else 1),
            "import_timeout_s": self.timeout_s,
            "patience_s": max(self.timeout_s, _PATIENCE_S),
        }

    def receive(self, event: Mapping[str, Any]) -> None:
        if self._now.repeating:
            self._receive_repeat(event)
        else:
            self.notes.receive(event)
            self._receive_result(event)
        self._now.receive(event)

    def conclude(self, ending: Mapping[str, Any]) -> bool:
        """Account for a process's end. True if another must take over. Raises `KnockonError`."""
        return self._account_for(ending) and not self.new_failures()

    def sightings(self) -> tuple[Sighting, ...]:
        unloaded = (*self.uncollected.values(), *self.broken_classes.values())
        return (*unloaded, *self.failures(), *self.unhandled.values())

    def failures(self) -> list[Sighting]:
        return [each for parts in self.failed.values() for each in parts.values()]

    def new_failures(self) -> list[Sighting]:
        """The failures that stop the pass, if it was told which are known."""
        known = self._known
        return [s for s in self.sightings() if known is not None and (s.path, s.gist) not in known]

    def count_as_passed(self, failure: Sighting) -> None:
        """That part of the test passes, as another run has shown."""
        key = (failure.path, failure.gist)
        del self.failed[key][failure.part]
        if not self.failed[key]:
            del self.failed[key]
            self.passed.add(key)
        self.notes.reach.pop(key, None)  # It was traced only up to the failure.

    def _note_skip(self, test: Mapping[str, Any], event: Mapping[str, Any]) -> None:
        if tried := event.get("tried"):
            self.skipped.append(
                self._failures.skipped(test["path"], test["gist"], test["name"], tried)
            )

    def _done(self) -> list[TestKey]:
        return [*self._earlier, *self.failed, *self.passed, *self.not_run, *self._unjudged]

    def _receive_result(self, event: Mapping[str, Any]) -> None:
        match event["event"]:
            case "begun":
                self.version = event["version"]
            case "passed over":
                self.passed_over.add(event["path"])
                self.closed[event["path"]] = f"{event['path']} skips itself as it is imported"
                self._note_skip({**event, "gist": fingerprint(""), "name": ""}, event)
            case "uncollected" if event["part"]:
                failure = self._failures.raised(event["failure"])
                path, part = event["path"], self._failures.scrub(event["part"])
                sighting = self._failures.failed_import(path, failure)
                self.broken_classes[path, part] = replace(
                    sighting, part=part, subject=f"{path}::{part}"
                )
            case "uncollected":
                self._fail_import(event["path"], self._failures.raised(event["failure"]))
            case "deselected":
                self.deselected.update((path, gist) for path, gist in event["tests"])
            case "finished" if self._now.test and self._now.due is not None:
                failures = {p: self._failures.raised(f) for p, f in event["failures"].items()}
                self._record(self._now.test, event["outcome"], failures)
                self._note_skip(self._now.test, event)

    def _receive_repeat(self, event: Mapping[str, Any]) -> None:
        test = self._now.test
        if event["event"] == "started":
            # This remains if the test hangs or crashes.
            self.repeats.setdefault((event["path"], event["gist"]), []).append("failed")
        elif event["event"] == "finished" and test:
            self.repeats[test["path"], test["gist"]][-1] = event["outcome"]

    def _account_for(self, ending: Mapping[str, Any]) -> bool:
        now = self._now
        if now.repeating or now.enough:
            return False
        if now.test is None and now.loading is None and now.due is not None and now.due <= 0:
            self._note_unhandled(ending)
            return self._go_around_conftest()
        hung = ending["stopped"] == "hung"
        if now.fault:
            failure = self._failures.raised(now.fault["failure"])
        else:
            timed = now.test is not None or now.loading is not None
            limit_s = self.timeout_s if timed else max(self.timeout_s, _PATIENCE_S)
            failure = self._failures.ended(ending, limit_s)
        if now.test is not None:
            self._blame_test(now.test, failure, hung=hung)
        elif now.due is not None and now.loading is None:
            if not now.advanced:
                self.shortfall = self._obstacle(failure, ending)
                return False
        elif not self._blame_import(failure, ending):
            return False
        self._hangs += hung
        imports_keep_hanging = hung and now.loading and self._hangs > _FULL_WAITS
        if self._processes >= _MAX_PROCESSES or imports_keep_hanging:
            self.shortfall = (
                f"Gave up after {self._processes} hangs or crashes, so some tests did not run. "
                "Fix those that are reported first."
            )
            return False
        return True

    def obstacle_to(self, path: str) -> str | None:
        """Why this file could not be looked into, if so."""
        above = (path.rsplit("/", depth)[0] for depth in range(path.count("/") + 1))
        return next((self.closed[part] for part in (*above, "") if part in self.closed), None)

    def skips(self, path: str) -> bool:
        """Whether this file skipped itself, or a folder above it did."""
        return any(holds(each, path) for each in self.passed_over)

    def _note_unhandled(self, ending: Mapping[str, Any]) -> None:
        if "" in self.closed:
            return
        if self._now.fault:
            failure = self._failures.raised(self._now.fault["failure"])
        elif ending["code"] not in _ORDINARY_EXITS:
            failure = self._failures.ended(ending, max(self.timeout_s, _PATIENCE_S))
        else:
            return
        sighting = self._failures.unhandled(failure)
        self.unhandled[sighting.gist] = sighting

    def _record(self, test: Mapping[str, Any], outcome: str, parts: Mapping[str, Failure]) -> None:
        key = (test["path"], test["gist"])
        if parts:
            seen = [self._failures.failed_test(test, each, part) for part, each in parts.items()]
            self.failed.setdefault(key, {each.part: each for each in seen})
            self.passed.discard(key)
            self.not_run.discard(key)
        elif key not in self.failed:
            (self.passed if outcome == "passed" else self.not_run).add(key)

    def _blame_test(self, test: Mapping[str, Any], failure: Failure, *, hung: bool) -> None:
        if hung and self._hangs >= _FULL_WAITS:
            self._unjudged.add((test["path"], test["gist"]))
            self.shortfall = (
                f"After {_FULL_WAITS} hangs, {len(self._unjudged)} more slow tests were not waited "
                "for. Fix the hangs, or raise test_timeout_s under [observers.pytest] in "
                "knockon.toml."
            )
        else:
            self._record(test, "failed", {"": failure})

    def _blame_import(self, failure: Failure, ending: Mapping[str, Any]) -> bool:
        """True if the fault lay in a part of the tree that the next process can go around."""
        part = self._now.loading or ""
        if (self._now.fault and self._now.fault["usage"]) or not (part or failure.frames):
            raise KnockonError(self._obstacle(failure, ending))
        self._fail_import(part, failure)
        if not part or part in self._excluded:
            self.closed[""] = self.closed[part]
            self.shortfall = f"No test could run: {self.closed[part]}"
            return False
        self._excluded.append(part)
        return True

    def _go_around_conftest(self) -> bool:
        """pytest 7 collects nothing at all once any `conftest.py` fails. True to try again."""
        if "" not in self.closed:
            return False
        path = next(reversed(self.uncollected))
        folder, _, name = path.rpartition("/")
        if name != "conftest.py" or not folder or folder in self._excluded:
            self.shortfall = f"No test could run: {self.closed['']}"
            return False
        self.closed[folder] = self.closed.pop("")
        self._excluded.append(folder)
        return True

    def _fail_import(self, part: str, failure: Failure) -> None:
        tree = self._mirror.tree
        path = part
        if part not in tree or tree[part].kind == "folder":
            # A folder fails through its `conftest.py`, or through a plugin that is loaded there.
            conftest = f"{part}/conftest.py".lstrip("/")
            fallback = conftest if conftest in tree else part or "."
            path = failure.frames[0].path if failure.frames else fallback
        elif part.endswith("/__init__.py"):
            part = part.rpartition("/")[0]
        self.uncollected.setdefault(path, self._failures.failed_import(path, failure))
        self.closed[part] = self.closed[path] = f"{path} does not load: {failure.message}"

    def _obstacle(self, failure: Failure, ending: Mapping[str, Any]) -> str:
        text = failure.text if self._now.fault else f"{failure.text}\n{ending['output'][-1000:]}"
        lines = [line.strip() for line in self._failures.scrub(text).splitlines()]
        # An argument error comes after pytest's usage line, and before a list of its settings.
        errors = [line.partition(": error: ")[2] for line in lines if ": error: " in line]
        cause = " ".join(errors or filter(None, lines))[:500].rstrip(".")
        return (
            f"pytest could not run the tests: {cause}. Check the project's pytest configuration, "
            "and args under [observers.pytest] in knockon.toml."
        )


def bits(mask: int) -> Iterator[int]:
    digits = f"{mask:b}"[::-1]
    position = -1
    while (position := digits.find("1", position + 1)) >= 0:
        yield position


def specific(locations: Iterable[Location]) -> frozenset[Location]:
    """Only the functions and the data files."""
    return frozenset(each for each in locations if each[1] != MODULE and each != ELSEWHERE)


def names_behind(tests: Iterable[str]) -> list[str] | None:
    """The classes and functions that make these tests; `None` if that is not plain to see."""
    names = {part for name in tests for part in symbol(name).split(".")}
    return sorted(names) if all(map(str.isidentifier, names)) else None


class Notes:
    """What a pass shows about the tests besides their results: order, cost and reach.

    A reach is a bit mask over `locations`. A test's own function is left out of it.
    """

    def __init__(self) -> None:
        self.names: dict[TestKey, str] = {}
        """Each test's id without its path, in the order in which they ran or were listed."""
        self.durations_s: dict[TestKey, float] = {}
        self.collection_s: dict[str, float] = {}
        self.listed: list[str] = []
        """The files in which every test that was new has run."""
        self.locations: list[Location] = []
        self.reach: dict[TestKey, int] = {}
        self.at_import: int | None = None
        self._entered: set[TestKey] = set()
        self._masks: dict[str, int] = {}
        self._test: TestKey = ("", "")

    def receive(self, event: Mapping[str, Any]) -> None:
        match event["event"]:
            case "started":
                self._test = (sys.intern(event["path"]), event["gist"])
                self.names[self._test] = event["name"]
            case "finished":
                self.durations_s[self._test] = event["duration_s"]
            case "listed":
                self.names.update(((path, gist), name) for path, gist, name in event["tests"])
            case "loaded" if "path" in event:
                path = event["path"]
                self.collection_s[path] = self.collection_s.get(path, 0) + event["duration_s"]
            case "exhausted":
                self.listed.append(event["path"])
            case "imported":
                self.at_import = (self.at_import or 0) | self._mask(event)
            case "reached":
                self.reach[self._test] = self._mask(event)
                if event["own"]:
                    self._entered.add(self._test)

    def reached_by(self, key: TestKey) -> frozenset[Location] | None:
        """The functions and data files that a test used, or the imports before it did."""
        if key not in self.reach:
            return None
        locations = [self.locations[n] for n in bits(self.reach[key] | (self.at_import or 0))]
        if key in self._entered:
            locations.append((key[0], symbol(self.names[key])))
        return specific(locations)

    def _mask(self, event: Mapping[str, Any]) -> int:
        self.locations += [(path, name) for path, name in event["new"]]
        return self._masks.setdefault(event["mask"], int(event["mask"], 16))
