"""The pytest plugin that narrows a run, keeps it repeatable, and reports each result."""

from __future__ import annotations

import gc
import importlib.util
import os
import random
import re
import sys
from collections import Counter
from collections.abc import Generator, Sequence
from hashlib import sha256
from pathlib import Path
from time import monotonic
from types import FunctionType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from knockon.observers.pytest.child.channel import Channel
    from knockon.observers.pytest.child.connections import Attempts

    Wrapper = Generator[None, Any, None]

# Options are overruled after parsing: disabling a plugin would make its flags in `addopts` errors.
_OVERRULED: dict[str, Any] = {
    # Stopping early, and choosing tests by an earlier run.
    "maxfail": 0,
    "continue_on_collection_errors": True,
    **dict.fromkeys(["lf", "failedfirst", "newfirst", "testmon", "testmon_forceselect"], False),
    **dict.fromkeys(["stepwise", "stepwise_skip", "stepwise_reset"], False),
    # Waiting for a person.
    **dict.fromkeys(["usepdb", "trace", "looponfail"], False),
    # More than one process.
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    # Shuffling.
    **dict.fromkeys(["randomly_reorganize", "random_order_enabled"], False),
    "random_order_bucket": "none",
    "randomly_seed": 0,
    # Coverage, reports and uploads.
    "cov_source": [],
    "no_cov": True,
    "json_report": False,
    **dict.fromkeys(["xmlpath", "htmlpath", "report_log", "allure_report_dir", "pastebin"]),
    "log_file": os.devnull,
    # Output that nobody reads. Native tracebacks are by far the cheapest.
    **dict.fromkeys(["no_header", "no_summary"], True),
    **dict.fromkeys(["fulltrace", "showlocals"], False),
    "tbstyle": "native",
    "color": "no",
}
_MAX_NAME = 1000
_MAX_PARTS = 1000
_REFUSAL = re.compile(r"refused|REFUSED|unreachable|resol[uv]|Read-only|denied|to connect")
_STARTING_THRESHOLD = 100_000


class Reporter:
    """Sends an event for each thing that pytest collects or runs.

    `request` may narrow the run to `paths`, to `only` some tests, or by `exclude` and `done`.
    Tests under `after` run first. In a file that has `names`, no other tests are even generated.
    With `known`, the run stops at any other failure. With `list`, it only names its tests.
    What `changing` matches in an id is no part of the test's key, nor is any id of the functions
    under `numbered`. Tests that this leaves alike are told apart by their order.
    """

    def __init__(
        self, mirror: str, request: dict[str, Any], channel: Channel, attempts: Attempts
    ) -> None:
        self._mirror = mirror
        self._attempts = attempts
        self._tried_at_start: list[str] = []
        self._request = request
        self._channel = channel
        self._redirect = sys.modules["_knockon_redirect"].active
        self._only = None if request["only"] is None else {tuple(key) for key in request["only"]}
        self._left_out = [*request["exclude"], *request["left_out"]]
        self._done = {tuple(key) for key in request["done"]}
        self._after = {tuple(key) for key in request.get("after", ())}
        self._names = {f"{mirror}/{p}": set(names) for p, names in request.get("names", {}).items()}
        known = request.get("known")
        self._known = None if known is None else {tuple(key) for key in known}
        self.has_new_failure = False
        self._module_count = 0
        # Starting makes many objects and little garbage.
        self._threshold = gc.get_threshold()[0]
        gc.set_threshold(_STARTING_THRESHOLD)
        self._outcome = "skipped"
        self._failures: dict[str, dict[str, Any]] = {}
        self._subtests: Counter[str] = Counter()
        self._changing: re.Pattern[str] = re.compile(request["changing"])
        self._numbered = {tuple(function) for function in request["numbered"]}
        self._namesakes: Counter[tuple[str, str]] = Counter()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Wrapper:
        _overrule(early_config.known_args_namespace)
        self._channel.send("loading", self._request["import_timeout_s"])
        outcome = yield
        if outcome.excinfo is None:
            self._channel.send("loaded")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_parse(self) -> Wrapper:
        outcome = yield
        if outcome.excinfo is not None:
            self._channel.fault(outcome.excinfo[1])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Wrapper:
        _overrule(config.option)
        config.option.basetemp = self._request["folder"] + "/tmp"  # Not ours.
        # `-o cache_dir` would be an error in a strict project that has turned the cache off.
        config._inicache["cache_dir"] = self._request["folder"] + "/cache"
        # Files that are named outright never reach `pytest_ignore_collect`.
        config.args = [a for a in config.args if not self._names_file_left_out(a)]  # Not ours.
        outcome = yield
        if outcome.excinfo is not None:
            self._channel.fault(outcome.excinfo[1])

    def pytest_sessionstart(self) -> None:
        self._channel.catch_crashes()

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return self._is_left_out(str(collection_path)) or None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Wrapper:
        path = self.relative(str(collector.path))
        self._channel.send("collecting", self._request["import_timeout_s"], path=path)
        started = monotonic()
        outcome = yield
        if outcome.excinfo is not None:
            return
        report = outcome.get_result()
        if report.failed:
            error = getattr(getattr(report, "call", None), "excinfo", None)
            failure = self._describe(report, error)
            self._channel.send(
                "uncollected", path=path, failure=failure, part=self._name(collector)
            )
            self._note_failure((path, _gist("")))
        else:
            event = "passed over" if report.skipped else "loaded"
            self._tried_at_start += self._attempts.take()
            tried = self._tried_at_start[-5:]
            self._channel.send(event, path=path, duration_s=monotonic() - started, tried=tried)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: Any, name: str, obj: object) -> list[Any] | None:
        names = self._names.get(str(collector.path))
        if names is None or name in names:
            return None
        return [] if issubclass(type(obj), (type, FunctionType)) else None

    def pytest_itemcollected(self, item: Any) -> None:
        path, name = self.relative(str(item.path)), self._name(item)
        function, bracket, case = name.partition("[")
        if (path, function.replace("::", ".")) in self._numbered:
            case = "*]"
        steady = function + bracket + self._steady(case, item.path)
        self._namesakes[path, steady] += 1
        if self._namesakes[path, steady] > 1:
            steady += f" ({self._namesakes[path, steady]})"
        if steady != name:
            item.knockon_name = steady  # Not ours.

    def pytest_deselected(self, items: Sequence[Any]) -> None:
        keys = [key for key in map(self.key, items) if self._only is None or key in self._only]
        for start in range(0, len(keys), 1000):
            self._channel.send("deselected", tests=keys[start : start + 1000])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Wrapper:
        # A project's own shuffle must come out the same way each time.
        state = random.getstate()
        random.seed(0)
        yield
        random.setstate(state)
        if self._redirect.note_leaks():
            items.clear()
        elif self._only is not None or self._done:
            items[:] = [item for item in items if self._is_due(self.key(item))]
        if self._after:
            items.sort(key=lambda item: self.key(item) not in self._after)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> Wrapper:
        # Set here, because its option would import Hypothesis into every run.
        hypothesis: Any = sys.modules.get("hypothesis.core")
        if getattr(hypothesis, "global_force_seed", 0) is None:
            hypothesis.global_force_seed = 0  # Not ours.
        self._channel.note_patterns()
        if self._request.get("list"):
            tests = [(*self.key(item), self._name(item)[:_MAX_NAME]) for item in session.items]
            for start in range(0, len(tests), 1000):
                self._channel.send("listed", tests=tests[start : start + 1000])
        if self._request.get("list") or self.has_new_failure:
            session.items.clear()
        self._channel.send("collected", count=len(session.items))
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Wrapper:
        if gc.get_threshold()[0] == _STARTING_THRESHOLD:
            gc.set_threshold(self._threshold)
        path, gist = self.key(item)
        file, line, _ = item.location
        is_in_own_file = line is not None and item.config.rootpath / file == item.path
        self._outcome = "skipped"
        self._failures = {}
        self._subtests.clear()
        self._attempts.take()
        self._channel.send(
            "started",
            self._request["test_timeout_s"],
            path=path,
            gist=gist,
            name=self._name(item)[:_MAX_NAME],
            line=line + 1 if is_in_own_file else None,
        )
        started = monotonic()
        outcome = yield
        if len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            self._redirect.note_leaks()
        # pytest would keep what every test printed until the end.
        item._report_sections.clear()
        if outcome.excinfo is None:
            result = "failed" if self._failures else self._outcome
            facts: dict[str, Any] = {
                "outcome": result,
                "failures": self._failures,
                "duration_s": monotonic() - started,
            }
            if result == "skipped":
                facts["tried"] = [*self._attempts.take(), *self._tried_at_start[-5:]]
            self._channel.send("finished", **facts)
            if (path, gist) not in self._after:
                self._channel.outcomes.update(result.encode())
            if self._failures:
                self._note_failure((path, gist))
            if self.has_new_failure:
                self._channel.send("enough")
                item.session.shouldfail = "a new failure"  # Not ours.

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Wrapper:
        outcome = yield
        report = None if outcome.excinfo else outcome.get_result()
        if report is not None and report.failed:
            # Plugins that retry decide later whether this report counts.
            report.knockon_failure = self._describe(report, call.excinfo)  # Not ours.

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        part = self._part(report)
        failure = getattr(report, "knockon_failure", None)
        # pytest turns a test's own pass into a failure if one of its subtests has failed.
        is_summary = failure is None and not part and bool(self._failures)
        if report.failed and not is_summary and len(self._failures) < _MAX_PARTS:
            self._failures.setdefault(part, failure or self._describe(report, None))
        elif not part:
            self._outcome = "passed" if report.passed else "skipped"
        report.sections = []  # Not ours.

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        # pytest collects garbage several times over, for warnings that belong to no test.
        gc.freeze()

    def pytest_internalerror(self, excinfo: Any) -> None:
        self._channel.fault(excinfo.value)

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        self._channel.fault(excinfo.value)

    def _part(self, report: Any) -> str:
        """Empty for the test's own call, and otherwise `setup`, `teardown` or a subtest."""
        context = getattr(report, "context", None)
        if context is None or not hasattr(context, "kwargs"):
            return "" if report.when == "call" else str(report.when)
        words = [] if context.msg is None else [str(context.msg)]
        words += (f"{name}={value}" for name, value in context.kwargs.items())
        label = self._changing.sub("*", ", ".join(words))[:_MAX_NAME]
        self._subtests[label] += 1
        return f"subtest {self._subtests[label]} [{label}]"

    def _steady(self, case: str, file: Path) -> str:
        if not self._changing.search(case) or not file.is_file():
            return case
        source, workspace = file.read_bytes(), self._request["workspace"]

        def blanked(found: re.Match[str]) -> str:
            # The workspace may itself lie in the temporary folder.
            is_steady = found[0].encode() in source or found[0].startswith(workspace)
            return found[0] if is_steady else "*"

        return self._changing.sub(blanked, case)

    def _note_failure(self, key: tuple[str, str]) -> None:
        self.has_new_failure |= self._known is not None and key not in self._known

    def _describe(self, report: Any, excinfo: Any) -> dict[str, Any]:
        if excinfo is not None:
            failure = self._channel.describe(excinfo.value)
        else:
            failure = {"text": self._channel.clip(str(report.longrepr)), "frames": [], "files": []}
        # A program that the test ran says there, and not in the exception, what it was refused.
        printed = (line for _, text in report.sections for line in text[-4000:].splitlines())
        refusals = [self._channel.clip(line)[:300] for line in printed if _REFUSAL.search(line)]
        return {**failure, "tried": self._attempts.take(), "refusals": refusals[-2:]}

    def _is_due(self, key: tuple[str, str]) -> bool:
        return key not in self._done and (self._only is None or key in self._only)

    def _names_file_left_out(self, argument: str) -> bool:
        file = argument.partition("::")[0]
        return os.path.isfile(file) and self._is_left_out(os.path.abspath(file))

    def _is_left_out(self, absolute: str) -> bool:
        path = self.relative(absolute)
        if any(_holds(excluded, path) for excluded in self._left_out):
            return True
        # pytest 7 reaches a package's modules through its `__init__.py`.
        way = os.path.dirname(path) if os.path.basename(path) == "__init__.py" else path
        wanted = self._request["paths"]
        return wanted is not None and not any(_holds(way, w) or _holds(w, path) for w in wanted)

    def relative(self, path: str) -> str:
        return path[len(self._mirror) + 1 :] if _holds(self._mirror, path) else path

    def _name(self, item: Any) -> str:
        """The id without its file, as the workspace would spell it: parameters can hold paths."""
        name: str = item.nodeid.partition("::")[2]
        return name.replace(self._mirror, self._request["workspace"])

    def key(self, item: Any) -> tuple[str, str]:
        name = getattr(item, "knockon_name", None) or self._name(item)
        return self.relative(str(item.path)), _gist(name)


def _gist(name: str) -> str:
    # This must agree with `fingerprint`, which cannot be imported here.
    return sha256(name.encode("utf-8", "backslashreplace")).hexdigest()[:16]


def _holds(folder: str, path: str) -> bool:
    return not folder or path == folder or path.startswith(folder + "/")


def _overrule(options: Any) -> None:
    for name, value in _OVERRULED.items():
        if hasattr(options, name):
            setattr(options, name, value)


def run(mirror: str, request: dict[str, Any], channel: Channel, parts: dict[str, Any]) -> int:
    """Run pytest in this process, looking to the tests as `python -m pytest` does."""
    channel.send("begun", version=pytest.__version__)
    spec: Any = importlib.util.find_spec("pytest.__main__")
    # `multiprocessing` starts `__main__` afresh in each child unless it is a package's.
    sys.modules["_knockon_worker"] = sys.modules["__main__"]
    sys.modules["__main__"] = importlib.util.module_from_spec(spec)
    sys.argv = [spec.origin, *request["args"]]  # Not ours.
    is_own = sys.modules["_knockon_redirect"].active.is_own
    parts["bytecode"].keep_versions(is_own)
    reporter = Reporter(mirror, request, channel, parts["connections"].Attempts())
    plugins = [reporter]
    if request.get("trace"):
        tracer = parts["call_tracer"].Tracer(mirror, is_own)
        plugins.append(parts["reach"].Reach(tracer, reporter, request, channel))
    if request.get("repeats", 1) > 1:
        plugins.append(parts["repeats"].Repeats(is_own, request, channel))
    if request["pin"]:
        plugins.append(parts["baseline_selection"].BaselineSelection(reporter, request))
    if folder := request.get("lines"):
        os.environ[parts["line_tracer"].VARIABLE] = folder
        plugins.append(parts["line_tracer"].Lines(mirror, folder, is_own))
    if request.get("batches"):
        plugins.append(parts["lazy_collection"].LazyCollection(reporter, request, channel))
    return int(pytest.main(request["args"], plugins=list(plugins)))
