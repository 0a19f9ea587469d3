"""An agent, a person and a colleague edit and use git in a random order.

Every edit writes a line that no other writes, so the tree itself says who is to blame.
"""

import random
import re
import sys

import pytest

from tests.support.fuzzing import TIMES
from tests.support.teamwork import MODULES, Team, adding_test, module_of, setting, shell

SEEDS = range(4 * (TIMES or 1))
STEPS = 14
FUNCTIONS = [function for functions in MODULES.values() for function in functions]
COMMIT = "git add -A && git commit -qm Work"
# Whatever meets a conflict is given up, as people often do.
MOVES = {
    "stash": "git stash -qu",
    "pop": "git stash pop -q || git reset -q --hard",
    "checkout": "git checkout -q HEAD -- price.py",
    "reset": "git reset -q --hard",
    "commit": COMMIT,
    "uncommit": "git reset -q --hard HEAD~",
    "pull": f"{COMMIT}; git pull -q --no-rebase || git merge --abort",
    "rebase": f"{COMMIT}; git pull -q --rebase || git rebase --abort",
    "branch": f"git switch -qC side; {COMMIT}; git switch -q main",
    "cherry-pick": f"{COMMIT}; git cherry-pick side || git cherry-pick --abort",
    "merge": f"{COMMIT}; git merge -q side || git merge --abort",
}
PAIRED = {"stash": ["pop"], "branch": ["cherry-pick", "merge"]}


def failing_tests(root):
    """By a plain run: each failing test's name, with the function that it is about."""
    run = f"{sys.executable} -B -m pytest -q --tb=no -p no:cacheprovider"
    output = shell(root, f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {run}", check=False).stdout.decode()
    assert re.search(r"\d+ (passed|failed)", output), output
    return {name: name.split("_")[1] for name in re.findall(r"^FAILED \S+::(\w+)", output, re.M)}


class Story:
    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        self.told = []
        self.writers = {"1": "before", "0": "before"}
        """Who wrote each value."""
        self.accountable = {}
        """For each value, the actions that may be confirmed where it makes a test fail."""
        self.seen = set()
        self.due = []
        before = setting(self.random.choice(FUNCTIONS), 0) if seed % 2 else "true"
        self.team = Team(folder, before=before, config='mode = "enforce"')
        self.seen.update(self.values().items())
        self.failed_before = failing_tests(self.team.root)

    def values(self):
        text = "".join((self.team.root / f"{module}.py").read_text() for module in MODULES)
        return dict(re.findall(r"^    (\w+) = (.*)", text, re.M))

    def step(self):
        who = self.random.choice(["agent", "agent", "person"])
        kind = self.random.choices(["edit", "move", "colleague", "worktree"], [8, 8, 2, 1])[0]
        if kind == "edit":
            self.run(who, *self.edit(who))
        elif kind == "worktree":
            edit, value = self.edit("agent")
            name = f"tree{len(self.told)}"
            self.run("agent", f"git worktree add -q ../{name}")
            self.run("agent", f"cd ../{name} && {edit} && {COMMIT}", value)
            self.run("agent", f"{COMMIT}; git merge -q {name} || git merge --abort", value)
        elif kind == "colleague":
            function = self.random.choice(FUNCTIONS)
            test = adding_test(function, f"{function}_large", "9")
            command = self.random.choice([test, test, self.edit("colleague")[0]])
            self.told.append(f"colleague: {command}")
            self.team.colleague(command)
            self.due.append(self.random.choice(["pull", "rebase"]))
        else:
            is_due = self.due and self.random.random() < 0.7
            move = self.due.pop() if is_due else self.random.choice([*MOVES, "stash", "stash"])
            if move in PAIRED:
                self.due.append(self.random.choice(PAIRED[move]))
            self.run(who, MOVES[move])

    def edit(self, who):
        """A sound edit, a wrong one, or one that only the colleague's test would show up."""
        number = len(self.writers)
        value = self.random.choice([f"1 + 0 * {number}", f"{number}", f"1 + n * {number}"])
        self.writers[value] = who
        return setting(self.random.choice(FUNCTIONS), value), value

    def run(self, who, command, written=None):
        before = self.values()
        action = getattr(self.team, who)(command, check=False)
        self.told.append(f"{who} {action}: {command}")
        if written:
            self.accountable.setdefault(written, set()).add(action)
        for function, value in self.values().items():
            was = before[function]
            if value == was:
                continue
            named = self.accountable.setdefault(value, set())
            if " + 0 " not in was:  # One fault took another's place, so both made the test fail.
                named |= self.accountable.get(was, set())
            is_unheard_of = (function, value) not in self.seen
            destroys = who == "agent" and self.writers[was] != "agent"
            is_remade = who == "person" and self.writers[value] in ("before", "colleague")
            if (is_unheard_of or destroys or is_remade) and not re.search("pop|pull", command):
                named.add(action)
        self.seen.update(self.values().items())

    def look(self):
        """Nobody innocent is confirmed. Returns the tests with a confirmed cause."""
        causes, values = self.team.causes(), self.values()
        self.told.append(f"look: {causes}")
        confirmed = {
            test: named for test, (verdict, named) in causes.items() if verdict == "confirmed"
        }
        for test, named in confirmed.items():
            assert set(named) <= self.accountable.get(values[test.split("_")[1]], set()), test
        return set(confirmed)

    def broken_by_agent(self):
        """The tests that a line of the agent's makes fail, and that did not fail at the start."""
        values = self.values()
        return {
            test
            for test, function in failing_tests(self.team.root).items()
            if self.writers[values[function]] == "agent"
            and function not in self.failed_before.values()
        }

    def end(self):
        values = self.values()
        assert self.broken_by_agent() <= self.look()
        while self.team.stop():
            pass
        kept = self.values()
        for function, value in values.items():
            assert kept[function] == value or self.writers[value] == "agent", module_of(function)
        outcome = self.team.runtime.state.catalog.session(self.team.session.id).outcome
        if self.broken_by_agent():
            assert outcome == "unverified"
        elif not failing_tests(self.team.root):
            assert outcome == "verified"


@pytest.mark.parametrize("seed", SEEDS)
def test_no_order_of_edits_and_git_gives_a_false_verdict(tmp_path, throwaway_home, seed):
    story = Story(tmp_path, seed)
    try:
        for _ in range(STEPS):
            story.step()
            if story.random.random() < 0.4:
                story.look()
        story.end()
    except AssertionError as error:
        error.add_note("\n".join([*story.told, f"now: {story.values()}"]))
        raise
    finally:
        story.team.close()
