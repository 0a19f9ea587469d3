"""Chooses an agent for each stage and step. Pure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import combinations

from knockon.adaptation.plans.decide.ordering import independent
from knockon.adaptation.plans.file.faults import quoted
from knockon.adaptation.plans.scope import is_pattern
from knockon.missions.agents.profiles import Free, free_resources, profiles_for, shortfall, width
from knockon.missions.documents.markdown import named, one_line
from knockon.schemas.missions import AgentStage, Route
from knockon.schemas.plans import Step
from knockon.schemas.settings.features_mission_settings import Profile

__all__ = [
    "Ask",
    "Free",
    "Routing",
    "free_resources",
    "lanes",
    "profiles_for",
    "route",
    "routes_text",
    "width",
]


@dataclass(frozen=True, slots=True)
class Ask:
    key: str
    """Once it is among those granted, the profile may use the tool."""
    text: str


@dataclass(frozen=True, slots=True)
class Routing:
    routes: tuple[Route, ...] = ()
    """They hold only once every one of `asks` is granted."""
    warnings: tuple[str, ...] = ()
    asks: tuple[Ask, ...] = ()
    unfit: tuple[str, ...] = ()
    """A sentence for each stage or step that has no route."""


def route(
    profiles: Sequence[Profile],
    free: Free,
    *,
    stages: Sequence[AgentStage],
    steps: Sequence[Step] = (),
    granted: Collection[str] = (),
) -> Routing:
    """A step with a command needs no agent, and gets no route. Among equals, the first is taken."""
    steps = [_footed(step) for step in steps if not step.run]
    routes: list[Route] = []
    asks: dict[str, Ask] = {}
    unfit: list[str] = []
    for stage in stages:
        able = _able(profiles, free, stage)
        if not able:
            unfit.append(_nobody(profiles, free, stage))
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
        if not willing:
            unfit.append(
                _forbidden(step, executors) if executors else _nobody(profiles, free, "execute")
            )
            continue
        best, reason = _choose(step, willing, granted)
        routes.append(Route(subject=f"step {step.id}", agent=best.name, reason=reason))
        for key, tool in _to_ask(best, step.tools, granted).items():
            text = f"May {quoted(best.name)} use {quoted(tool)}? Step {quoted(step.id)} needs it."
            asks.setdefault(key, Ask(key, text))
    planners = _able(profiles, free, "plan") if steps or "plan" in stages else []
    return Routing(
        tuple(routes),
        _outranked(planners, executors, routes),
        tuple(asks.values()),
        tuple(dict.fromkeys(unfit)),
    )


def lanes(steps: Sequence[Step], most: int) -> list[tuple[Step, ...]]:
    """At most `most` groups that may run at once. Each keeps the order of `steps`."""
    import networkx as nx  # Loading it would add a third to the daemon's start-up.

    footed = [_footed(step) for step in steps]
    bonds: nx.Graph[int] = nx.Graph()
    bonds.add_nodes_from(range(len(steps)))
    pairs = combinations(range(len(steps)), 2)
    bonds.add_edges_from((a, b) for a, b in pairs if not independent(footed[a], footed[b]))
    groups = sorted(nx.connected_components(bonds), key=lambda group: (-len(group), min(group)))
    filled: list[set[int]] = [set() for _ in groups[: max(1, most)]]
    for group in groups:
        min(filled, key=len).update(group)
    return [tuple(steps[at] for at in sorted(lane)) for lane in sorted(filled, key=min)]


def routes_text(routing: Routing) -> str:
    """As Markdown."""
    parts = {
        "# Routes": [f"{r.subject}: {quoted(r.agent)}, {r.reason}" for r in routing.routes],
        "## Warnings": routing.warnings,
        "## Permissions to ask for": [ask.text for ask in routing.asks],
        "## What no agent fits": routing.unfit,
    }
    return "\n".join(
        f"{title}\n\n" + "".join(f"- {one_line(line, 2_000)}\n" for line in lines)
        for title, lines in parts.items()
        if lines
    )


def _footed(step: Step) -> Step:
    """A step that was never vetted must not pass for one that writes nothing."""
    if step.footing.writes:
        return step
    opaque = step.footing.opaque or not step.touches
    return replace(step, footing=replace(step.footing, writes=step.touches, opaque=opaque))


def _complexity(step: Step) -> tuple[int, str]:
    """The strength that it calls for, and why."""
    footing = step.footing
    files, symbols = len(footing.writes), len(step.symbols)
    signs = {
        f"{files} files": (files >= 3) + (files >= 8),
        "files by pattern": any(map(is_pattern, footing.writes)),
        f"{symbols} symbols": (symbols >= 3) + (symbols >= 8),
        f"{footing.reach} dependents": (footing.reach >= 5) + (footing.reach >= 20),
        f"risk {footing.risk:.2f}": (footing.risk >= 0.4) + (footing.risk >= 0.7),
        "its files are not declared": 2 * footing.opaque,
    }
    points = sum(signs.values())
    why = ", ".join(sign for sign, weight in signs.items() if weight)
    return 1 + (points >= 1) + (points >= 3), why or "a small change"


def _choose(step: Step, willing: list[Profile], granted: Collection[str]) -> tuple[Profile, str]:
    needed, why = _complexity(step)
    among = [profile for profile in willing if not _to_ask(profile, step.tools, granted)] or willing
    best = min(among, key=lambda p: (p.strength < needed, abs(p.strength - needed)))
    how = "the weakest that is enough" if best.strength >= needed else "the strongest that fits"
    return best, f"{how} (strength {best.strength}) for complexity {needed}: {why}"


def _able(profiles: Sequence[Profile], free: Free, stage: AgentStage) -> list[Profile]:
    return [p for p in profiles if stage in p.stages and not shortfall(p, free)]


def _listed(tool: str, patterns: Sequence[str]) -> bool:
    tool = tool.strip().casefold()
    return any(tool == each or fnmatchcase(tool, each) for each in map(str.casefold, patterns))


def _denied(profile: Profile, tools: Sequence[str]) -> list[str]:
    offered = (*profile.ask, *profile.allow)
    return [tool for tool in tools if _listed(tool, profile.deny) or not _listed(tool, offered)]


def _to_ask(profile: Profile, tools: Sequence[str], granted: Collection[str]) -> dict[str, str]:
    asked = {f"{profile.name}:{t.strip().casefold()}": t for t in tools if _listed(t, profile.ask)}
    return {key: tool for key, tool in asked.items() if key not in granted}


def _nobody(profiles: Sequence[Profile], free: Free, stage: AgentStage) -> str:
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


def _outranked(
    planners: list[Profile], executors: list[Profile], routes: list[Route]
) -> tuple[str, ...]:
    if not planners:
        return ()
    planner = max(planners, key=lambda profile: profile.strength)
    working = {r.agent for r in routes if r.subject.startswith(("execute", "step "))}
    return tuple(
        f"The planner {quoted(planner.name)} (strength {planner.strength}) is weaker than the "
        f"executor {quoted(each.name)} (strength {each.strength}). A weak plan holds a strong "
        "executor back, so let the stronger one plan."
        for each in executors
        if each.name in working and each.strength > planner.strength
    )
