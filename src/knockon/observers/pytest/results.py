"""The results of one pass over the tests, which may take several processes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from knockon.errors import KnockonError
from knockon.observers.pytest.results_evidence import Evidence, Failure
from knockon.observers.pytest.results_notes import Notes
from knockon.schemas.observations import Sighting, TestKey, fingerprint
from knockon.workspace.mirror.mirror import Mirror

_PATIENCE_S = 60
_FULL_WAITS = 3
_SHORT_WAIT_SHARE = 0.1
_MAX_PROCESSES = 25
_PINNED = (
    "pytest's configuration now leaves this out. It still runs here, because the baseline's "
    "configuration ran it."
)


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


class Suite:
    """Takes a process's events, and says what the next process must do if that one ends early.

    After three hangs the wait drops to a tenth. A test that outlasts the short wait might only
    be slow, so it is left unjudged and the pass is incomplete.
    """

    def __init__(
        self, mirror: Mirror, test_timeout_s: float, known: frozenset[TestKey] | None = None
    ) -> None:
        self.failed: dict[TestKey, Sighting] = {}
        self.passed: set[TestKey] = set()
        self.not_run: set[TestKey] = set()
        self.deselected: set[TestKey] = set()
        self.uncollected: dict[str, Sighting] = {}
        self.skipped: list[Sighting] = []
        """What skipped itself after trying to connect somewhere."""
        self.closed: dict[str, str] = {}
        """The files and folders that could not be looked into, each with the reason."""
        self.shortfall = ""
        """Why some tests have no result, and the remedy. Empty if the pass is complete."""
        self.aside = ""
        """Why one root's tests could not run, which need not make the pass incomplete."""
        self.version = ""
        self.void = False
        """Its results are about some other tree."""
        self.notes = Notes()
        self.repeats: dict[TestKey, list[str]] = {}
        """The outcomes of each test's runs after the first."""
        self._known = known
        self._mirror = mirror
        self._evidence = Evidence(mirror)
        self.timeout_s = test_timeout_s
        self._unjudged: set[TestKey] = set()
        self._excluded: list[str] = []
        self._earlier: list[TestKey] = []
        self._hangs = 0
        self._processes = 0
        self._now = _Progress()

    def part(self) -> "Suite":
        """For a further start of pytest, which runs no test again. `absorb` takes it back."""
        part = Suite(self._mirror, self.timeout_s, self._known)
        part.notes, part._hangs, part._earlier = self.notes, self._hangs, self._done()
        part._excluded = list(self._excluded)
        return part

    def absorb(self, part: "Suite", files: Iterable[str], *, pinned: bool) -> None:
        """`files` are the ones that it answers for: what it could not look into goes no further."""
        for ours, theirs in ((self.failed, part.failed), (self.uncollected, part.uncollected)):
            added: Any = {
                key: replace(each, detail=f"{each.detail}\n{_PINNED}") if pinned else each
                for key, each in theirs.items()
                if key not in ours
            }
            ours.update(added)
        self.passed |= part.passed
        self.skipped += part.skipped
        self.not_run |= part.not_run
        self._unjudged |= part._unjudged
        self.deselected = (self.deselected | part.deselected).difference(self._done())
        self.repeats |= part.repeats
        self.version = self.version or part.version
        self._hangs = part._hangs
        for path in files if part.closed else ():
            if self._mirror.tree[path].kind != "folder" and (reason := part.obstacle_to(path)):
                self.closed.setdefault(path, reason)
        if "" not in part.closed:
            self.shortfall = self.shortfall or part.shortfall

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
            "places": len(self.notes.places),
            "test_timeout_s": self.timeout_s * (_SHORT_WAIT_SHARE if hurried else 1),
            "import_timeout_s": self.timeout_s,
            "patience_s": max(self.timeout_s, _PATIENCE_S),
        }

    def receive(self, event: Mapping[str, Any]) -> None:
        if self._now.repeating:
            self._receive_repeat(event)
            return
        self.notes.receive(event)
        match event["event"]:
            case "repeating":
                self._now.repeating = True
            case "enough":
                self._now.enough = True
            case "begun":
                self.version = event["version"]
            case "loading":
                self._now.loading = ""
            case "collecting":
                self._now.loading = event["path"]
            case "loaded":
                self._now.loading = None
            case "passed over":
                self._now.loading = None
                self.closed[event["path"]] = f"{event['path']} skips itself as it is imported"
                self._note_skip({**event, "gist": fingerprint(""), "name": ""}, event)
            case "uncollected":
                self._now.loading = None
                self._fail_import(event["path"], self._evidence.raised(event["failure"]))
            case "deselected":
                self.deselected.update((path, gist) for path, gist in event["tests"])
            case "collected":
                self._now.due = event["count"]
            case "started":
                self._now.test = event
            case "finished" if self._now.test is not None and self._now.due is not None:
                failure = event["failure"] and self._evidence.raised(event["failure"])
                self._record(self._now.test, event["outcome"], failure)
                self._note_skip(self._now.test, event)
                self._now.test, self._now.due, self._now.advanced = None, self._now.due - 1, True
            case "fault":
                self._now.fault = self._now.fault or event

    def conclude(self, ending: Mapping[str, Any]) -> bool:
        """Account for a process's end. True if another must take over. Raises `KnockonError`."""
        return self._account_for(ending) and not self.surprises()

    def sightings(self) -> tuple[Sighting, ...]:
        return (*self.uncollected.values(), *self.failed.values())

    def surprises(self) -> list[Sighting]:
        """The failures that stop the pass, if it was told which are known."""
        known = self._known
        return [s for s in self.sightings() if known is not None and (s.path, s.gist) not in known]

    def acquit(self, failure: Sighting) -> None:
        """The test passes, as another run has shown."""
        del self.failed[key := (failure.path, failure.gist)]
        self.passed.add(key)
        self.notes.reach.pop(key, None)  # It was traced only up to the failure.

    def _note_skip(self, test: Mapping[str, Any], event: Mapping[str, Any]) -> None:
        if tried := event.get("tried"):
            self.skipped.append(
                self._evidence.skipped(test["path"], test["gist"], test["name"], tried)
            )

    def _done(self) -> list[TestKey]:
        return [*self._earlier, *self.failed, *self.passed, *self.not_run, *self._unjudged]

    def _receive_repeat(self, event: Mapping[str, Any]) -> None:
        if event["event"] == "started":
            self._now.test = event
            # This stands if the test hangs or crashes.
            self.repeats.setdefault((event["path"], event["gist"]), []).append("failed")
        elif event["event"] == "finished" and (test := self._now.test):
            self.repeats[test["path"], test["gist"]][-1] = event["outcome"]

    def _account_for(self, ending: Mapping[str, Any]) -> bool:
        now = self._now
        if now.repeating or now.enough:
            return False
        if now.test is None and now.loading is None and now.due is not None and now.due <= 0:
            return self._go_around_conftest()
        hung = ending["stopped"] == "hung"
        if self._now.fault:
            failure = self._evidence.raised(self._now.fault["failure"])
        else:
            timed = self._now.test is not None or self._now.loading is not None
            limit_s = self.timeout_s if timed else max(self.timeout_s, _PATIENCE_S)
            failure = self._evidence.ended(ending, limit_s)
        if self._now.test is not None:
            self._blame_test(self._now.test, failure, hung)
        elif self._now.due is not None and self._now.loading is None:
            if not self._now.advanced:
                self.shortfall = self._obstacle(failure, ending)
                return False
        elif not self._blame_import(failure, ending):
            return False
        self._hangs += hung
        if self._processes >= _MAX_PROCESSES or (
            hung and self._now.loading and self._hangs > _FULL_WAITS
        ):
            self.shortfall = (
                f"Gave up after {self._processes} hangs or crashes, so some tests did not run. "
                "Fix those that are reported first."
            )
            return False
        return True

    def obstacle_to(self, path: str) -> str | None:
        """Why this file could not be looked into, if so."""
        above = (path.rsplit("/", depth)[0] for depth in range(path.count("/") + 1))
        return next((self.closed[place] for place in (*above, "") if place in self.closed), None)

    def _record(self, test: Mapping[str, Any], outcome: str, failure: Failure | None) -> None:
        key = (test["path"], test["gist"])
        if failure:
            self.failed.setdefault(key, self._evidence.failed_test(test, failure))
            self.passed.discard(key)
            self.not_run.discard(key)
        elif key not in self.failed:
            (self.passed if outcome == "passed" else self.not_run).add(key)

    def _blame_test(self, test: Mapping[str, Any], failure: Failure, hung: bool) -> None:
        if hung and self._hangs >= _FULL_WAITS:
            self._unjudged.add((test["path"], test["gist"]))
            self.shortfall = (
                f"After {_FULL_WAITS} hangs, {len(self._unjudged)} more slow tests were not waited "
                "for. Fix the hangs, or raise test_timeout_s under [observers.pytest] in "
                "knockon.toml."
            )
        else:
            self._record(test, "failed", failure)

    def _blame_import(self, failure: Failure, ending: Mapping[str, Any]) -> bool:
        """True if the fault lay in a part of the tree that the next process can go around."""
        place = self._now.loading or ""
        if (self._now.fault and self._now.fault["usage"]) or not (place or failure.frames):
            raise KnockonError(self._obstacle(failure, ending))
        self._fail_import(place, failure)
        if not place or place in self._excluded:
            self.closed[""] = self.closed[place]
            self.shortfall = f"No test could run: {self.closed[place]}"
            return False
        self._excluded.append(place)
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

    def _fail_import(self, place: str, failure: Failure) -> None:
        tree = self._mirror.tree
        path = place
        if place not in tree or tree[place].kind == "folder":
            # A folder fails through its `conftest.py`, or through a plugin that is loaded there.
            conftest = f"{place}/conftest.py".lstrip("/")
            fallback = conftest if conftest in tree else place or "."
            path = failure.frames[0].path if failure.frames else fallback
        elif place.endswith("/__init__.py"):
            place = place.rpartition("/")[0]
        self.uncollected.setdefault(path, self._evidence.failed_import(path, failure))
        self.closed[place] = self.closed[path] = f"{path} does not load: {failure.message}"

    def _obstacle(self, failure: Failure, ending: Mapping[str, Any]) -> str:
        text = failure.text if self._now.fault else f"{failure.text}\n{ending['output'][-1000:]}"
        lines = [line.strip() for line in self._evidence.scrub(text).splitlines()]
        # An argument error comes after pytest's usage line, and before a list of its settings.
        errors = [line.partition(": error: ")[2] for line in lines if ": error: " in line]
        cause = " ".join(errors or filter(None, lines))[:500].rstrip(".")
        return (
            f"pytest could not run the tests: {cause}. Check the project's pytest configuration, "
            "and args under [observers.pytest] in knockon.toml."
        )
