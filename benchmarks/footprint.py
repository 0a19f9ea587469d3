"""The daemon's memory on Django's source with the default observers, and its CPU when idle."""

import argparse
import random
import re
import tempfile
import time
from pathlib import Path

import psutil

import knockon
from benchmarks.recording import DJANGO, django, edit
from benchmarks.support.command import positive, progress, throwaway_state
from knockon.client.connection import Connection
from knockon.client.state_folder import last_daemon

SETTLING_S = 15


def memory(pid: int) -> str:
    status = Path(f"/proc/{pid}/status").read_text()
    peak, now = (int(kb) * 1024 / 1e6 for kb in re.findall(r"Vm(?:HWM|RSS):\s+(\d+)", status))
    return f"{now:.0f} MB, and {peak:.0f} MB at its peak"


def cpu_s(process: psutil.Process) -> float:
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--edits", type=positive, default=20)
    parser.add_argument("--idle", type=positive, default=60, help="seconds")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with throwaway_state(f"Footprint, on {DJANGO.pin}"), tempfile.TemporaryDirectory() as scratch:
        tree = django(Path(scratch, "django"), 1)
        connection = Connection(tree.root)
        with tree.watched(), knockon.connect(tree.root) as sidecar:
            daemon = psutil.Process(last_daemon(connection.state)["pid"])
            connection.post("/v1/wait")
            progress(f"After the first checks: {memory(daemon.pid)}")
            for number in range(options.edits):
                file = rng.choice(tree.sources)
                with sidecar.action("edit", paths=[file]):
                    edit(file, number)
            connection.post("/v1/wait")
            time.sleep(SETTLING_S)
            before_s = cpu_s(daemon)
            time.sleep(options.idle)
            share = (cpu_s(daemon) - before_s) / options.idle
            print(f"After {options.edits} edits the daemon has {memory(daemon.pid)}.")
            print(f"Idle for {options.idle} s, it and its children used {share:.2%} of a core.")
            for child in daemon.children(recursive=True):
                print(f"Beside it, {' '.join(child.cmdline()[1:])[:80]}: {memory(child.pid)}")


if __name__ == "__main__":
    main()
