import json
import os
import shutil
from dataclasses import asdict

import pytest

from knockon.schemas.tree import compose
from knockon.workspace.git.position import GitState, busy, read_state, split_arrivals
from tests.support.tracking import kinds, real_tree, shell


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """A clone one commit behind its origin, which changed line 1 of `f` and reshaped the tree."""
    folder = tmp_path_factory.mktemp("template")
    shell(
        folder,
        """
        git init -q --template= -b main origin; cd origin
        seq 9 > f; echo g > g; mkdir old was_folder; touch old/x was_folder/x was_file
        git add .; git commit -qm first; git clone -q --template= . ../project
        sed -i s/1/theirs/ f; rm -r old was_*; mkdir -p new/deep was_file
        echo 1 > new/deep/y; echo 2 > was_file/z; ln -s f was_folder
        git add -A; git commit -qm second
        cd ../project; git remote set-url origin ../origin; git fetch -q
        git config pull.rebase false
        """,
    )
    return folder


@pytest.fixture
def project(template, tmp_path, track):
    shutil.copytree(template, tmp_path, symlinks=True, dirs_exist_ok=True)
    shell(tmp_path / "project", "git update-index -q --refresh")
    return track()


def split(project, script, root=None):
    before = read_state(project.root)
    shell(root or project.root, script)
    changes = project.tracker.capture()
    arrived, own = split_arrivals(
        project.root, project.blobs, before, read_state(project.root), changes
    )
    assert compose(arrived + own) == changes
    for part in (arrived, own):
        project.tracker.accept(part)
        tree = project.tracker.tree
        assert all(tree[os.path.dirname(path)].kind == "folder" for path in tree if "/" in path)
    assert not project.tracker.noticed()
    return arrived, own


def edits(project, changes):
    """The words that each change to a file removed and added."""

    def words(entry):
        return set(project.blobs.get(entry.blob).decode().split()) if entry else set()

    return {
        change.path: (
            words(change.before) - words(change.after),
            words(change.after) - words(change.before),
        )
        for change in changes
    }


@pytest.mark.parametrize(
    ("setup", "script"),
    [
        ("", "git pull"),
        ("", "git switch -c topic origin/main"),
        ("", "git checkout --detach origin/main"),
        ("", "git pull; git reflog delete HEAD@{1}"),
        ("git pull", "git checkout HEAD~"),
        ("git pack-refs --all", "git merge --no-ff origin/main"),
        ("git config core.autocrlf true; rm f g; git checkout .", "git pull"),
        ("sed -i s/9/mine/ f", "git pull --autostash"),
        ("sed -i s/1/mine/ f", "git pull --autostash"),
        ("sed -i s/9/mine/ f", "git stash; git pull; git stash pop"),
        ("sed -i s/9/mine/ f; git commit -am mine", "git pull --rebase"),
        ("sed -i s/1/mine/ f; git commit -am mine", "! git pull"),
        ("sed -i s/1/mine/ f; git commit -am mine", "! git pull; rm -f .git/AUTO_MERGE"),
        ("sed -i s/1/mine/ f; git commit -am mine", "! git pull --rebase"),
        ("sed -i s/1/mine/ f; git commit -am mine; ! git pull", "git merge --abort"),
        ("sed -i s/1/mine/ f; git commit -am mine; ! git pull --rebase", "git rebase --abort"),
    ],
)
def test_what_git_brings_is_not_the_agents_doing(project, setup, script):
    project.after(setup)

    arrived, own = split(project, script)

    assert "f" in kinds(arrived)
    assert own == ()


@pytest.mark.parametrize(
    ("setup", "script"),
    [
        ("", "sed -i s/9/mine/ f; git commit -am mine; git checkout -b topic"),
        ("sed -i s/9/mine/ f", "git checkout -- f"),
        ("sed -i s/9/mine/ f", "git checkout -f"),
        ("sed -i s/9/mine/ f", "git stash"),
        ("", "git reset --hard origin/main"),
        ("", "git cherry-pick origin/main"),
        ("git pull", "git revert HEAD"),
        ("sed -i s/1/mine/ f; git commit -am mine; ! git pull", "seq 3 > f; git commit -am done"),
        (
            "sed -i s/1/mine/ f; git commit -am mine; ! git pull --rebase",
            "seq 3 > f; git add f; git rebase --continue",
        ),
    ],
)
def test_ones_own_use_of_git_stays_ones_own(project, setup, script):
    project.after(setup)

    arrived, own = split(project, script)

    assert "f" in kinds(own)
    assert arrived == ()


@pytest.mark.parametrize(
    "script",
    [
        "git pull; sed -i s/9/mine/ f",
        "sed -i s/9/mine/ f; git commit -am mine; git pull",
        "sed -i s/9/mine/ f; git commit -am mine; git pull --rebase",
        "git merge --no-ff --no-commit origin/main; sed -i s/9/mine/ f; git commit -am mine",
    ],
)
def test_a_pull_and_an_edit_in_one_step_are_told_apart_within_one_file(project, script):
    arrived, own = split(project, script)

    assert edits(project, [c for c in arrived if c.path == "f"]) == {"f": ({"1"}, {"theirs"})}
    assert edits(project, own) == {"f": ({"9"}, {"mine"})}


@pytest.mark.parametrize("line", ["1", "9"])
def test_work_that_a_forced_checkout_destroys_can_be_undone(project, line):
    project.after(f"sed -i s/{line}/precious/ f; echo precious > g; echo precious > was_folder/new")

    _, own = split(project, "git checkout -f origin/main")

    lost = edits(project, [change for change in own if change.before.kind == "file"])
    assert {path for path in lost if "precious" in lost[path][0]} == {"f", "g", "was_folder/new"}


def test_a_submodules_content_arrives_too(project):
    project.after("git submodule add ../origin lib")

    arrived, own = split(project, "git -C lib checkout HEAD~; echo mine > lib/g")

    assert "lib/f" in kinds(arrived)
    assert list(kinds(own)) == ["lib/g"]


def test_a_workspace_may_lie_below_the_top_of_its_repository(tmp_path, track):
    shell(tmp_path, "git init -q; mkdir project; echo 1 > project/a; git add .; git commit -m 1")
    shell(tmp_path, "echo 2 | tee a project/a; git add .; git commit -m 2")
    project = track()

    arrived, own = split(project, "git checkout HEAD~")

    assert (list(kinds(arrived)), own) == (["a"], ())
    assert read_state(project.root).repository == str(tmp_path)


def test_git_is_only_read_and_runs_none_of_the_users_programs(project, monkeypatch):
    before = read_state(project.root)
    changes = project.after(
        "git pull; sed -i s/9/mine/ f; echo '* filter=spy diff=spy' > .gitattributes\n"
        "for key in filter.spy.clean filter.spy.smudge diff.spy.textconv core.fsmonitor; do\n"
        "git config $key 'touch ../ran'; done"
    )
    untouched = real_tree(project.root / ".git")
    monkeypatch.setenv("GIT_DIR", str(project.root.parent / "origin/missing"))

    arrived, _ = split_arrivals(
        project.root, project.blobs, before, read_state(project.root), changes
    )

    assert "f" in kinds(arrived)
    assert real_tree(project.root / ".git") == untouched
    assert not (project.root.parent / "ran").exists()


def test_without_git_the_state_is_still_read_and_every_change_is_own(project, monkeypatch):
    before = read_state(project.root)
    changes = project.after("git pull; git pack-refs --all; git worktree add -q ../linked")
    commit = shell(project.root, "git rev-parse HEAD")
    monkeypatch.setenv("PATH", "")

    now = read_state(project.root)

    assert now.commit == read_state(project.root.parent / "linked").commit == commit
    assert GitState(**json.loads(json.dumps(asdict(now)))) == now
    assert split_arrivals(project.root, project.blobs, before, now, changes) == ((), changes)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://ada:p@ss@example.org/a/b.git?token=x", "https://example.org/a/b.git"),
        ("git@example.org:a/b.git", "example.org:a/b.git"),
    ],
)
def test_the_repository_is_named_without_credentials(tmp_path, url, shown):
    assert read_state(tmp_path) == GitState()

    shell(tmp_path, f"git init -q; git remote add other x; git remote add origin '{url}'")

    assert read_state(tmp_path) == GitState(repository=shown)


def test_a_fresh_lock_means_busy_and_an_abandoned_one_does_not(project):
    assert not busy(project.root)
    assert list(kinds(project.after("touch .git/index.lock new"))) == ["new"]
    assert busy(project.root)

    os.utime(project.root / ".git/index.lock", (0, 0))

    assert not busy(project.root)
