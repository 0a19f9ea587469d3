"""The proof for a command, on trees that are only sets of actions."""

import asyncio

import pytest

from knockon.causation.command import find_guilty
from knockon.schemas.records import Action

NAMES = ("a1", "a2", "a3", "a4")


def guilty(passes, *, overlapped=(), entangled=(), budget_s=60):
    """The action that is named, and what each run was made without."""
    runs = []
    suspects = [
        Action(
            id=name,
            session="s1",
            tool="plan",
            started=0,
            before=1,
            ambiguous_with=("a9",) if name in overlapped else (),
        )
        for name in NAMES
    ]

    async def take_out(action):
        return () if action.id in entangled else (action.id,)

    async def passes_with(undo):
        runs.append(undo)
        return passes(set(NAMES) - set(undo))

    action = asyncio.run(find_guilty(suspects, take_out, passes_with, budget_s=budget_s))
    return action.id if action else None, runs


def test_an_action_that_prevents_a_goal_is_found_though_the_command_never_passed():
    assert guilty(lambda tree: tree == {"a2", "a3", "a4"})[0] == "a1"


def test_of_two_actions_that_break_it_together_the_later_is_named_after_two_runs_each_way():
    name, runs = guilty(lambda tree: not {"a1", "a3"} <= tree)

    assert (name, runs) == ("a3", [("a4",), ("a3",), (), ("a3",)])


@pytest.mark.parametrize("outcomes", [[True, True], [True, False, False]])
def test_nobody_is_named_for_a_failure_that_comes_and_goes(outcomes):
    left = iter(outcomes)

    assert guilty(lambda _: next(left, False))[0] is None


@pytest.mark.parametrize("why", [{"overlapped": ["a4"]}, {"entangled": ["a4"]}, {"budget_s": -1}])
def test_an_action_that_cannot_be_tried_alone_or_in_time_is_not_named(why):
    assert guilty(lambda tree: "a4" not in tree, **why)[0] is None
