"""Time from an edit to the first failing test known, over `pytest --testmon-forceselect -x`."""

import itertools
import math
import sys
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median

from benchmarks.support.checkouts import Checkout, Release, borrow
from benchmarks.support.command import (
    installed,
    make_parser,
    percentile,
    positive,
    prepared,
    print_table,
    progress,
)
from benchmarks.support.driving import Daemon, running, seconds
from benchmarks.support.faults import find_fault
from benchmarks.support.plain import run_pytest, survey
from benchmarks.support.splices import Splice, render
from benchmarks.support.testmon import Testmon

_PATIENCE_S = 120
_SETTLE_S = 0.5
"""Lets the daemon finish preparing its next worker, which would slow whatever is being timed."""
_METHOD = """\
The whole suite, after Knockon's baseline and with testmon's database warm. Knockon is timed from
before the action to pytest's first finding.opened. The two take turns to go first, and the daemon
is idle while testmon runs. "Same failures" compares Knockon after `wait` with plain pytest."""


@dataclass(frozen=True, slots=True)
class Planted:
    splice: Splice
    failing: frozenset[str]
    """All that plain pytest fails with it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    knockon_s: float
    testmon_s: float
    testmon_found: bool
    missed: frozenset[str]
    invented: frozenset[str]

    @property
    def ratio(self) -> float:
        return self.knockon_s / self.testmon_s


def draw_faults(checkout: Checkout, seed: int) -> Iterator[Planted]:
    """Faults with which the whole suite still runs to its end."""
    limit_s = 20 + 3 * checkout.release.cached("suite-s", partial(_suite_s, checkout))
    for number in itertools.count():
        key = f"{seed}-{number}-plain-0"
        splice = find_fault(checkout, key).splice
        failing = checkout.release.cached(
            f"suite-{key}", partial(_fails, checkout, splice, limit_s)
        )
        if failing is None:
            print(
                f"{checkout.release.name}: fault {number} is left out, as plain pytest cannot end."
            )
        else:
            yield Planted(splice, frozenset(failing))


def _suite_s(checkout: Checkout) -> float:
    started = time.monotonic()
    run_pytest(checkout, (), limit_s=1800)
    return time.monotonic() - started


def _fails(checkout: Checkout, splice: Splice, limit_s: float) -> list[str] | None:
    checkout.write(render([splice], checkout.pristine))
    outcomes = run_pytest(checkout, (), limit_s=limit_s)
    checkout.write({splice.path: checkout.pristine(splice.path)})
    return outcomes.failed if outcomes.finished else None


def time_knockon(daemon: Daemon, checkout: Checkout, fault: Planted) -> float:
    """Plant the fault, and give the time to the first true finding."""
    files = render([fault.splice], checkout.pristine)
    cursor = daemon.items("/v1/events")[-1]["seq"]
    started = time.time()
    with daemon.sidecar.action("edit", input=fault.splice.path):
        checkout.write(files)
    return _await_finding(daemon, cursor, fault.failing) - started


def mend(daemon: Daemon, checkout: Checkout, fault: Planted) -> None:
    path = fault.splice.path
    with daemon.sidecar.action("edit", input=path):
        checkout.write({path: checkout.pristine(path)})
    daemon.wait()


def _failing_in_the_end(daemon: Daemon) -> set[str]:
    daemon.wait()
    findings = daemon.items("/v1/findings") + daemon.items("/v1/baseline")
    return {each["subject"] for each in findings if each["observer"] == "pytest"}


def _await_finding(daemon: Daemon, cursor: int, tests: frozenset[str]) -> float:
    # It follows the log, since a call to `wait` would hurry the observers.
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        page = daemon.connection.get("/v1/events", after=cursor, wait_s=5)
        for event in page["items"]:
            data = event["data"]
            is_opening = event["type"] == "finding.opened" and data["observer"] == "pytest"
            if is_opening and data["sighting"]["subject"] in tests:
                return seconds(event)
        cursor = page["next"]
    return math.inf


def measure(release: Release, seed: int, count: int, config: str) -> Iterator[Trial]:
    with borrow(release) as checkout, borrow(release, "pytest-testmon") as other:
        print(f"{release.pin} with pytest-testmon {installed(other, 'pytest-testmon')}")
        faults = list(itertools.islice(draw_faults(checkout, seed), count))
        testmon = Testmon(other, survey(checkout).failed)

        def time_testmon(fault: Planted) -> tuple[float, bool]:
            time.sleep(_SETTLE_S)
            return testmon.time(render([fault.splice], other.pristine))

        with running(checkout, config) as daemon:
            daemon.wait()
            for number, fault in enumerate(faults):
                early = time_testmon(fault) if number % 2 else None
                time.sleep(_SETTLE_S)
                knockon_s = time_knockon(daemon, checkout, fault)
                failing = _failing_in_the_end(daemon)
                mend(daemon, checkout, fault)
                testmon_s, found = early or time_testmon(fault)
                progress(
                    f"{release.name} {number}: {knockon_s:.2f} s, testmon {testmon_s:.2f} s, "
                    f"{len(fault.failing)} failing"
                )
                yield Trial(
                    knockon_s=knockon_s,
                    testmon_s=testmon_s,
                    testmon_found=found,
                    missed=fault.failing - failing,
                    invented=frozenset(failing - fault.failing),
                )


def _row(name: str, trials: list[Trial]) -> tuple[object, ...]:
    ratios = [trial.ratio for trial in trials]
    return (
        name,
        len(trials),
        median(trial.knockon_s for trial in trials),
        median(trial.testmon_s for trial in trials),
        median(ratios),
        percentile(ratios, 0.9),
        sum(not (trial.missed or trial.invented) for trial in trials),
        sum(trial.testmon_found for trial in trials),
    )


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--faults", type=positive, default=10, help="for each package")
    parser.add_argument("--pytest-only", action="store_true", help="turn the other observers off")
    options = parser.parse_args()
    config = '[observers]\nonly = ["pytest"]\n' if options.pytest_only else ""
    trials: dict[str, list[Trial]] = {}
    problems = []
    with prepared("Time to the first failure", options) as releases:
        print(_METHOD, f"Observers: {'pytest only' if config else 'all'}.", sep="\n")
        for release in releases:
            done = trials[release.name] = []
            try:
                for trial in measure(release, options.seed, options.faults, config):
                    done.append(trial)
            except Exception:  # noqa: BLE001 - it is reported, and the other packages go on
                problems.append(f"{release.name} crashed at fault {len(done)}:")
                problems.append(traceback.format_exc())
    times = ("median s", "testmon s", "median ratio", "90th percentile")
    header = ("package", "faults", *times, "same failures", "testmon found one")
    print_table(header, (_row(name, each) for name, each in trials.items() if each))
    for name, each in trials.items():
        for number, trial in enumerate(each):
            for what, tests in (("missed", trial.missed), ("wrongly reported", trial.invented)):
                if tests:
                    problems.append(f"{name}, fault {number}: {what} {len(tests)}: {min(tests)}")
    print(*problems or ["No failure was missed in the end."], sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
