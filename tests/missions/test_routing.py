import random
from itertools import combinations

import pytest

from knockon.adaptation.plans.decide.ordering import independent
from knockon.errors import KnockonError
from knockon.missions.agents import profiles
from knockon.missions.agents.profiles import (
    FreeResources,
    PermissionRequest,
    profiles_for,
    route,
    workstreams,
)
from knockon.schemas.events import revive
from knockon.schemas.missions import AGENT_STAGES, Route
from knockon.schemas.plans import Step
from knockon.schemas.settings.features import Profile
from tests.support.documents import step

FREE = FreeResources(4, 8_000, 0)


def profile(name, strength=2, command="agent", **more):
    return Profile(name=name, command=command, strength=strength, **more)


TRIO = (profile("small", 1), profile("large", 3), profile("medium", 2))


def chosen(found):
    return {each.subject: each.agent for each in found.routes}


def test_an_agent_is_a_profile_then_a_host_then_a_command_line():
    fast, deep = profile("fast", 1, "claude --model a"), profile("deep", 3, "A=1 /opt/claude")
    known = (fast, deep, profile("aider", 2, "aider --model claude"))

    assert profiles_for([], known) == known
    assert profiles_for(["deep"], known) == (deep,)
    assert profiles_for(["claude", "fast"], known) == (fast, deep)
    assert profiles_for(["codex"], known) == (Profile(name="codex", command="codex"),)


def test_command_lines_get_unique_names_that_hold_no_secret():
    lines = [
        *("env KEY='a secret' ./bin/bot --token secret", "bot -v", "bot -v", "claude -p secret"),
        *("/usr/bin/python3 '/a b/agent.py' secret", "sh -c 'secret'", "env -S 'secret x'"),
    ]
    found = profiles_for(lines, [profile("bot")])

    assert [each.name for each in found] == ["bot-2", "bot-3", "claude", "agent.py", "sh", "agent"]
    assert found[0].command == lines[0]


@pytest.mark.parametrize(
    ("agents", "known", "error"),
    [
        ([], [], "A mission needs an agent. Give --agent with claude, codex, gemini, a profile's"),
        ([" "], [], "An --agent value is empty."),
        (["bot 'x"], [], "cannot be read: no closing quotation. Correct its quoting."),
        ([], [profile("a"), profile("a", 3)], "are called `a`. Rename one."),
    ],
)
def test_bad_agents_are_refused_with_the_remedy(agents, known, error):
    with pytest.raises(KnockonError, match=error):
        profiles_for(agents, known)


def test_stages_get_the_strongest_and_steps_the_weakest_that_is_enough():
    steps = [
        *(step("easy", "a.py"), step("wide", "a.py", "b.py", "c.py"), step("vague")),
        *(step("hard", "a.py", reach=30, risk=0.5), step("scripted", "a.py", run="true")),
    ]
    found = route(TRIO, FREE, stages=AGENT_STAGES, steps=steps)

    assert chosen(found) == dict.fromkeys(AGENT_STAGES, "large") | {
        "step easy": "small",
        "step wide": "medium",
        "step vague": "medium",
        "step hard": "large",
    }
    assert (found.warnings, found.asks, found.unfit) == ((), (), ())
    assert (
        "- step hard: `large`, the weakest that is enough (strength 3) for complexity 3: "
        "30 dependents, risk 0.50\n"
    ) in profiles.routes_text(found)
    assert chosen(route(TRIO[::2], FREE, stages=[], steps=steps))["step hard"] == "medium"


def test_a_profile_that_does_not_fit_the_machine_is_passed_over():
    local = profile("local", 3, vram_mb=16_000, cpus=8)

    assert chosen(route([local, TRIO[0]], FREE, stages=["plan"])) == {"plan": "small"}
    assert route([local], FREE, stages=["plan"]).unfit == (
        "No agent for the stage `plan` fits this machine now: `local` needs 8 CPUs (4 free) and "
        "16,000 MB of VRAM (0 free). Free that much, lower the profile's needs, or give another "
        "--agent.",
    )


def test_a_planner_weaker_than_an_executor_is_warned_of():
    team = [TRIO[0], profile("large", 3, stages=("execute",))]

    (warning,) = route(team, FREE, stages=["plan", "execute"]).warnings
    assert "planner `small` (strength 1) is weaker than the executor `large`" in warning
    assert route(team, FREE, stages=["execute"]).warnings == ()
    assert route(team[1:], FREE, stages=["plan"]).unfit[0].startswith("No agent may take the stage")


def test_a_tool_is_denied_before_it_is_asked_for_before_it_is_allowed():
    wary = profile("wary", 1, allow=("edit", "web*"), ask=("Web*",), deny=("webpost",))

    def using(tool, team=(wary,), granted=()):
        steps = [step("a", "a.py", tools=("Edit", tool))]
        return route(team, FREE, stages=[], steps=steps, granted=granted)

    asked = PermissionRequest("wary:webfetch", "May `wary` use `WebFetch`? Step `a` needs it.")
    assert using("WebFetch").asks == (asked,)
    granted = using("WebFetch", granted=[asked.key])
    assert (granted.asks, chosen(granted)) == ((), {"step a": "wary"})
    assert chosen(using("WebFetch", team=(wary, TRIO[1]))) == {"step a": "large"}
    assert using("WebPost", granted=["wary:webpost"]).unfit == (
        "No agent may take step `a`: `wary` may not use `WebPost`. Plan the step with other "
        "tools, or allow them in a profile.",
    )
    assert using("docker").routes == ()


def test_corrections_go_to_an_agent_that_may_use_the_steps_tools():
    team = [profile("large", 3, deny=("docker",)), TRIO[0]]
    found = route(team, FREE, stages=["execute"], steps=[step("a", "a.py", tools=("docker",))])
    assert chosen(found)["execute"] == "small"


def test_only_as_many_run_at_once_as_there_is_room_for():
    widths = [profiles.width(profile("a", memory_mb=mb), FREE, 3) for mb in (0, 3_000, 9_000)]
    assert widths == [3, 2, 1]


def test_the_gpu_is_asked_only_for_a_profile_that_needs_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    hungry = [profile("a", vram_mb=1, cpus=1)]
    assert profiles.free_resources(hungry).vram_mb == 0
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 900; echo '[N/A]'; echo 7000\n")
    (tmp_path / "nvidia-smi").chmod(0o755)

    assert profiles.free_resources(hungry).vram_mb == 7_000
    plain = profiles.free_resources(TRIO)
    assert (plain.vram_mb, plain.cpus >= 1, plain.memory_mb > 0) == (0, True, True)


def test_independent_steps_are_spread_over_the_workstreams():
    a, b, c, d = step("a", "a.py"), step("b", "b.py"), step("c", "c.py"), step("d", "a.py")

    assert workstreams([a, b, c, d], 2) == [(a, d), (b, c)]
    assert workstreams([a, b, c, d], 9) == [(a, d), (b,), (c,)]
    assert workstreams([], 2) == []
    assert len(workstreams([Step(id=name, intent="", touches=("a.py",)) for name in "ab"], 2)) == 1


def test_workstreams_never_part_or_reorder_steps_that_depend_on_each_other():
    chance = random.Random(7)
    for _ in range(200):
        steps = []
        for n in range(chance.randrange(1, 9)):
            after = tuple(each.id for each in steps if chance.random() < 0.1)
            files = [f"{chance.randrange(12)}.py"] * (chance.random() > 0.05)
            steps.append(step(str(n), *files, after=after))
        most = chance.randrange(1, 5)
        found = workstreams(steps, most)

        assert len(found) <= most
        assert sorted((s for share in found for s in share), key=steps.index) == steps
        assert all(list(share) == sorted(share, key=steps.index) for share in found)
        assert all(independent(a, b) for x, y in combinations(found, 2) for a in x for b in y)


def test_a_route_that_was_stored_without_its_step_gets_it_when_it_loads():
    stored = [{"subject": each, "agent": "a", "reason": ""} for each in ("step one two", "plan")]

    assert [revive(Route, each).step for each in stored] == ["one two", ""]
