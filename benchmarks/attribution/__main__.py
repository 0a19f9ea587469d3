"""How often Knockon names the right edit, beside last-edit, its own estimate and git bisect."""

import math
import sys
import time
import traceback
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from statistics import mean

from benchmarks.attribution.bisecting import Bisection, bisections
from benchmarks.attribution.cases import CASES, EDIT_CASES
from benchmarks.attribution.checkers import Checkers
from benchmarks.attribution.scoring import Score, estimate_is_right, hunk_mistakes, score, truths
from benchmarks.attribution.sessions import Session, generate
from benchmarks.support.checkouts import Checkout, Release, borrow
from benchmarks.support.command import make_parser, positive, prepared, print_table, progress
from benchmarks.support.driving import Record, play
from benchmarks.support.harmless import CODE_KINDS

_BASELINES = ("last-edit", "estimate", "bisect", "bisect in part")
_CYCLE = (*CASES, "plain", "many-hunks", "many-hunks")
_METHOD = """\
All default observers are on. Tests run at the end, and in the git cases at times before it.
Each session's suite is limited to the files of its target tests.
A session is right if each target has the right verdict and exactly the right actions, and none
of its findings is wrongly confirmed. Bisect is given both ends and skips broken states;
"in part" also accepts one culprit of two."""


@dataclass(frozen=True, slots=True)
class Ticket:
    number: int
    case: str
    release: Release
    variant: int

    def key(self, seed: int) -> str:
        return f"{seed}-{self.number}"

    def __str__(self) -> str:
        return f"session {self.number} ({self.case}, {self.release.name})"


@dataclass(slots=True)
class Result:
    ticket: Ticket
    session: Session | None = None
    record: Record | None = None
    score: Score | None = None
    bisections: list[Bisection] = field(default_factory=list)
    baselines: dict[str, bool] = field(default_factory=dict)
    hunk_mistakes: list[str] | None = None
    """`None` where no action is to be confirmed."""
    crash: str = ""

    @property
    def right(self) -> bool:
        return not self.crash and self.score is not None and self.score.right


def schedule(count: int, cases: Sequence[str], releases: Sequence[Release]) -> list[Ticket]:
    """Cases take turns, and each meets every package. Given none, a quarter are plain."""
    hard = [case for case in EDIT_CASES if case != "plain"]
    cycle = cases or [case for n in range(0, len(hard), 3) for case in ("plain", *hard[n : n + 3])]
    tickets = []
    for number in range(count):
        lap, place = divmod(number, len(cycle))
        release = releases[(lap + place + (0 if cases else place // 4)) % len(releases)]
        tickets.append(Ticket(number, cycle[place], release, lap))
    return tickets


def measure(ticket: Ticket, seed: int) -> Result:
    result, started = Result(ticket), time.monotonic()
    try:
        _fill(result, seed)
    except Exception:  # noqa: BLE001 - a session that crashes counts as wrong, and the rest go on
        result.crash = traceback.format_exc()
    progress(
        f"{ticket}: {'right' if result.right else 'WRONG'}, {time.monotonic() - started:.0f} s"
    )
    return result


def _fill(result: Result, seed: int) -> None:
    ticket, baselines = result.ticket, result.baselines
    with borrow(ticket.release) as checkout:
        session = result.session = generate(checkout, ticket.case, ticket.key(seed), ticket.variant)
        plot = session.plot
        if plot.expected == "confirmed":
            result.hunk_mistakes = ["it crashed"]
        try:
            record = result.record = play(checkout, session, all_observers=True)
            truth = truths(session, record.actions)
            without = partial(_final_without, checkout, session, record)
            checkers = Checkers(checkout, record.written, without, session.args)
            result.score = score(record, truth, plot.targets, checkers.is_right)
            if plot.expected == "confirmed":
                result.hunk_mistakes = _hunk_mistakes(checkout, session, record)
            baselines["estimate"] = all(
                estimate_is_right(record, t, truth[t]) for t in plot.targets
            )
        finally:  # A crash of Knockon must not count against the baselines.
            result.bisections = bisections(checkout, session)
            shared = {plot.partner} if plot.expected == "ambiguous" else set()
            wanted = [guilty.union(shared, session.batch) for guilty in plot.targets.values()]
            pairs = list(zip((each.named for each in result.bisections), wanted, strict=True))
            baselines["last-edit"] = all(each == _last(session) for each in wanted)
            baselines["bisect"] = all(named == want for named, want in pairs)
            baselines["bisect in part"] = all(n == w or (n and n < w) for n, w in pairs)


def _final_without(
    checkout: Checkout, session: Session, record: Record, actions: Collection[str]
) -> dict[str, bytes]:
    positions = [n for n, action in record.actions.items() if action in actions]
    return session.tree(checkout.pristine, len(session.edits), positions)


def _last(session: Session) -> set[int]:
    last = len(session.edits) - 1
    return set(session.batch) if last in session.batch else {last}


def _hunk_mistakes(checkout: Checkout, session: Session, record: Record) -> list[str]:
    mistakes = []
    for test, guilty in session.plot.targets.items():
        wanted = {record.actions[n]: session.faulty_hunk(checkout.pristine, n) for n in guilty}
        mistakes += hunk_mistakes(record.stories.get(test), wanted)
    return mistakes


def _row(name: str, results: Sequence[Result]) -> list[object]:
    right = sum(result.right for result in results)
    wrong_confirmed = sum(len(r.score.wrong_confirmed) for r in results if r.score)
    baselines = (sum(r.baselines.get(each, False) for r in results) for each in _BASELINES)
    exact = [not r.hunk_mistakes for r in results if r.hunk_mistakes is not None]
    hunks = f"{sum(exact)} of {len(exact)}" if exact else ""
    return [name, len(results), right, wrong_confirmed, hunks, *baselines]


def print_scores(results: Sequence[Result]) -> None:
    groups = {case: [r for r in results if r.ticket.case == case] for case in CASES}
    groups["total"] = list(results)
    for name in sorted({result.ticket.release.name for result in results}):
        groups[f"  {name}"] = [r for r in results if r.ticket.release.name == name]
    groups["  lazy baseline"] = [r for r in results if r.session and r.session.lazy]
    header = ("case", "sessions", "right", "wrong confirmed", "exact hunk", *_BASELINES)
    print_table(header, (_row(name, group) for name, group in groups.items() if group))
    print(f"Right: {mean(result.right for result in results):.1%} of sessions.")
    scored = [(r.session, r.score) for r in results if r.session and r.score]
    failing = sum(len(session.guilty) for session, _ in scored)
    missed = sum(len(each.mistakes) + len(each.other_mistakes) for _, each in scored)
    print(f"Of all {failing} failing tests, targets or not, {failing - missed} were judged right.")
    confirmed = sum((each.confirmed for _, each in scored), Counter[str]())
    by_observer = ", ".join(f"{name} {count}" for name, count in confirmed.most_common())
    print(f"Confirmed findings: {confirmed.total()} ({by_observer}).")


def print_effort(results: Sequence[Result]) -> None:
    plain = [r for r in results if r.ticket.case == "plain"]
    costs = [
        ([e["runs"] for e in story["experiments"] if e["runs"]], r.bisections[0].runs)
        for r in plain
        if r.record and r.bisections and (story := r.record.stories.get(r.record.first_failure()))
    ]
    if costs:
        print(
            f"Means for the first failing test, on {len(costs)} of {len(plain)} plain sessions: "
            f"{mean(len(runs) for runs, _ in costs):.2f} probes "
            f"({mean(sum(runs) for runs, _ in costs):.2f} test executions), "
            f"against {mean(bisect for _, bisect in costs):.2f} test runs for bisect."
        )


def print_calibration(results: Sequence[Result]) -> None:
    scored = [r.record.calibration for r in results if r.record and r.record.calibration["guesses"]]
    if not (guesses := sum(each["guesses"] for each in scored)):
        return
    brier = sum(each["brier"] * each["guesses"] for each in scored) / guesses
    print(f"Calibration of the estimate: {guesses} guesses, Brier score {brier:.3f}.")
    bands = [band for each in scored for band in each["bands"]]
    rows = []
    for fifth in range(5):
        if pooled := [band for band in bands if min(int(band["confidence"] * 5), 4) == fifth]:
            count = sum(band["guesses"] for band in pooled)
            claimed = sum(band["confidence"] * band["guesses"] for band in pooled) / count
            right = sum(band["right"] for band in pooled) / count
            rows.append((f"{fifth / 5:.1f} to {(fifth + 1) / 5:.1f}", count, claimed, right))
    print_table(("confidence", "guesses", "mean claimed", "share right"), rows)


def print_material(sessions: Sequence[Session]) -> None:
    edits = [(edit, session) for session in sessions for edit in session.harmless]
    if not edits:
        return
    lengths = [len(session.edits) for session in sessions]
    print(
        f"Sessions had {min(lengths)} to {max(lengths)} edits. Of {len(edits)} harmless ones, "
        f"{mean(edit.paths[0] in s.imported for edit, s in edits):.0%} lay in files that the "
        f"failing test imports, {mean(edit.kind in CODE_KINDS for edit, _ in edits):.0%} changed "
        f"code, and {mean(edit.reached for edit, _ in edits):.0%} changed a function that it runs."
    )
    kinds = Counter(edit.kind for edit, _ in edits)
    print("Kinds:", ", ".join(f"{kind} {count}" for kind, count in kinds.most_common()))
    for reason, count in Counter(each for s in sessions for each in s.redrawn).most_common():
        print(f"Drawn again before Knockon saw it, because {reason}: {count}")


def print_mistakes(result: Result) -> None:
    lines = [result.crash] if result.crash else []
    if each := result.score:
        for label, found in (
            ("target", each.mistakes),
            ("wrong confirmed", each.wrong_confirmed),
            ("other test", each.other_mistakes),
            ("hunk", result.hunk_mistakes or []),
        ):
            lines += [f"{label}, first of {len(found)}: {text}" for text in found[:1]]
    if lines:
        lazy = ", lazy baseline" if result.session and result.session.lazy else ""
        print(f"\n{'Right on its targets' if result.right else 'Wrong'}: {result.ticket}{lazy}")
        print(*(f"  {line}" for line in lines), sep="\n")


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--sessions", type=positive, default=120)
    parser.add_argument("--minutes", type=positive, help="begin no session after this long")
    parser.add_argument("--jobs", type=positive, default=1)
    parser.add_argument("--case", action="append", choices=CASES, default=[])
    parser.add_argument(
        "--only", type=int, action="append", metavar="N", help="rerun session N of the same flags"
    )
    options = parser.parse_args()
    if any(not 0 <= number < options.sessions for number in options.only or ()):
        parser.error(f"--only takes a number from 0 to {options.sessions - 1}")
    with prepared("Attribution", options) as releases:
        print(_METHOD)
        tickets = schedule(options.sessions, options.case or _CYCLE, releases)
        chosen = [tickets[number] for number in options.only] if options.only else tickets
        deadline = time.monotonic() + 60 * (options.minutes or math.inf)

        def in_time(ticket: Ticket) -> Result | None:
            return measure(ticket, options.seed) if time.monotonic() < deadline else None

        with ThreadPoolExecutor(options.jobs) as pool:
            results = [result for result in pool.map(in_time, chosen) if result]
    print_scores(results)
    print_effort(results)
    print_calibration(results)
    print_material([result.session for result in results if result.session])
    for result in results:
        print_mistakes(result)
    return int(any(result.crash for result in results))


if __name__ == "__main__":
    sys.exit(main())
