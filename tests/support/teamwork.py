"""A small repository with an upstream, in which an agent, a person and a colleague all work."""

import os
import subprocess
import sys

from knockon.runtime.recording.actions import Call, Outcome
from tests.support.trees import write
from tests.support.watching import Watched

MODULES = {"price": ("net", "tax", "fee"), "label": ("name", "size", "code")}
_GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_EDITOR": "true",
    **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@example.invalid" for who in ("AUTHOR", "COMMITTER")},
}


def shell(folder, command, *, check=True):
    environment = os.environ | _GIT
    return subprocess.run(
        ["sh", "-c", command], cwd=folder, env=environment, check=check, capture_output=True
    )


def module_of(function):
    return next(f"{module}.py" for module, functions in MODULES.items() if function in functions)


def setting(function, value):
    """The command that makes `function` return `value`. Its test wants 1."""
    return f"sed -i 's/^    {function} = .*/    {function} = {value}/' {module_of(function)}"


def adding_test(function, name, argument=""):
    module = module_of(function).removesuffix(".py")
    check = f"assert {module}.{function}({argument}) == 1"
    text = f"import {module}\\n\\n\\ndef test_{name}():\\n    {check}\\n"
    return f"printf '{text}' > test_{name}.py"


def _files():
    files = {".gitignore": "__pycache__/\n.pytest_cache/\n"}
    for module, functions in MODULES.items():
        bodies = (f"def {f}(n=0):\n    {f} = 1\n    return {f}\n" for f in functions)
        tests = (f"def test_{f}():\n    assert {module}.{f}() == 1\n" for f in functions)
        files[f"{module}.py"] = "\n\n".join(bodies)
        files[f"test_{module}.py"] = "\n\n".join([f"import {module}\n", *tests])
    return files


class Team(Watched):
    """`before` is what the person did, and did not commit, before Knockon started."""

    def __init__(self, folder, *, before="true", only=("pytest",), config=""):
        root, self.colleagues = folder / "project", folder / "colleague"
        root.mkdir(parents=True)
        write(root, _files())
        shell(
            root,
            "git init -qb main && git add -A && git commit -qm Start"
            " && git clone -q --bare . ../upstream.git && git remote add origin ../upstream.git"
            " && git fetch -q && git branch -qu origin/main"
            f" && git clone -q ../upstream.git ../colleague && {before}",
        )
        super().__init__(folder, {}, list(only), f'python = "{sys.executable}"\n{config}')
        self.wait()

    def agent(self, command, *, check=True):
        """Run it as a tool call. Returns the action's id."""
        call = Call(tool="Bash", input=command, command=command, cwd=str(self.root))
        # The gate would ask about some of these, and what it asks is not under test.
        prediction = self.run(self.calls.predict(call.proposal()))
        action = self.run(self.calls.begin_late(self.session, call, prediction)).id
        shell(self.root, command, check=check)
        self.run(self.calls.end_silently(action, Outcome()))
        return action

    def person(self, command, *, check=True):
        """Run it outside any call. Returns the id of the latest action."""
        shell(self.root, command, check=check)
        self.run(self.runtime.refresher.refresh(full=True))
        return f"a{self.runtime.state.catalog.count('action')}"

    def colleague(self, command):
        shell(
            self.colleagues,
            f"git pull -q && {command} && git add -A && git commit -qm Theirs --allow-empty"
            " && git push -q",
        )

    def undo(self, action):
        return self.run(self.runtime.undoer.undo(action)).action.id

    def causes(self):
        """For each open finding's test, its verdict and the actions that are named."""
        return {
            each["subject"].partition("::")[2]: (
                each["verdict"],
                [cause["action"] for cause in each["causes"]],
            )
            for each in self.findings()
            if each["observer"] == "pytest"
        }
