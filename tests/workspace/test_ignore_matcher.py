import random
import subprocess

import pytest

from knockon.workspace.ignore import IgnoreMatcher, Ignores
from tests.support.trees import write

RULES = ["*.log", "!keep.log", "out/", "/out", "!out/", "a/b", "b", "!b", "**/c", "!*.txt", "a/*"]
FOLDERS = ["", "a/", "a/b/", "out/", "a/out/", "a/b/c/"]
FILES = [folder + name for folder in FOLDERS for name in ("x.log", "keep.log", "y.txt")]


@pytest.mark.parametrize("seed", range(12))
def test_what_is_ignored_is_what_git_ignores(tmp_path, seed):
    dice = random.Random(seed)
    rules = {f"{folder}.gitignore": "\n".join(dice.sample(RULES, 2)) for folder in FOLDERS[:3]}
    write(tmp_path, dict.fromkeys(FILES, "") | rules)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    asked = subprocess.run(
        ["git", "check-ignore", *FILES], cwd=tmp_path, capture_output=True, text=True, check=False
    )

    in_snapshot = IgnoreMatcher(lambda file: rules.get(file, ""))
    assert list(filter(in_snapshot.covers, FILES)) == asked.stdout.split()
    assert list(filter(Ignores(tmp_path).covers, FILES)) == asked.stdout.split()
