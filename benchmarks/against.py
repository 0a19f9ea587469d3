"""The time to the first failure and to `confirmed`, over the same times of an earlier commit."""

import contextlib
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks import confirmation, first_failure
from benchmarks.support.checkouts import Release, borrow
from benchmarks.support.command import make_parser, positive, prepared, print_table, progress
from benchmarks.support.driving import running
from tests.compatibility import releases

_SETTLE_S = 0.5
_METHOD = """\
The faults and sessions are those of benchmarks.first_failure and benchmarks.confirmation. Each is
timed with both versions, which take turns to go first, and one is idle while the other works."""


def _first_failures(release: Release, seed: int, count: int) -> Iterator[Callable[[], float]]:
    with borrow(release) as checkout:
        faults = list(itertools.islice(first_failure.draw_faults(checkout, seed), count))
        with running(checkout, "") as daemon:
            daemon.wait()
            for fault in faults:
                yield partial(first_failure.time_knockon, daemon, checkout, fault)
                first_failure.mend(daemon, checkout, fault)


def _confirmations(release: Release, seed: int, count: int) -> Iterator[Callable[[], float]]:
    for number in range(count):
        yield lambda n=number: confirmation.measure(release, f"{seed}-{n}").knockon_s


_KINDS = {"first failure": _first_failures, "confirmation": _confirmations}


def _serve(kind: str, pin: str, seed: str, count: str, *extras: str) -> None:
    """Say when a trial is ready, and time it once a line says so."""
    answers, sys.stdout = sys.stdout, sys.stderr
    for trial in _KINDS[kind](Release(pin, extras), int(seed), int(count)):
        print("ready", file=answers, flush=True)
        input()
        print(trial(), file=answers, flush=True)


def _pairs(pythons: list[str], arguments: list[str], count: int) -> Iterator[list[float]]:
    """The times of each trial, in the order of `pythons`."""
    code = "import sys; from benchmarks.against import _serve; _serve(*sys.argv[1:])"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with contextlib.ExitStack() as stack:
        workers = []
        for python in pythons:
            argv = [python, "-c", code, *arguments]
            workers.append(stack.enter_context(subprocess.Popen(argv, **pipes)))
            workers[-1].stdout.readline()
        for number in range(count):
            times = {}
            for worker in workers[:: -1 if number % 2 else 1]:
                time.sleep(_SETTLE_S)
                worker.stdin.write("\n")
                times[worker] = float(worker.stdout.readline())
                worker.stdout.readline()
            yield [times[worker] for worker in workers]


def _row(kind: str, name: str, pairs: list[list[float]]) -> tuple[object, ...]:
    before, now = zip(*pairs, strict=True)
    ratios = [new / old for old, new in pairs]
    milliseconds = (round(1000 * median(each)) for each in (before, now))
    return (kind, name, len(pairs), *milliseconds, median(ratios), geometric_mean(ratios))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("commit")
    parser.add_argument("--trials", type=positive, default=5, help="for each package and kind")
    options = parser.parse_args()
    rows = []
    with (
        prepared(f"Against {options.commit}", options) as packages,
        tempfile.TemporaryDirectory(prefix="knockon-against-") as folder,
    ):
        print(_METHOD)
        pythons = [str(releases.install(options.commit, Path(folder))), sys.executable]
        for kind in _KINDS:
            everything = []
            for release in packages:
                arguments = [kind, release.pin, str(options.seed), str(options.trials)]
                pairs = list(_pairs(pythons, [*arguments, *release.extras], options.trials))
                progress(f"{kind}, {release.name}: {pairs}")
                rows.append(_row(kind, release.name, pairs))
                everything += pairs
            rows.append(_row(kind, "all", everything))
    times = ("before, ms", "now, ms", "median ratio", "geometric mean")
    print_table(("time to", "package", "trials", *times), rows)


if __name__ == "__main__":
    main()
