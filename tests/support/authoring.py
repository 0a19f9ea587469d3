"""A real git repository whose edits are recorded in this process."""

import subprocess
import sys

from knockon.history.blame.authorship import EditLog, EditLogs
from knockon.history.blame.blame import blame_commits, blame_line
from knockon.runtime.recording.actions import Call
from knockon.workspace.git.commits import Revisions
from tests.support.fleets import copy_all
from tests.support.trees import write
from tests.support.watching import Watched

ORIGIN = "https://git.example.invalid/shop/shop.git"
CART = """\
def total(prices):
    if not prices:
        return None
    return sum(prices)


def label(item):
    name = item["name"]
    return name.title()
"""
MEAN = """

def mean(prices):
    if prices is None:
        return None
    return sum(prices) / len(prices)
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    argv = ["git", *identity, "-c", "init.defaultBranch=main", *map(str, arguments)]
    return subprocess.run(argv, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder):
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Work", "--allow-empty")
    return git(folder, "rev-parse", "HEAD").strip()


def by_action(answer):
    """`{action: ["path:first-last"]}`, with `None` for no recorded action."""

    def spans(lines):
        return [
            f"{e['path']}:{e['first']}" + f"-{e['last']}" * (e["last"] > e["first"]) for e in lines
        ]

    found = {action["id"]: spans(action["lines"]) for action in answer["actions"]}
    return found | ({None: spans(answer["unattributed"])} if answer["unattributed"] else {})


class Desk(Watched):
    """With `nested`, the workspace is the folder `project` of the repository."""

    def __init__(self, folder, files, *, origin=ORIGIN, nested=False, name="shop", clone=None):
        root = folder / "project"
        root.mkdir(parents=True)
        self.top = folder if nested else root
        if clone:
            git(root, "clone", "-q", clone.top, ".")
            git(root, "remote", "set-url", "origin", origin)
        else:
            git(self.top, "init", "-q")
            git(self.top, "remote", "add", "origin", origin)
            write(self.top, {".git/info/exclude": "/state\n"})
            write(root, files)
            commit(self.top)
        super().__init__(folder, {}, [], f'python = "{sys.executable}"\nname = "{name}"')

    def git(self, *arguments):
        return git(self.top, *arguments)

    def commit(self):
        return commit(self.top)

    def append(self, path, text):
        return self.edit({path: (self.root / path).read_text() + text})

    def by_hand(self, files=()):
        """Change files outside any action, and let that be noticed."""
        write(self.root, dict(files))
        self.run(self.runtime.refresher.refresh(full=True))

    def shell(self, command):
        identity = 'git() { command git -c user.name=T -c user.email=t@example.invalid "$@"; }'
        return self.act(
            lambda: subprocess.run(f"{identity}; {command}", shell=True, cwd=self.root, check=True),
            Call(tool="Bash", input=command),
        )

    def undo(self, action):
        return self.run(self.runtime.undoer.undo(action)).action.id

    def elsewhere(self, files, *, at="HEAD"):
        """A clone in which somebody commits these files, with nothing recording."""
        clone = self.top.parent / f"clone{len(list(self.top.parent.iterdir()))}"
        git(self.top.parent, "clone", "-q", self.top, clone)
        git(clone, "checkout", "-q", at)
        write(clone, files)
        commit(clone)
        return clone

    def logs(self):
        self.run(self.runtime.authorship.catch_up())
        state = self.runtime.state
        return EditLogs(own=EditLog(state.source, state.log.driver, is_own=True))

    def send(self, fleet):
        self.logs()
        (self.runtime.state.folder / "config.json").write_text(
            self.runtime.state.config.model_dump_json()
        )
        copy_all(self.runtime.state.folder, fleet)
        return self.runtime.state.source.store

    def answer(self, *revisions, line=None, clone=None, logs=None):
        repository, logs = Revisions.around(clone or self.top), logs or self.logs()
        commits = repository.commits(revisions or ["HEAD"])
        if line is None:
            return blame_commits(logs, repository, commits)
        path, _, number = line.rpartition(":")
        is_range = ".." in "".join(revisions)
        return blame_line(logs, repository, commits, [path], int(number), is_range=is_range)

    def blame(self, *revisions, **options):
        return by_action(self.answer(*revisions, **options))
