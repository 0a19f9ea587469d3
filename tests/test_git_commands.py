"""What a recorded call's git commands are taken to do."""

import pytest

from knockon.shell.git_commands import git_commands

DEEDS = ("pops", "stashes", "moves_head", "may_leave_branch", "brings_back")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("git stash", "stashes brings_back"),
        ("git stash -u && pytest", "stashes brings_back"),
        ('git -C "my shop" --no-pager stash pop', "pops brings_back"),
        ("""python -c "os.system('git stash apply')" """, "pops brings_back"),
        ('{"command": "git reset", "cwd": "."}', "brings_back"),
        ("git stash list; git stash show -p", ""),
        ("git checkout main", "may_leave_branch brings_back"),
        ("git checkout -- cart.py", "brings_back"),
        ("git checkout -qb topic", ""),
        ("git switch -q -c topic", "moves_head"),
        ("/usr/bin/git -c a=b switch main", "moves_head may_leave_branch"),
        ("git show HEAD~1:cart.py>cart.py", "brings_back"),
        ("git show HEAD > last.patch", ""),
        ("git merge-base main topic", ""),
        ('git commit -am "Merge the two, then switch to stash"', ""),
        ("git log --oneline | grep rebase", ""),
        ("legit reset", ""),
    ],
)
def test_a_command_is_known_by_its_verb_and_not_by_other_words(text, expected):
    done = [deed for deed in DEEDS if any(getattr(each, deed) for each in git_commands(text))]

    assert done == expected.split()


@pytest.mark.parametrize(
    ("text", "branch"),
    [
        ("git merge --squash topic > /dev/null", "topic"),
        ("git -C . merge -m 'Add the cart' --squash 'topic'", "topic"),
        ("git pull --squash origin main", "FETCH_HEAD"),
        ("git merge topic", None),
    ],
)
def test_a_squash_names_its_branch(text, branch):
    assert [each.squashed_branch for each in git_commands(text)] == [branch]
