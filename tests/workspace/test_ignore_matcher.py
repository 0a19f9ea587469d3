import random

import pytest

from knockon.workspace.ignore import IgnoreMatcher, Ignores
from tests.support.authoring import git
from tests.support.trees import write

RULES = [
    *("*.log", "!keep.log", "out/", "/out", "!out/", "a/b", "b", "!b", "**/c", "!*.txt", "a/*"),
    *("*", "*\n!*/", "/*\n!/a/", "!*/", "*/", "**", "!**/", "a/**", "!a/**/", "!a/**", "a/**/c"),
    *("y.txt  ", "!y.txt\r", "[x-y].*", "?.log/", "# *", "!", "/", "y.txt\\", "!/a", "*/*/", "!*"),
]
FOLDERS = ["", "a/", "a/b/", "out/", "a/out/", "a/b/c/"]
FILES = [folder + name for folder in FOLDERS for name in ("x.log", "keep.log", "y.txt")]


@pytest.mark.parametrize("seed", range(4))
def test_what_is_ignored_is_what_git_ignores(tmp_path, seed):
    dice = random.Random(seed)
    top, personal = tmp_path / "project", tmp_path / "personal"
    write(top, dict.fromkeys(FILES, ""))
    git(top, "init", "-q")
    git(top, "config", "core.excludesFile", personal)
    forced = dice.sample(FILES, 3)
    git(top, "add", "-f", *forced)

    for _ in range(40):
        outer = [dice.choice(["", "", *RULES[:8]]) for _ in range(2)]
        rules = {
            f"{folder}.gitignore": "\n".join(dice.sample(RULES, dice.randrange(4)))
            for folder in FOLDERS[:3]
        }
        personal.write_text(outer[0])
        write(top, rules | {".git/info/exclude": outer[1]})
        seen = git(top, "ls-files", "--cached", "--others", "--exclude-standard").split()
        ignored = [path for path in FILES if path not in seen]

        assert list(filter(Ignores(top).ignored, FILES)) == ignored, rules
        in_snapshot = IgnoreMatcher(lambda file, rules=rules: rules.get(file, ""), outer)
        covered = [path for path in FILES if in_snapshot.covers(path) and path not in forced]
        assert covered == ignored, rules


def test_observers_check_a_tracked_file_whatever_the_rules_say(watch, tmp_path):
    files = {".gitignore": "*\n!*/\n!*.py\ngen/\n", "shop/cart.py": "", "gen/kept.py": ""}
    top = tmp_path / "repository"
    project = watch(files | {"gen/scratch.py": ""}, only=["ruff"])
    git(project.root, "init", "-q", "--separate-git-dir", top)
    git(project.root, "add", "-f", "gen/kept.py")
    project.wait()

    project.edit(dict.fromkeys(["shop/cart.py", "gen/kept.py", "gen/scratch.py"], "nope\n"))

    assert {each["path"] for each in project.findings()} == {"shop/cart.py", "gen/kept.py"}
