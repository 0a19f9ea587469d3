"""What the commands share: their flags, a clean environment and plain tables."""

import argparse
import math
import os
import platform
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version

from benchmarks.support.checkouts import RELEASES, Checkout, Release, borrow, run


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--package",
        action="append",
        type=_pin,
        metavar="NAME[==VERSION]",
        help=f"may be repeated (default: {', '.join(RELEASES)})",
    )
    parser.add_argument(
        "--with",
        action="append",
        default=[],
        dest="extras",
        metavar="REQUIREMENT",
        help="something else that the packages' tests need; may be repeated",
    )
    return parser


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def _pin(text: str) -> str:
    pin = next((each for each in RELEASES if each.startswith(f"{text}==")), text)
    if "==" not in pin:
        raise argparse.ArgumentTypeError(f"give a version, as in {text}==1.0")
    return pin


@contextmanager
def prepared(title: str, options: argparse.Namespace) -> Iterator[list[Release]]:
    """Install the releases and print the heading."""
    releases = [Release(pin, tuple(options.extras)) for pin in options.package or RELEASES]
    with throwaway_state(f"{title}, seed {options.seed}"):
        for release in releases:
            with borrow(release) as checkout:
                print(f"{release.pin} with pytest {installed(checkout, 'pytest')}", flush=True)
        yield releases


@contextmanager
def throwaway_state(heading: str) -> Iterator[None]:
    """Print the heading and the machine. Knockon's state is thrown away afterwards."""
    for name in list(os.environ):
        if name.startswith(("KNOCKON_", "PYTEST_", "GIT_", "TESTMON_", "PYTHONDONTWRITEBYTECODE")):
            del os.environ[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that daemons are stopped.
    home = tempfile.mkdtemp(prefix="knockon-benchmark-")
    os.environ.update(KNOCKON_HOME=home, GIT_CONFIG_GLOBAL=os.devnull, LANGUAGE="en")
    for who in ("AUTHOR", "COMMITTER"):
        os.environ[f"GIT_{who}_NAME"] = "Benchmark"
        os.environ[f"GIT_{who}_EMAIL"] = "benchmark@example.invalid"
    try:
        print(heading)
        print(f"Machine: {platform.platform()}, {_processor()}, {os.cpu_count()} cores, ", end="")
        print(f"load {os.getloadavg()[0]:.1f} at the start")
        print(f"Python {platform.python_version()}, knockon {version('knockon')}, ", end="")
        print(run("git", "--version").strip())
        yield
    finally:
        shutil.rmtree(home, ignore_errors=True)


def installed(checkout: Checkout, name: str) -> str:
    code = f"import importlib.metadata as m; print(m.version({name!r}))"
    return run(checkout.python, "-c", code).strip()


def _processor() -> str:
    if os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo") as lines:
            for line in lines:
                if line.startswith("model name"):
                    return line.partition(":")[2].strip()
    return platform.machine()


def timed(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[f"{c:.2f}" if isinstance(c, float) else str(c) for c in r] for r in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print()
    for first, *rest in cells:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")
    print()


def percentile(values: Sequence[float], share: float) -> float:
    """By nearest rank, so it is always one of the values."""
    return sorted(values)[math.ceil(share * len(values)) - 1]
