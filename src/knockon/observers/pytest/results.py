"""The results of one pass over the tests, which may take several processes.

What a pass shows about the tests besides their results: order, cost and reach.

Turns what a run reported about a failure into a sighting.
"""

import re
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from knockon.errors import KnockonError
from knockon.processes.runner import excess
from knockon.project.copy.withheld import ATTEMPT, SKIPPED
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

Place: TypeAlias = tuple[str, str]
"""A path, with a function's dotted name, or `MODULE`, or `""` for a file that was opened."""

# These must agree with `inside/tracer.py`.
MODULE = "<module>"
ELSEWHERE: Place = ("", "")

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_MAX_MESSAGE = 300
_MAX_FRAMES = 8


@dataclass(frozen=True, slots=True)
class Frame:
    path: str
    line: int
    function: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    text: str
    frames: tuple[Frame, ...] = ()
    """Those in the tree, outermost first."""
    files: tuple[str, ...] = ()
    """Other paths in the tree that the exception names."""
    hung: bool = False
    clues: tuple[str, ...] = ()
    """Lines on what it may have been refused."""

    @property
    def message(self) -> str:
        return (self.text.strip().splitlines() or ["failed"])[0][:_MAX_MESSAGE]


class Evidence:
    """Reads reports about one mirror, and keeps its path out of all that it returns."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._root = str(mirror.view)
        self._lines: dict[str, list[bytes]] = {}

    def scrub(self, text: str) -> str:
        for root in (self._root, str(self._mirror.root)):
            text = text.replace(root + "/", "").replace(root, str(self._mirror.workspace))
        return _printable(text)

    def raised(self, report: Mapping[str, Any]) -> Failure:
        frames = ((self._in_tree(file), line, name) for file, line, name in report["frames"])
        return Failure(
            text=self.scrub(report["text"]),
            frames=tuple(Frame(path, line, name) for path, line, name in frames if path),
            files=tuple(filter(None, map(self._in_tree, report["files"]))),
            clues=(
                *_attempts(report.get("tried", ())),
                *map(self.scrub, report.get("refusals", ())),
            ),
        )

    def skipped(self, path: str, gist: str, name: str, tried: Iterable[str]) -> Sighting:
        """A test, or a file, that skipped itself after it had tried to connect somewhere."""
        return Sighting(
            rule=SKIPPED,
            path=path,
            gist=gist,
            subject=f"{path}::{_printable(name)}" if name else path,
            message="It was skipped",
            detail="\n".join(_attempts(tried)),
            severity="low",
        )

    def ended(self, ending: Mapping[str, Any], limit_s: float) -> Failure:
        """Why a process stopped without saying so, from its exit and the stack that it left."""
        frames = [
            (_ESCAPE.sub(lambda found: chr(int(found[0][2:], 16)), file), int(line), name)
            for file, line, name in reversed(_FRAME.findall(ending.get("stack", "")))
        ]
        stack = self.raised({"text": "", "frames": frames, "files": []}).frames
        where = f" at {stack[-1].path}:{stack[-1].line}" if stack else ""
        code = ending["code"]
        if ending["stopped"] == "hung":
            text = (
                f"Still running after {limit_s:g} s{where}. If it is only slow, raise "
                "test_timeout_s under [observers.pytest] in knockon.toml."
            )
        elif ending["stopped"] == "memory":
            text = f"Stopped{where} for {excess(ending['max_memory_mb'])}"
        elif ending["stopped"]:
            text = f"Stopped{where} after printing more than 512 MB."
        elif code < 0:
            text = f"The interpreter was killed{where}: {signal.strsignal(-code)}."
        else:
            text = f"The interpreter exited with code {code}."
        return Failure(text=text, frames=stack, hung=ending["stopped"] == "hung")

    def failed_test(self, test: Mapping[str, Any], failure: Failure) -> Sighting:
        path, name = test["path"], _printable(test["name"])
        return Sighting(
            rule="failed",
            path=path,
            symbol=name.partition("[")[0].replace("::", "."),
            gist=test["gist"],
            subject=f"{path}::{name}" if name else path,
            line=_last_line(failure, path) or self._definition(path, test["line"]),
            message=failure.message,
            detail=self._detail(failure),
            severity="high",
            related=_related(failure, path),
            hung=failure.hung,
        )

    def failed_import(self, path: str, failure: Failure) -> Sighting:
        return Sighting(
            rule="collection",
            path=path,
            gist=fingerprint(""),
            subject=path,
            line=_last_line(failure, path),
            message=failure.message,
            detail=self._detail(failure),
            severity="high",
            related=_related(failure, path),
            hung=failure.hung,
        )

    def _in_tree(self, file: str) -> str | None:
        path = self._mirror.relative(file.removeprefix(self._root + "/"))
        return path if path in self._mirror.tree else None

    def _source(self, path: str) -> list[bytes]:
        if path not in self._lines:
            entry = self._mirror.tree.get(path)
            readable = entry is not None and entry.kind == "file"
            self._lines[path] = self._mirror.read(path).splitlines() if readable else []
        return self._lines[path]

    def _definition(self, path: str, line: int | None) -> int | None:
        """pytest places a test at its first decorator."""
        lines = self._source(path)[line - 1 :] if line else []
        if line and lines and lines[0].lstrip().startswith(b"@"):
            for number, text in enumerate(lines, line):
                if text.lstrip().startswith((b"def ", b"async def ")):
                    return number
        return line

    def _detail(self, failure: Failure) -> str:
        frames = failure.frames
        if len(frames) > _MAX_FRAMES:
            frames = frames[:2] + frames[2 - _MAX_FRAMES :]
        lines = []
        for frame in frames:
            lines.append(f"{frame.path}:{frame.line}: in {frame.function}")
            for source in self._source(frame.path)[frame.line - 1 : frame.line]:
                lines.append("    " + source.decode(errors="replace").strip()[:160])
        return "\n".join([*lines, failure.text, *failure.clues])


def _printable(text: str) -> str:
    return _COLOUR.sub("", text).encode("utf-8", "backslashreplace").decode()


def _attempts(places: Iterable[str]) -> list[str]:
    return [ATTEMPT + _printable(place) for place in places]


def _last_line(failure: Failure, path: str) -> int | None:
    return next((frame.line for frame in reversed(failure.frames) if frame.path == path), None)


def _related(failure: Failure, path: str) -> tuple[str, ...]:
    named = [*failure.files, *(frame.path for frame in reversed(failure.frames))]
    return tuple(other for other in dict.fromkeys(named) if other != path)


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


def bits(mask: int) -> Iterator[int]:
    digits = f"{mask:b}"[::-1]
    position = -1
    while (position := digits.find("1", position + 1)) >= 0:
        yield position


def symbol(name: str) -> str:
    """The dotted function behind a test's name."""
    return name.partition("[")[0].replace("::", ".")


def names_behind(tests: Iterable[str]) -> list[str] | None:
    """The classes and functions that make these tests; `None` if that is not plain to see."""
    names = {part for name in tests for part in symbol(name).split(".")}
    return sorted(names) if all(map(str.isidentifier, names)) else None


class Notes:
    """A reach is a bit mask over `places`. A test's own function is left out of it."""

    def __init__(self) -> None:
        self.names: dict[TestKey, str] = {}
        """Each test's id without its path, in the order in which they ran or were listed."""
        self.durations_s: dict[TestKey, float] = {}
        self.collection_s: dict[str, float] = {}
        self.listed: list[str] = []
        """The files in which every test that was new has run."""
        self.places: list[Place] = []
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

    def reached_by(self, key: TestKey) -> frozenset[Place] | None:
        """The functions and data files that a test used, or the imports before it did."""
        if key not in self.reach:
            return None
        places = [self.places[n] for n in bits(self.reach[key] | (self.at_import or 0))]
        if key in self._entered:
            places.append((key[0], symbol(self.names[key])))
        return frozenset(place for place in places if place[1] != MODULE and place != ELSEWHERE)

    def _mask(self, event: Mapping[str, Any]) -> int:
        self.places += [(path, name) for path, name in event["new"]]
        return self._masks.setdefault(event["mask"], int(event["mask"], 16))
