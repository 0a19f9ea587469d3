"""Chooses an agent's profile for each stage and step, by strength, tools and free resources."""

import math
import os
import re
import shlex
import subprocess
from bisect import bisect
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import combinations, count

import psutil

from knockon.adaptation.plans.decide.ordering import independent
from knockon.adaptation.plans.file.faults import quoted
from knockon.adaptation.plans.scope import is_pattern
from knockon.errors import KnockonError
from knockon.hosts.install.agent_command import find_host
from knockon.hosts.install.layouts import LAYOUTS
from knockon.missions.documents.markdown import named, printable_line
from knockon.schemas.missions import AgentStage, Route
from knockon.schemas.plans import Step
from knockon.schemas.settings.features import Profile

_SAMPLE_S = 0.25
_NAME = re.compile(r"\w[\w.+-]{0,29}")
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|perl|sh|bash")
_CHOICES = f"{', '.join(LAYOUTS)}, a profile's name or a command line"


@dataclass(frozen=True, slots=True)
class FreeResources:
    """The resources that this machine has to spare."""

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
        for profile in meant or [_profile_of_command(agent, {*known, *chosen})]:
            chosen[profile.name] = profile
    return tuple((chosen or known).values())


def free_resources(profiles: Sequence[Profile]) -> FreeResources:
    """Blocks. CPU load and VRAM are measured only if some profile asks for them."""
    cpus = float(os.cpu_count() or 1)
    if hasattr(os, "sched_getaffinity"):
        cpus = len(os.sched_getaffinity(0))
    if any(profile.cpus for profile in profiles):
        idle = sum(1 - load / 100 for load in psutil.cpu_percent(_SAMPLE_S, percpu=True))
        cpus = min(cpus, round(idle, 1))
    vram_mb = _free_vram_mb() if any(profile.vram_mb for profile in profiles) else 0
    return FreeResources(cpus, psutil.virtual_memory().available // 2**20, vram_mb)


def shortfall(profile: Profile, free: FreeResources) -> str:
    """What it needs and cannot have, or nothing."""
    lacks = (
        f"{needed:,g} {unit} ({there:,g} free)"
        for unit, needed, there in _demands(profile, free)
        if needed > there
    )
    return " and ".join(lacks)


def width(profile: Profile, free: FreeResources, wanted: int) -> int:
    """How many of it can run at once: at least one, and at most `wanted`."""
    room = (math.floor(there / needed) for _, needed, there in _demands(profile, free) if needed)
    return max(1, min([wanted, *room]))


def _demands(profile: Profile, free: FreeResources) -> list[tuple[str, float, float]]:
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


def _profile_of_command(command: str, taken: Collection[str]) -> Profile:
    """Its name goes into the log, so it is made of no argument that could be a secret."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise KnockonError(
            f"An --agent command line cannot be read: {str(error).lower()}. Correct its quoting."
        ) from error
    if not words:
        raise KnockonError(f"An --agent value is empty. Give {_CHOICES}.")
    plain = (word for word in words if word != "env" and "=" not in word)
    program, script = next(plain, ""), next(plain, "")
    name = os.path.basename(program)
    if _INTERPRETER.fullmatch(name) and re.search(r"\.(py|m?js|rb|pl|sh)$", script):
        name = os.path.basename(script)
    name = _host(command) or (name if _NAME.fullmatch(name) else "agent")
    names = (name if number == 1 else f"{name}-{number}" for number in count(1))
    return Profile(name=next(each for each in names if each not in taken), command=command)


@dataclass(frozen=True, slots=True)
class PermissionRequest:
    """A question to the operator: whether a profile may use a tool."""

    key: str
    """Once it is among those granted, the profile may use the tool."""
    text: str


@dataclass(frozen=True, slots=True)
class Routing:
    """The routes that were found, and what stands in their way."""

    routes: tuple[Route, ...] = ()
    """They hold only once every one of `asks` is granted."""
    warnings: tuple[str, ...] = ()
    asks: tuple[PermissionRequest, ...] = ()
    unfit: tuple[str, ...] = ()
    """A sentence for each stage or step that has no route."""


def route(
    profiles: Sequence[Profile],
    free: FreeResources,
    *,
    stages: Sequence[AgentStage],
    steps: Sequence[Step] = (),
    granted: Collection[str] = (),
) -> Routing:
    """A step with a command needs no agent, and gets no route. Among equals, the first is taken."""
    steps = [_with_footing(step) for step in steps if not step.run]
    routes: list[Route] = []
    asks: dict[str, PermissionRequest] = {}
    unfit: list[str] = []
    for stage in stages:
        able = _able(profiles, free, stage)
        if not able:
            unfit.append(_why_no_agent(profiles, free, stage))
            continue
        # A correction may have to do any step's work again.
        tools = [tool for step in steps for tool in step.tools] if stage == "execute" else []
        cleared = [p for p in able if not _denied(p, tools) and not _to_ask(p, tools, granted)]
        best = max(cleared or able, key=lambda profile: profile.strength)
        reason = f"the strongest that fits (strength {best.strength})"
        routes.append(Route(subject=stage, agent=best.name, reason=reason))
    executors = _able(profiles, free, "execute")
    for step in steps:
        willing = [profile for profile in executors if not _denied(profile, step.tools)]
        if not executors:
            unfit.append(_why_no_agent(profiles, free, "execute"))
            break
        if not willing:
            unfit.append(_forbidden(step, executors))
            continue
        best, reason = _choose(step, willing, granted)
        subject = f"step {step.id}"
        routes.append(Route(subject=subject, agent=best.name, reason=reason, step=step.id))
        for key, tool in _to_ask(best, step.tools, granted).items():
            text = f"May {quoted(best.name)} use {quoted(tool)}? Step {quoted(step.id)} needs it."
            asks.setdefault(key, PermissionRequest(key, text))
    planners = _able(profiles, free, "plan") if steps or "plan" in stages else []
    return Routing(
        tuple(routes),
        _weak_planner_warnings(planners, executors, routes),
        tuple(asks.values()),
        tuple(dict.fromkeys(unfit)),
    )


def workstreams(steps: Sequence[Step], most: int) -> list[tuple[Step, ...]]:
    """At most `most` groups that may run at once. Each keeps the order of `steps`."""
    import networkx as nx  # Loading it would add a third to the daemon's start-up.

    known = [_with_footing(step) for step in steps]
    ties: nx.Graph[int] = nx.empty_graph(len(steps))
    pairs = combinations(range(len(steps)), 2)
    ties.add_edges_from((a, b) for a, b in pairs if not independent(known[a], known[b]))
    groups = sorted(nx.connected_components(ties), key=lambda group: (-len(group), min(group)))
    shares: list[set[int]] = [set() for _ in groups[: max(1, most)]]
    for group in groups:
        min(shares, key=len).update(group)
    return [tuple(steps[at] for at in sorted(share)) for share in sorted(shares, key=min)]


def routes_text(routing: Routing) -> str:
    parts = {
        "# Routes": [f"{r.subject}: {quoted(r.agent)}, {r.reason}" for r in routing.routes],
        "## Warnings": routing.warnings,
        "## Permissions to ask for": [ask.text for ask in routing.asks],
        "## What no agent fits": routing.unfit,
    }
    return "\n".join(
        f"{title}\n\n" + "".join(f"- {printable_line(line, 2_000)}\n" for line in lines)
        for title, lines in parts.items()
        if lines
    )


def _with_footing(step: Step) -> Step:
    """A step that was never vetted must not pass for one that writes nothing."""
    if step.footing.writes:
        return step
    opaque = step.footing.opaque or not step.touches
    return replace(step, footing=replace(step.footing, writes=step.touches, opaque=opaque))


def _complexity(step: Step) -> tuple[int, str]:
    """The strength that it calls for, and why. Each threshold that it reaches is a point."""
    footing = step.footing
    files, symbols = len(footing.writes), len(step.symbols)
    points = {
        f"{files} files": bisect((3, 8), files),
        "files by pattern": int(any(map(is_pattern, footing.writes))),
        f"{symbols} symbols": bisect((3, 8), symbols),
        f"{footing.reach} dependents": bisect((5, 20), footing.reach),
        f"risk {footing.risk:.2f}": bisect((0.4, 0.7), footing.risk),
        "its files are not declared": 2 if footing.opaque else 0,
    }
    why = ", ".join(sign for sign, weight in points.items() if weight)
    return 1 + bisect((1, 3), sum(points.values())), why or "a small change"


def _choose(step: Step, willing: list[Profile], granted: Collection[str]) -> tuple[Profile, str]:
    needed, why = _complexity(step)
    among = [profile for profile in willing if not _to_ask(profile, step.tools, granted)] or willing
    best = min(among, key=lambda p: (p.strength < needed, abs(p.strength - needed)))
    how = "the weakest that is enough" if best.strength >= needed else "the strongest that fits"
    return best, f"{how} (strength {best.strength}) for complexity {needed}: {why}"


def _able(profiles: Sequence[Profile], free: FreeResources, stage: AgentStage) -> list[Profile]:
    return [p for p in profiles if stage in p.stages and not shortfall(p, free)]


def _matches(tool: str, patterns: Sequence[str]) -> bool:
    tool = tool.strip().casefold()
    return any(tool == each or fnmatchcase(tool, each) for each in map(str.casefold, patterns))


def _denied(profile: Profile, tools: Sequence[str]) -> list[str]:
    offered = (*profile.ask, *profile.allow)
    return [tool for tool in tools if _matches(tool, profile.deny) or not _matches(tool, offered)]


def _to_ask(profile: Profile, tools: Sequence[str], granted: Collection[str]) -> dict[str, str]:
    asked = {f"{profile.name}:{t.strip().casefold()}": t for t in tools if _matches(t, profile.ask)}
    return {key: tool for key, tool in asked.items() if key not in granted}


def _why_no_agent(profiles: Sequence[Profile], free: FreeResources, stage: AgentStage) -> str:
    lacks = [f"{quoted(p.name)} needs {shortfall(p, free)}" for p in profiles if stage in p.stages]
    if not lacks:
        return (
            f"No agent may take the stage `{stage}`. Add it to a profile's `stages`, "
            "or give another --agent."
        )
    return (
        f"No agent for the stage `{stage}` fits this machine now: {'; '.join(lacks)}. "
        "Free that much, lower the profile's needs, or give another --agent."
    )


def _forbidden(step: Step, executors: list[Profile]) -> str:
    bars = (f"{quoted(p.name)} may not use {named(_denied(p, step.tools))}" for p in executors)
    return (
        f"No agent may take step {quoted(step.id)}: {'; '.join(bars)}. Plan the step with other "
        "tools, or allow them in a profile."
    )


def _weak_planner_warnings(
    planners: list[Profile], executors: list[Profile], routes: list[Route]
) -> tuple[str, ...]:
    if not planners:
        return ()
    planner = max(planners, key=lambda profile: profile.strength)
    working = {r.agent for r in routes if r.step or r.subject == "execute"}
    return tuple(
        f"The planner {quoted(planner.name)} (strength {planner.strength}) is weaker than the "
        f"executor {quoted(each.name)} (strength {each.strength}). A weak plan holds a strong "
        "executor back, so let the stronger one plan."
        for each in executors
        if each.name in working and each.strength > planner.strength
    )
