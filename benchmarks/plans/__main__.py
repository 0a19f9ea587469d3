"""Seeded plans with hidden faults on real packages, run adaptively and as a fixed list."""

import argparse
import itertools
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

from benchmarks.plans.cases import KINDS, ORDERING, generate
from benchmarks.plans.runs import Run, adaptive, bare_s, fixed
from benchmarks.support.checkouts import Release, borrow
from benchmarks.support.command import make_parser, positive, prepared, print_table, progress

ACCEPTED_SHARE = 0.9
TIME_RATIO = 1.1
_TROUBLES = (*ORDERING, "harmful", "obsolete", "mixed")
_ROUND = (*_TROUBLES, "needed", "missing", *_TROUBLES, "harmful", "obsolete")
_METHOD = """\
Each plan's suite is one of the package's test files. Both sides have a fresh daemon with the
default observers, are timed from the end of its baseline, make the same checks, and take turns to
go first. Clean plans run one at a time. Cells give adaptive / fixed; times are adaptive over fixed.
"Over bare" is for information: a shell loop with no check but acceptance at the end."""


@dataclass(frozen=True, slots=True)
class Ticket:
    number: int
    kind: str
    release: Release
    variant: int
    """How many plans of its kind come before it."""
    seed: int

    def __str__(self) -> str:
        return f"Plan {self.number} ({self.kind}, {self.release.name})"


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    ticket: Ticket
    savable: bool = True
    adaptive: Run = field(default_factory=Run)
    fixed: Run = field(default_factory=Run)
    bare_s: float = 0
    written: str = ""
    crash: str = ""


def schedule(
    count: int, kinds: Sequence[str], releases: Sequence[Release], seed: int
) -> Iterator[Ticket]:
    """Unless `kinds` are given, every fourth plan is clean."""
    turns, seen = itertools.cycle(kinds or _ROUND), Counter[str]()
    for number in range(count):
        kind = "clean" if not kinds and number % 4 == 0 else next(turns)
        release = releases[(seed + KINDS.index(kind) + seen[kind]) % len(releases)]
        yield Ticket(number, kind, release, seen[kind], seed)
        seen[kind] += 1


def measure(ticket: Ticket) -> Trial:
    savable = True
    try:
        with borrow(ticket.release) as checkout:
            key = f"{ticket.seed}-{ticket.variant}"
            case = generate(checkout, ticket.kind, key, ticket.variant)
            savable = case.savable
            # The kinds' own counts would put one side first wherever a kind has a single plan.
            is_swapped = (ticket.variant + KINDS.index(ticket.kind)) % 2
            sides = (fixed, adaptive) if is_swapped else (adaptive, fixed)
            runs = {side: side(checkout, case) for side in sides}
            bare = bare_s(checkout, case)
    except Exception:  # noqa: BLE001 - it counts against Knockon, and the rest go on
        progress(f"{ticket} crashed")
        return Trial(ticket=ticket, savable=savable, crash=traceback.format_exc())
    ours, theirs = runs[adaptive], runs[fixed]
    progress(
        f"{ticket}: {ours.state}, {'accepted' if ours.accepted else 'not accepted'}, "
        f"{ours.wall_s:.1f} s, fixed {theirs.wall_s:.1f} s"
    )
    notes = {step.id: case.early.get(step.id, step.role) for step in case.steps}
    written = ", ".join(
        name if note == "good" else f"{name} [{note}]" for name, note in notes.items()
    )
    return Trial(
        ticket=ticket,
        savable=savable,
        adaptive=ours,
        fixed=theirs,
        bare_s=bare,
        written=f"{written}; {case.suite}",
    )


def _ratio(ours: float, theirs: float) -> float:
    return ours / theirs if theirs else float("nan")


def _time_ratio(trials: Sequence[Trial]) -> float:
    return _ratio(sum(t.adaptive.wall_s for t in trials), sum(t.fixed.wall_s for t in trials))


def _row(name: str, trials: Sequence[Trial]) -> tuple[object, ...]:
    ours, theirs = [t.adaptive for t in trials], [t.fixed for t in trials]
    counts = (
        lambda run: run.accepted,
        lambda run: run.regressed,
        lambda run: len(run.lost),
        lambda run: run.is_false_success,
    )
    return (
        name,
        len(trials),
        sum(t.savable for t in trials),
        *(f"{sum(map(count, ours))} / {sum(map(count, theirs))}" for count in counts),
        f"{sum(run.wall_s for run in ours):.0f} / {sum(run.wall_s for run in theirs):.0f}",
        _time_ratio(trials),
        _ratio(sum(run.cpu_s for run in ours), sum(run.cpu_s for run in theirs)),
        _ratio(sum(run.wall_s for run in ours), sum(t.bare_s for t in trials)),
    )


def targets(trials: Sequence[Trial]) -> Iterator[tuple[bool, str]]:
    """Whether each target that these plans can speak to is met, and the figure."""
    if savable := [t for t in trials if t.savable]:
        saved = sum(t.adaptive.accepted for t in savable)
        text = f"{saved} of {len(savable)} savable plans accepted (at least {ACCEPTED_SHARE:.0%})"
        yield saved / len(savable) >= ACCEPTED_SHARE, text
    false = sum(t.adaptive.is_false_success for t in trials)
    yield not false, f"{false} false successes (none)"
    if clean := [t for t in trials if t.ticket.kind == "clean"]:
        ratio = _time_ratio(clean)
        # A plan that gives up early would otherwise pass for a quick one.
        is_met = ratio <= TIME_RATIO and all(t.adaptive.accepted for t in clean)
        yield (
            is_met,
            f"clean plans take {ratio:.2f} of the time (at most {TIME_RATIO}, all accepted)",
        )
    differences = sum(len(t.adaptive.differences) for t in trials)
    decisions = sum(t.adaptive.decisions for t in trials)
    yield not differences, f"{differences} differences in {decisions} replayed decisions (none)"
    crashes = sum(bool(t.crash) for t in trials)
    yield not crashes, f"{crashes} plans crashed (none)"


def _tell(trial: Trial, *, always: bool) -> None:
    run = trial.adaptive
    is_amiss = run.claimed != trial.savable or run.is_false_success or run.regressed
    if trial.crash:
        print(f"{trial.ticket} crashed:\n{trial.crash}")
    elif always or is_amiss or run.lost or run.differences:
        print(f"{trial.ticket}: {run.state}, claimed {run.claimed}, sound {run.sound}, ", end="")
        print(f"tests failing {run.regressed}, lost {', '.join(run.lost) or 'nothing'}")
        for line in (f"written: {trial.written}", *run.story, *run.differences):
            print(f"    {line}")


def _kinds(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(KINDS):
        raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(KINDS)}")
    return text.split(",")


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--plans", type=positive, default=48)
    parser.add_argument("--kinds", type=_kinds, default=[], help=f"some of {','.join(KINDS)}")
    parser.add_argument("--jobs", type=positive, default=1, help="for plans that are not clean")
    parser.add_argument("--show", action="store_true", help="tell what happened in every plan")
    options = parser.parse_args()
    with prepared("Plans", options) as releases:
        print(_METHOD, flush=True)
        tickets = list(schedule(options.plans, options.kinds, releases, options.seed))
        trials = [measure(ticket) for ticket in tickets if ticket.kind == "clean"]
        with ProcessPoolExecutor(options.jobs) as pool:
            trials += pool.map(measure, (each for each in tickets if each.kind != "clean"))
    groups = {kind: [t for t in trials if t.ticket.kind == kind] for kind in KINDS}
    counts = ("accepted", "regressions left", "good steps lost", "false successes")
    header = ("kind", "plans", "savable", *counts, "seconds", "time", "CPU", "over bare")
    print_table(header, (_row(k, each) for k, each in (groups | {"all": trials}).items() if each))
    for trial in trials:
        _tell(trial, always=options.show)
    verdicts = list(targets(trials))
    for is_met, text in verdicts:
        print("Met:" if is_met else "MISSED:", text)
    return int(not all(is_met for is_met, _ in verdicts))


if __name__ == "__main__":
    sys.exit(main())
