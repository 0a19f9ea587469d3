import pytest

from knockon.errors import KnockonError
from knockon.workspace.secret_files import secret_filter
from tests.support.tracking import kinds, real_tree, shell
from tests.support.trees import write


def files_of(project):
    return {path for path, entry in project.tracker.tree.items() if entry.kind == "file"}


def test_dependencies_caches_and_output_are_listed_and_ignored_files_are_captured(track):
    kept = [".env", "p.egg-info/PKG-INFO", "p/fast.so", "p/build/__init__.py", "docs/target/a.md"]
    left = {
        "env/pyvenv.cfg": "dependency folder",
        "conda/conda-meta/history": "dependency folder",
        "web/node_modules/x.js": "dependency folder",
        "p/__pycache__/a.pyc": "cache folder",
        "tagged/CACHEDIR.TAG": "cache folder",
        "build/a.o": "build output",
        "dist/p-1.whl": "build output",
    }
    rules = {".gitignore": ".env\n*.egg-info\n*.so\nbuild/\n!\n[z-a]\n"}
    others = [".git/config", "sub/.git", "conda/bin/python"]
    project = track(dict.fromkeys([*kept, *left, *others], "") | rules)

    assert files_of(project) == {*kept, ".gitignore"}
    assert project.reasons() == {
        path.rpartition("/")[0].removesuffix("/conda-meta"): why for path, why in left.items()
    }
    assert project.tracker.left_out() == {
        **dict.fromkeys(["conda", "env", "web/node_modules"], "dependencies"),
        **dict.fromkeys(["build", "dist"], "output"),
        "tagged": "build",
    }
    assert project.after("rm -r env build p/__pycache__; mkdir node_modules") == ()


def test_a_committed_folder_is_source_even_if_an_ignore_rule_covers_it(track):
    project = track({".gitignore": "build/", "build/release.sh": ""}, snapshot=False)

    project.after("git init -q; git add -f build")

    assert "build/release.sh" in files_of(project)


def test_settings_move_the_line_both_ways(track):
    files = ["a.log", "data/x", "node_modules/x.js", "node_modules/__pycache__/x.pyc"]
    project = track(dict.fromkeys(files, ""), exclude=["*.log", "data/"], include=["node_modules"])

    assert files_of(project) == {"node_modules/x.js"}
    assert list(project.reasons()) == ["a.log", "data", "node_modules/__pycache__"]


def test_a_bad_pattern_is_named(track):
    with pytest.raises(KnockonError, match=r"snapshots\.exclude holds a bad pattern"):
        track(exclude=["!"])


@pytest.mark.parametrize("watcher", ["inotify", "scan"])
@pytest.mark.parametrize(
    ("hide", "reveal"),
    [
        ("touch build/CMakeCache.txt", "rm build/CMakeCache.txt"),
        ("echo build > .gitignore", "rm .gitignore"),
    ],
)
def test_a_folder_that_crosses_the_line_is_neither_deleted_nor_created(
    track, watcher, hide, reveal
):
    project = track({"build/sub/kept": b"\0 1", "build/gone": b"\0 2"}, watcher=watcher)

    def inside(script):
        return {path: k for path, k in kinds(project.after(script)).items() if "build" in path}

    assert inside(hide) == {
        "build": ("folder", "uncaptured"),
        "build/sub": ("folder", "uncaptured"),
        "build/sub/kept": ("file", "uncaptured"),
        "build/gone": ("file", "uncaptured"),
    }
    assert inside("mv build/gone build/sub/unseen") == {}
    project.restart(save=False, watcher=watcher)
    assert project.snapshot() == ()
    assert inside(reveal) == {
        "build": ("uncaptured", "folder"),
        "build/sub": ("uncaptured", "folder"),
        "build/sub/kept": ("uncaptured", "file"),
        "build/sub/unseen": ("uncaptured", "file"),
        "build/gone": ("uncaptured", None),
    }
    assert project.tracker.tree == real_tree(project.root)
    assert inside("touch build/new") == {"build/new": (None, "file")}


def test_a_change_of_settings_neither_deletes_nor_creates(track):
    project = track({"a.log": "", "b.csv": ""}, exclude=["*.log"])

    project.restart(save=False, exclude=["*.csv"])
    project.tracker.capture()

    assert kinds(project.after("touch c")) == {
        "a.log": ("uncaptured", "file"),
        "b.csv": ("file", "uncaptured"),
        "c": (None, "file"),
    }


def test_deleting_a_folder_that_lost_protection_leaves_nothing_behind(track):
    project = track({"env/bin/python": ""})
    project.after("touch env/pyvenv.cfg")

    project.after("rm -r env")

    assert (project.tracker.tree, project.reasons()) == ({}, {})


def test_nested_repositories_and_their_worktrees_are_captured_but_our_own_worktree_is_not(track):
    project = track({"a": "", "inner/b": ""})

    project.after(
        "(cd inner; git init -q; git add b; git commit -qm b; git worktree add -q ../theirs)\n"
        "git init -q; git add a; git commit -qm a; git worktree add -q ours; git init -q unborn"
    )

    assert files_of(project) == {"a", "inner/b", "theirs/b"}
    assert list(project.reasons()) == ["ours"]


def test_secrets_are_withheld_and_fixtures_are_not(track):
    secret = [".env", ".env.local", ".netrc", ".pypirc", "id_rsa", "api/.env", "deploy/live.key"]
    harmless = [".env.example", ".env.test", "tests/.env", "tests/cert.pem", "a.py", "x/.env/a.py"]
    rules = {".gitignore": ".env\n*.key\n"}
    root = track(dict.fromkeys([*secret, *harmless], "") | rules).root
    shell(root, "git init -q; git add -f .env .env.test tests")

    assert list(filter(secret_filter(root, []), secret + harmless)) == secret
    assert list(filter(secret_filter(root, [".env*", "deploy/"]), secret)) == secret[2:5]


def test_the_answer_about_a_secret_never_changes(track):
    root = track({".gitignore": "*.pem"}).root
    withheld = secret_filter(root, [])
    assert withheld("a.pem")

    write(root, {".gitignore": None})

    assert withheld("a.pem")
