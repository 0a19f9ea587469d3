"""Plain pytest: the only source of ground truth."""

import json
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.support.checkouts import Checkout

_SUITE_LIMIT_S = 1800


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcomes:
    finished: bool = False
    """Everything was collected, and at least one test ran, without a crash or a hang."""
    failed: list[str] = field(default_factory=list)
    imported: list[str] = field(default_factory=list)
    """The project's files that had been imported by the end of collection."""
    calls: dict[str, list[str]] = field(default_factory=dict)
    """For each test, `path:first line` of the project's functions that it ran."""


def run_limited(
    argv: Sequence[str | Path], cwd: Path, limit_s: float, env: Mapping[str, str] | None = None
) -> tuple[int | None, str]:
    """The exit code, or `None` after a hang, and the output."""
    with subprocess.Popen(
        argv,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=limit_s)
        except subprocess.TimeoutExpired:
            return None, ""
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        return process.returncode, output


def run_pytest(
    checkout: Checkout, args: Sequence[str], *, limit_s: float = 30, trace: bool = False
) -> Outcomes:
    report = checkout.folder / "outcomes.json"
    report.unlink(missing_ok=True)
    env = {
        "PATH": os.pathsep.join((str(checkout.python.parent), os.environ["PATH"])),
        "PYTHONPATH": str(Path(__file__).parent / "plugin"),
        "BENCHMARK_OUTCOMES": str(report),
        "BENCHMARK_TRACE": "1" if trace else "",
    }
    options = ("-q", "--tb=no", "-p", "benchmark_outcomes", f"--basetemp={checkout.folder}/tmp")
    argv = (str(checkout.python), "-m", "pytest", *options, *args)
    code, _ = run_limited(argv, checkout.root, limit_s, env)
    if not report.exists():
        return Outcomes()
    fields = json.loads(report.read_text())
    uncollected = fields.pop("uncollected")
    return Outcomes(finished=code in (0, 1) and not uncollected, **fields)


def survey(checkout: Checkout) -> Outcomes:
    """The whole suite on the release as it is. Call it while the checkout is pristine."""

    def measure() -> object:
        outcomes = run_pytest(checkout, (), limit_s=_SUITE_LIMIT_S, trace=True)
        if not outcomes.finished:
            raise RuntimeError(
                f"The tests of {checkout.release.pin} do not run in {checkout.root}. "
                "Name what they need with --with."
            )
        return asdict(outcomes)

    return Outcomes(**checkout.release.cached("survey", measure))


def file_of(test: str) -> str:
    return test.partition("::")[0]
