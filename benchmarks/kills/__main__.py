"""Seeded `kill -9`s in the middle of each kind of work that writes."""

import argparse
import itertools
import os
import random
import resource
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.kills import phases, store_phases
from benchmarks.kills.rig import Rig, StuckError
from benchmarks.kills.rounds import CHECKS, Kill
from benchmarks.support.command import positive, print_table, progress, throwaway_state
from knockon.errors import KnockonError
from knockon.files import remove_tree

_KILLS_A_WORKSPACE = 25


@dataclass(frozen=True)
class Phase:
    make: Callable[[], Callable[[Rig, Kill], None]]
    moments: tuple[str, ...]
    opening: tuple[str, ...] = ()
    """A moment that each workspace has only once, at its start."""


_WRITE = ("a file", "journal", "last file")
PHASES = {
    "snapshot": Phase(lambda: phases.snapshot, ("action", "outside edit", "action"), ("first",)),
    "undo": Phase(lambda: phases.undo, (*_WRITE, "a file")),
    "prompt": Phase(lambda: phases.prompt, (*_WRITE, "a file")),
    "gc": Phase(lambda: store_phases.gc, ("a blob", "announcement", "a blob")),
    "quota": Phase(lambda: store_phases.quota, ("a blob", "git's names", "a blob")),
    "migration": Phase(lambda: store_phases.migration, ("copying", "rename", "copying")),
    "replay": Phase(lambda: phases.replay, ("probe", "any time")),
    "plan": Phase(lambda: phases.plan, ("command", *_WRITE, "any time", "acceptance", "a file")),
    "mission": Phase(phases.Mission, (*_WRITE, "its command", "a file"), ("sandbox",)),
}


def run_series(name: str, count: int, seed: str) -> list[Kill]:
    """Kills in one workspace, where each restart is the next victim.

    A fault could spoil those that follow, so the rest are then made in a new workspace.
    """
    phase, rng, kills = PHASES[name], random.Random(f"{name} {seed}"), list[Kill]()
    moments, alone = itertools.cycle(phase.moments), rng.random() < 0.5
    while len(kills) < count:
        rig = Rig(Path(tempfile.mkdtemp(prefix="kills-")), rng)
        try:
            strike = phase.make()
            for moment in itertools.chain(phase.opening, moments):
                # Not in turn, which would tie it to the moment.
                alone = not alone if len(kills) % 2 else rng.random() < 0.5
                kills.append(kill := Kill(phase=name, moment=moment, restarted_only=alone))
                try:
                    strike(rig, kill)
                except (StuckError, KnockonError) as error:
                    kill.faults.append(("resumption", str(error)))
                for check, fault in kill.faults:
                    progress(
                        f"{name} ({moment}), kill {len(kills)} of series {seed}, {check}: {fault}"
                    )
                if kill.faults or len(kills) == count:
                    break
        finally:
            rig.close()
            remove_tree(rig.folder)
            remove_tree(rig.state)
    return kills


def _series(names: Sequence[str], total: int, seed: int) -> list[tuple[str, int, str]]:
    shares = {name: len(range(place, total, len(names))) for place, name in enumerate(names)}
    return [
        (name, min(_KILLS_A_WORKSPACE, shares[name] - done), f"{seed}.{done}")
        for done in range(0, total, _KILLS_A_WORKSPACE)
        for name in names
        if done < shares[name]
    ]


def _row(label: str, kills: Sequence[Kill]) -> list[object]:
    facts = ("landed", "was_torn", "restarted_only", "killed_again")
    counts = [sum(getattr(kill, fact) for kill in kills) for fact in facts]
    failed = [sum(check in dict(kill.faults) for kill in kills) for check in CHECKS]
    return [label, len(kills), *counts, *failed]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=positive, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=positive, default=os.cpu_count() or 1)
    parser.add_argument("--phase", nargs="+", action="extend", choices=PHASES, help="default: all")
    options = parser.parse_args()
    series = _series(list(dict.fromkeys(options.phase or PHASES)), options.kills, options.seed)
    kills: list[Kill] = []
    with throwaway_state(f"Kills, seed {options.seed}"):
        sys.stdout.flush()
        with ProcessPoolExecutor(options.jobs) as pool:
            for done in pool.map(run_series, *zip(*series, strict=True)):
                kills += done
                progress(f"{len(kills)} of {options.kills}")
    groups: dict[str, list[Kill]] = {}
    for kill in kills:
        groups.setdefault(kill.phase, []).append(kill)
    rows = []
    for name, group in groups.items():
        rows.append(_row(name, group))
        for moment in dict.fromkeys(kill.moment for kill in group):
            rows.append(_row(f"  {moment}", [kill for kill in group if kill.moment == moment]))
    header = ["Phase", "Kills", "Mid-phase", "Half-written", "Warden too", "Recovery too", *CHECKS]
    print_table(header, [*rows, _row("All", kills)])
    print(f"The last {len(CHECKS)} columns count the kills after which that check failed.")
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"CPU a kill, orphans aside: {(used.ru_utime + used.ru_stime) / len(kills):.1f} s")
    return int(any(kill.faults for kill in kills))


if __name__ == "__main__":
    sys.exit(main())
