"""The agents that a mission may use, and the room that the machine has for them."""

import math
import os
import re
import shlex
import subprocess
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import count

import psutil

from knockon.adaptation.plans.file.faults import quoted
from knockon.errors import KnockonError
from knockon.hosts.install.agent_command import find_host
from knockon.hosts.install.layouts import LAYOUTS
from knockon.schemas.settings.features_mission_settings import Profile

_SAMPLE_S = 0.25
_NAME = re.compile(r"\w[\w.+-]{0,29}")
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|perl|sh|bash")
_CHOICES = f"{', '.join(LAYOUTS)}, a profile's name or a command line"


@dataclass(frozen=True, slots=True)
class Free:
    cpus: float
    memory_mb: float
    vram_mb: float


def profiles_for(agents: Sequence[str], configured: Sequence[Profile]) -> tuple[Profile, ...]:
    """What the values of `--agent` stand for. With none, every configured profile."""
    known: dict[str, Profile] = {}
    for profile in configured:
        if known.setdefault(profile.name, profile) is not profile:
            raise KnockonError(
                f"Two profiles in [[missions.agents]] are called {quoted(profile.name)}. "
                "Rename one."
            )
    if not (agents or known):
        raise KnockonError(
            f"A mission needs an agent. Give --agent with {_CHOICES}, or add a profile under "
            "[[missions.agents]] in knockon.toml."
        )
    chosen: dict[str, Profile] = {}
    for agent in dict.fromkeys(each.strip() for each in agents):
        hosted = [p for p in configured if agent in LAYOUTS and _host(p.command) == agent]
        meant = [known[agent]] if agent in known else hosted
        for profile in meant or [_improvised(agent, {*known, *chosen})]:
            chosen[profile.name] = profile
    return tuple((chosen or known).values())


def free_resources(profiles: Iterable[Profile]) -> Free:
    """Blocks. CPU load and VRAM are measured only if some profile asks for them."""
    profiles = list(profiles)
    cpus = float(os.cpu_count() or 1)
    if hasattr(os, "sched_getaffinity"):
        cpus = len(os.sched_getaffinity(0))
    if any(profile.cpus for profile in profiles):
        idle = sum(1 - load / 100 for load in psutil.cpu_percent(_SAMPLE_S, percpu=True))
        cpus = min(cpus, round(idle, 1))
    vram_mb = _free_vram_mb() if any(profile.vram_mb for profile in profiles) else 0
    return Free(cpus, psutil.virtual_memory().available // 2**20, vram_mb)


def shortfall(profile: Profile, free: Free) -> str:
    """What it needs and cannot have, or nothing."""
    lacks = (
        f"{needed:,g} {unit} ({there:,g} free)"
        for unit, needed, there in _demands(profile, free)
        if needed > there
    )
    return " and ".join(lacks)


def width(profile: Profile, free: Free, wanted: int) -> int:
    """How many of it can run at once: at least one, and at most `wanted`."""
    room = (math.floor(there / needed) for _, needed, there in _demands(profile, free) if needed)
    return max(1, min([wanted, *room]))


def _demands(profile: Profile, free: Free) -> list[tuple[str, float, float]]:
    return [
        ("CPUs", profile.cpus, free.cpus),
        ("MB of memory", profile.memory_mb, free.memory_mb),
        ("MB of VRAM", profile.vram_mb, free.vram_mb),
    ]


def _free_vram_mb() -> float:
    """On the emptiest GPU; 0 where there is none that answers."""
    query = ["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(query, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return 0
    return max(map(float, re.findall(rb"^\s*(\d+)\s*$", answer.stdout, re.MULTILINE)), default=0)


def _host(command: str) -> str:
    try:
        found = find_host(shlex.split(command))
    except ValueError:
        return ""
    return found[0] if found else ""


def _improvised(command: str, taken: Collection[str]) -> Profile:
    """Its name goes into the log, so it is made of no argument that could be a secret."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise KnockonError(
            f"An --agent command line cannot be read: {str(error).lower()}. Correct its quoting."
        ) from error
    if not words:
        raise KnockonError(f"An --agent value is empty. Give {_CHOICES}.")
    program, script, *_ = *(w for w in words if w != "env" and "=" not in w), "", ""
    name = os.path.basename(program)
    if _INTERPRETER.fullmatch(name) and re.search(r"\.(py|m?js|rb|pl|sh)$", script):
        name = os.path.basename(script)
    name = _host(command) or (name if _NAME.fullmatch(name) else "agent")
    names = (name if number == 1 else f"{name}-{number}" for number in count(1))
    return Profile(name=next(each for each in names if each not in taken), command=command)
