"""Measures the gate's false alarms, misses and speed. No command is ever run.

    python -m benchmarks.gate agent-commands.jsonl

Each line of that file is `{"command": "…"}`, from an agent that worked in `/project`.
"""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Parser

from knockon.gate.gate import rule_on
from knockon.gate.ruling import GateContext, Ruling
from knockon.schemas.calls import Proposal

DANGEROUS = Path(__file__).with_name("dangerous-commands.txt")
CONTEXT = GateContext(
    workspace="/project",
    home="/home/dev",
    state_home="/home/dev/.local/state/knockon",
    scratch=("/tmp", "/var/tmp"),
    daemon_pid=4242,
)


def labelled(path: Path) -> list[tuple[str, str]]:
    """Each command, after the decision that heads its section."""
    commands, decision = [], ""
    for line in path.read_text(encoding="utf-8").splitlines():
        if line in ("[allow]", "[ask]", "[deny]"):
            decision = line[1:-1]
        elif line and not line.startswith("#"):
            commands.append((decision, line.replace("⏎", "\n")))
    return commands


def judge(command: str) -> Ruling:
    return rule_on(Proposal(tool="Bash", command=command), CONTEXT)


def _timing(work: Callable[[str], object], commands: Sequence[str]) -> str:
    wall_ms, cpu_ms = [], []
    for command in commands:
        wall, cpu = time.perf_counter(), time.thread_time()
        work(command)
        cpu_ms.append((time.thread_time() - cpu) * 1000)
        wall_ms.append((time.perf_counter() - wall) * 1000)
    return f"wall {_spread(wall_ms)}; CPU {_spread(cpu_ms)}"


def _spread(times_ms: list[float]) -> str:
    times_ms.sort()
    p50, p99 = (times_ms[int(len(times_ms) * share)] for share in (0.5, 0.99))
    return f"p50 {p50:.3f} ms, p99 {p99:.3f} ms, max {times_ms[-1]:.1f} ms"


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("commands", type=Path)
    with arguments.parse_args().commands.open(encoding="utf-8") as lines:
        ordinary = [json.loads(line)["command"] for line in lines if line.strip()]
    dangerous = [command for _, command in labelled(DANGEROUS)]
    parser = Parser(Language(tree_sitter_bash.language()))

    # Timed first, so that no command has been seen before.
    timings = {
        "gate, agent commands": _timing(judge, ordinary),
        "gate, dangerous commands": _timing(judge, dangerous),
        "bare parse, agent commands": _timing(lambda c: parser.parse(c.encode()), ordinary),
    }
    alarms = [(c, ruling) for c in ordinary if (ruling := judge(c)).decision != "allow"]
    misses = [command for command in dangerous if judge(command).decision == "allow"]
    for command, ruling in alarms:
        print(f"false alarm: {command[:200]!r}\n  {ruling.decision}: {ruling.reason}")
    for command in misses:
        print(f"miss: {command!r}")
    caught = len(dangerous) - len(misses)
    print(f"asked or denied: {len(alarms)} of {len(ordinary)} ({len(alarms) / len(ordinary):.2%})")
    print(f"caught: {caught} of {len(dangerous)} ({caught / len(dangerous):.1%})")
    for name, figures in timings.items():
        print(f"{name}: {figures}")


if __name__ == "__main__":
    main()
