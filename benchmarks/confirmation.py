"""Wall time from a known failure to `confirmed`, over the wall time of `git bisect run`."""

import math
import sys
import traceback
from dataclasses import dataclass
from statistics import median

from benchmarks.attribution.bisecting import History
from benchmarks.attribution.scoring import is_right, truths
from benchmarks.attribution.sessions import generate
from benchmarks.support.checkouts import Release, borrow
from benchmarks.support.command import make_parser, positive, prepared, print_table, progress
from benchmarks.support.driving import play, seconds

_METHOD = """\
Plain sessions, one at a time, each with its suite limited to one test file. Knockon is timed from
finding.opened to finding.judged for the first failing test, with whatever else it does meanwhile.
Bisect runs only that test. A session without the right confirmed verdict takes for ever."""


@dataclass(frozen=True, slots=True)
class Timing:
    knockon_s: float = math.inf
    bisect_s: float = 0
    problem: str = ""

    @property
    def ratio(self) -> float:
        return self.knockon_s / self.bisect_s if self.bisect_s else math.inf


def measure(release: Release, key: str) -> Timing:
    with borrow(release) as checkout:
        session = generate(checkout, "plain", key, 0)
        record = play(checkout, session)
        test, truth = record.first_failure(), truths(session, record.actions)
        if test not in truth:
            return Timing(problem=f"the first finding was no real failure: {test or 'none'}")
        bisection = History(checkout, session).bisect(test)
    opened, judged = (record.first_event(f"finding.{kind}", test) for kind in ("opened", "judged"))
    if not (opened and judged and is_right(judged["data"], truth[test])):
        return Timing(bisect_s=bisection.wall_s, problem=f"{test} was not judged {truth[test]}")
    problem = "" if bisection.named == session.guilty[test] else "bisect named the wrong edit"
    return Timing(seconds(judged) - seconds(opened), bisection.wall_s, problem)


def _row(name: str, timings: list[Timing]) -> tuple[object, ...]:
    total = Timing(sum(t.knockon_s for t in timings), sum(t.bisect_s for t in timings))
    return (
        name,
        len(timings),
        median(each.knockon_s for each in timings),
        median(each.bisect_s for each in timings),
        median(each.ratio for each in timings),
        total.knockon_s,
        total.bisect_s,
        total.ratio,
    )


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--sessions", type=positive, default=6, help="for each package")
    options = parser.parse_args()
    timings: dict[str, list[Timing]] = {}
    with prepared("Time to confirm", options) as releases:
        print(_METHOD)
        for release in releases:
            for number in range(options.sessions):
                try:
                    timing = measure(release, f"{options.seed}-{number}")
                except Exception:  # noqa: BLE001 - it counts against Knockon, and the rest go on
                    timing = Timing(problem=traceback.format_exc())
                progress(
                    f"{release.name} {number}: {timing.knockon_s:.2f} s, "
                    f"bisect {timing.bisect_s:.2f} s"
                )
                timings.setdefault(release.name, []).append(timing)
    everything = [timing for each in timings.values() for timing in each]
    medians, totals = ("median s", "bisect s", "median ratio"), ("total s", "bisect s", "ratio")
    rows = (_row(name, each) for name, each in (timings | {"all": everything}).items())
    print_table(("package", "sessions", *medians, *totals), rows)
    for name, each in timings.items():
        for number, timing in enumerate(each):
            if timing.problem:
                print(f"{name}, session {number}: {timing.problem}")
    return int(any(timing.problem for timing in everything))


if __name__ == "__main__":
    sys.exit(main())
