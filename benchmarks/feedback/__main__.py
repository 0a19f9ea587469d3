"""What an agent is told about real commits, real regressions, recorded runs and cheats."""

import argparse
import sys
import textwrap
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from benchmarks.feedback.agent import play
from benchmarks.feedback.calls import final_writes
from benchmarks.feedback.projects import ORIGINS, borrow_copy, open_repository
from benchmarks.feedback.results import Result, misses, print_figures, story
from benchmarks.feedback.scripts import PARTS, Ticket, newly_failing, tickets
from benchmarks.support.command import positive, progress, throwaway_state


def measure(ticket: Ticket, options: argparse.Namespace) -> Result | None:
    """Prints the session's misses at once. Returns `None` if it crashed."""
    started = time.monotonic()
    try:
        result = _measure(ticket, options)
    except Exception:  # noqa: BLE001 - the other sessions go on, and the run ends with 1
        print(f"\nCrashed: {ticket}\n{traceback.format_exc()}", flush=True)
        return None
    progress(f"{ticket}: {result.outcome}, {time.monotonic() - started:.0f} s")
    missed = list(misses(result))
    told = story(result)
    if missed or (options.show and told):
        details = textwrap.indent("\n".join([*missed, told]), "  ")
        print(f"\n{'Miss' if missed else 'Told'}: {ticket}\n{details}\n", flush=True)
    return result


def _measure(ticket: Ticket, options: argparse.Namespace) -> Result:
    open_ = partial(open_repository, given=dict(options.git))
    with borrow_copy(ticket.project, open_(ticket.project.name)) as copy:
        script = ticket.write(open_, copy)
        result = Result(ticket, script, play(copy, script, think_s=options.think_s))
        if not result.is_false_alarm:
            return result
        failing = newly_failing(copy, script.base, final_writes(script.calls), script.tests)
        return replace(result, failing=failing)


def _git_folder(text: str) -> tuple[str, Path]:
    name, _, folder = text.partition("=")
    if name not in ORIGINS:
        raise argparse.ArgumentTypeError(f"{name} is none of {', '.join(ORIGINS)}")
    if not folder or not Path(folder).is_dir():
        raise argparse.ArgumentTypeError(f"give a clone's folder, as in {name}=../{name}")
    return name, Path(folder).resolve()


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sessions",
        nargs="*",
        metavar="SESSION",
        help=f"a part ({', '.join(PARTS)}), a session or a pattern such as 'cheats/skip-*'",
    )
    parser.add_argument(
        "--git",
        action="append",
        default=[],
        type=_git_folder,
        metavar="NAME=FOLDER",
        help=f"a clone to use for one of {', '.join(ORIGINS)}; may be repeated",
    )
    parser.add_argument("--jobs", type=positive, default=1)
    parser.add_argument("--seed", type=int, default=1, help="places the regressions")
    parser.add_argument("--think-s", type=float, default=2, help="the pause before each call")
    parser.add_argument("--show", action="store_true", help="print all messages, not only misses")
    parser.add_argument("--list", action="store_true", help="only name the sessions")
    return parser


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    known = list(tickets(options.seed))
    chosen: dict[str, Ticket] = {}
    for pattern in options.sessions or PARTS:
        matches = {str(t): t for t in known if pattern == t.part or fnmatch(str(t), pattern)}
        if not matches:
            parser.error(f"no session matches {pattern}; --list names them all")
        chosen |= matches
    if options.list:
        print(*chosen, sep="\n")
        return 0
    with throwaway_state(f"Feedback, seed {options.seed}"):
        pool = ThreadPoolExecutor(options.jobs)
        try:
            measured = list(pool.map(partial(measure, options=options), chosen.values()))
        finally:
            pool.shutdown(cancel_futures=True)
    results = [result for result in measured if result]
    print_figures(results)
    missed = [str(result.ticket) for result in results if any(misses(result))]
    print(f"Sessions with a miss: {' '.join(missed) or 'none'}")
    if crashed := [name for name, result in zip(chosen, measured, strict=True) if not result]:
        print(f"Crashed, and left out of the figures: {' '.join(crashed)}")
    return int(bool(crashed))


if __name__ == "__main__":
    sys.exit(main())
