"""Verdicts on git commands, in real repositories. The commands that are judged are never run."""

import pytest

from tests.support.gating import Site
from tests.support.tracking import shell

# `main` and `topic` have commits of their own. `pushed` and `copy` do not, and `tagged` has a tag.
HISTORY = """
    add() { echo $1 > $1; git add $1; git commit -qm $1; }
    git init -q -b main; add one; add two
    git remote add origin elsewhere; git update-ref refs/remotes/origin/main HEAD
    git branch -q -u origin/main; git branch pushed
    git checkout -qb tagged; add three; git tag v1
    git checkout -qb twin pushed; add four; git branch copy
    git checkout -qb topic pushed; add five; add six
    git checkout -q main; add seven; add eight
"""


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    shell(site.workspace, HISTORY)
    return site


def test_every_way_to_drop_an_unpushed_commit_asks(site):
    assert site.decisions(
        *(f"git reset --{mode} origin/main" for mode in ("hard", "keep", "merge")),
        *("git reset --hard HEAD~1", "git reset --hard @{u}", 'git reset --hard "$UNSET"'),
        *("git checkout -B main origin/main", "git switch -C topic", "git branch -f topic main"),
        *("git branch -M topic", "git branch -C pushed topic", "git branch -D topic"),
        *("git branch -D twin copy", "git branch -D tagged && git tag -d v1"),
        *("git update-ref refs/heads/topic pushed", "git update-ref HEAD HEAD~2"),
        "git update-ref -d refs/heads/topic",
        "echo 'delete refs/heads/topic' | git update-ref --stdin",
        *("git fetch origin +main:topic", "git fetch -f origin main:refs/heads/topic"),
        *("git fetch origin '+refs/heads/*:refs/heads/*'", "git worktree add -B topic /tmp/w"),
        *("git rebase --onto HEAD~2 HEAD~1", "git rebase --onto main topic~1 topic"),
        "GIT_SEQUENCE_EDITOR='sed -i 1d' git rebase -i HEAD~2",
        "git -c sequence.editor='sed -i 1d' rebase -i HEAD~2",
        "GIT_EDITOR='sed -i 1d' git rebase -i HEAD~2",
        "git branch -D tagged && git fetch --prune --prune-tags",
        "git cherry-pick topic && git branch -D topic",
        f"cd / && git -C {site.workspace} reset --hard pushed",
        f"cd ~ && git --git-dir={site.workspace}/.git branch -f topic main",
    ) == {"ask"}


def test_the_question_counts_the_commits_and_says_how_to_keep_them(site):
    ruling = site.ruling("git fetch origin && git reset --hard origin/main")

    assert not ruling.reversible
    assert ruling.reason == (
        "`git reset --hard origin/main` would drop 2 commits that no other branch, tag or remote "
        "holds. Git's own data is in no snapshot. To keep them, push them or put another branch "
        "on them first."
    )


def test_commits_that_stay_reachable_or_whose_content_survives_are_not_asked_about(site):
    assert site.decisions(
        *("git reset --hard", "git reset --hard HEAD", "git reset --soft HEAD~2"),
        *("git reset origin/main", "git commit --amend -m x", "git rebase -i origin/main"),
        *("git rebase --onto topic origin/main", "git checkout topic", "git checkout -B main"),
        *("git checkout -B new origin/main", "git branch -M trunk", "git branch -f pushed main"),
        *("git branch -D pushed", "git branch -D copy", "git branch -D tagged", "git tag -d v1"),
        *("git fetch origin main:topic", "git fetch origin +main:pushed", "git branch -d topic"),
        "git fetch origin '+refs/heads/*:refs/remotes/origin/*'",
        "git update-ref refs/heads/new HEAD",
    ) == {"allow"}


def test_earlier_commands_of_the_call_count(site):
    reset = "git reset --hard origin/main"

    assert site.decisions(
        *(f"git branch backup && {reset}", f"git tag backup; {reset}", f"git push && {reset}"),
        *(f"git checkout pushed && {reset}", f"git switch -c trial && {reset}"),
        *("git merge topic && git branch -D topic", "git commit -am x && git reset --hard"),
    ) == {"allow"}
    assert site.decisions(
        *(f"git stash && {reset}", f"git checkout topic && {reset}", f"{reset}; git branch b"),
        *(f"git push origin topic && {reset}", f"git checkout pushed; git checkout -; {reset}"),
        f"git checkout pushed && git commit -am x && {reset}",
        "git fetch upstream && git reset --hard upstream/main",
    ) == {"ask"}


def test_a_stash_does_not_keep_a_commit_and_a_rewritten_copy_does(site):
    shell(site.workspace, "echo more >> one; git stash -q")
    assert site.decisions("git reset --hard origin/main") == {"ask"}

    shell(site.workspace, "git checkout -q topic; git cherry-pick pushed..main; git switch -q -")

    assert site.decisions("git reset --hard topic") == {"allow"}


def test_a_branch_whose_commits_were_all_picked_may_go(site):
    assert site.decisions("git cherry-pick topic~1 topic && git branch -D topic") == {"allow"}

    shell(site.workspace, "git cherry-pick pushed..topic")

    assert site.decisions("git branch -D topic") == {"allow"}


def test_leaving_a_detached_head_asks_once_it_has_a_commit_of_its_own(site):
    shell(site.workspace, "git checkout -q --detach; git worktree add -q --detach ../side")
    leaving = ("git checkout main", "git switch -", "git worktree remove ../side")
    assert site.decisions(*leaving) == {"allow"}

    shell(site.workspace, "for d in . ../side; do git -C $d commit -q --allow-empty -m $d; done")

    assert site.decisions(*leaving) == {"ask"}
    assert site.decisions("git switch -c kept", "git checkout one", "git checkout .") == {"allow"}


def test_skipping_an_unpushed_commit_in_a_rebase_asks(site):
    shell(
        site.workspace,
        "echo other > five; git add five; git commit -qm clash; ! git rebase -q main topic",
    )

    assert site.decisions("git rebase --skip") == {"ask"}
    assert site.decisions("git rebase --continue", "git rebase --abort") == {"allow"}
    shell(site.workspace, "git update-ref refs/remotes/origin/topic topic")
    assert site.decisions("git rebase --skip") == {"allow"}


def test_a_repository_that_git_cannot_read_asks(site):
    site.write(".git/config", "[broken")

    assert site.ruling("git reset --hard pushed").reason == (
        "`git reset --hard pushed` would move or delete a ref, and git did not say whether "
        "commits would be lost."
    )
