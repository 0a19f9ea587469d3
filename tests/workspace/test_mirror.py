import os

import pytest

from knockon.schemas.tree import Change
from knockon.workspace.mirror.mirror import Mirror
from knockon.workspace.secret_files import secret_filter
from tests.support.tracking import real_tree, shell


@pytest.fixture
def project(track):
    return track()


@pytest.fixture
def mirror(project, tmp_path):
    withheld = secret_filter(project.root, [])
    root = tmp_path / "mirrors/one"
    return Mirror(root, workspace=project.root, blobs=project.blobs, withheld=withheld)


@pytest.fixture
def follow(project, mirror):
    def run(script):
        mirror.apply(changes := project.after(script))
        mirror.materialise(project.tracker.left_out())
        return changes

    return run


def test_whatever_a_check_wrote_is_taken_back_without_following_its_links(project, mirror, follow):
    follow("mkdir d e; echo 1 > d/a; echo 2 > b; echo 3 > e/c")
    expected = real_tree(project.root)
    shell(mirror.root, f"echo 9 > b; rm -r d e/c; ln -s {project.root}/e d; mkdir -m 500 litter")

    mirror.materialise(verify=True)

    assert real_tree(mirror.root) == real_tree(project.root) == expected


def test_links_into_the_workspace_stay_in_the_mirror(project, mirror, follow, tmp_path):
    way_round = f"../../{tmp_path.name}/project/a"
    follow(f"touch a; ln -s {project.root}/a whole; ln -s {way_round} round; ln -s ../x out")

    assert (mirror.root / "whole").resolve() == mirror.root / "a"
    assert (mirror.root / "round").resolve() == mirror.root / "a"
    assert (mirror.root / "out").resolve() == tmp_path / "x"


def test_a_folder_that_turns_out_to_be_an_environment_is_shared_and_never_harmed(
    project, mirror, follow
):
    follow("mkdir -p env/bin; echo 1 > env/bin/python")
    changes = follow("touch env/pyvenv.cfg")
    assert (mirror.root / "env").readlink() == project.root / "env"
    expected = real_tree(project.root)

    mirror.apply(change.inverted() for change in changes)
    mirror.materialise({"env": "dependencies"}, verify=True)

    assert not (mirror.root / "env").is_symlink()
    assert (mirror.root / "env/bin/python").read_text() == "1\n"
    assert real_tree(project.root) == expected


def test_a_shared_folder_comes_and_goes_with_its_parent(project, mirror, follow):
    changes = follow("mkdir -p web/app/node_modules/left-pad")

    mirror.apply(change.inverted() for change in changes)
    mirror.materialise(project.tracker.left_out())
    assert os.listdir(mirror.root) == []

    mirror.apply(changes)
    mirror.materialise(project.tracker.left_out())
    assert (mirror.root / "web/app/node_modules/left-pad").is_symlink()


def test_a_secret_file_is_withheld_but_a_folder_of_its_name_is_not(mirror, follow):
    follow("mkdir .env; touch .env/a.py")
    assert mirror.files() == [".env/a.py"]
    assert (mirror.root / ".env/a.py").exists()

    follow("rm -r .env; echo KEY=1 > .env")
    assert (mirror.tree, os.listdir(mirror.root)) == ({}, [])


def test_a_same_size_edit_cannot_reuse_stale_bytecode(mirror, follow):
    follow("echo x=1 > a.py")
    first_s = int((mirror.root / "a.py").stat().st_mtime)

    follow("echo x=2 > a.py")

    assert int((mirror.root / "a.py").stat().st_mtime) != first_s


def test_an_overlay_is_never_written_through_a_link(project, mirror, follow, tmp_path):
    follow("mkdir ../outside; ln -s ../outside door; touch a")

    mirror.apply([Change(path="door/x", before=None, after=project.tracker.tree["a"])])
    mirror.materialise()

    assert os.listdir(tmp_path / "outside") == []


def test_workspace_links_in_node_modules_lead_into_the_mirror(project, mirror, follow):
    follow(
        "mkdir -p a b/node_modules node_modules/.bin node_modules/@s node_modules/.pnpm/x;"
        "touch a/cli.js; ln -s ../../a b/node_modules/a; cd node_modules; ln -s ../../a @s/a;"
        "ln -s ../@s/a/cli.js .bin/a; ln -s .pnpm/x x; echo 'dirname $0' > .bin/shim"
    )
    own = mirror.root / "node_modules"

    assert (own / "@s/a").resolve() == (mirror.root / "b/node_modules/a").resolve()
    assert (own / ".bin/a").resolve() == (own / "@s/a/cli.js").resolve() == mirror.root / "a/cli.js"
    assert (own / ".bin/shim").resolve() == own / ".bin/shim"
    assert (own / "x").resolve() == project.root / "node_modules/.pnpm/x"


def test_a_mirrors_node_modules_follows_installs_and_keeps_its_caches_to_itself(
    project, mirror, follow
):
    follow("mkdir -p node_modules/.cache node_modules/@s/old node_modules/x")
    follow("cd node_modules; mv @s/old @s/new; touch -d tomorrow @s")
    own, expected = mirror.root / "node_modules", real_tree(project.root)
    assert os.listdir(own / "@s") == ["new"]
    shell(own, "mkdir .cache; touch .cache/litter; rm x")

    mirror.refresh(verify=True)

    assert sorted(os.listdir(own)) == ["@s", "x"]
    assert real_tree(project.root) == expected


def test_a_list_of_paths_by_their_ending_follows_the_tree(mirror, follow):
    follow("touch a.toml b.toml c.txt")
    assert mirror.ending_in((".toml",)) == {"a.toml", "b.toml"}

    follow("rm a.toml; echo 1 > b.toml; mkdir d; touch d/e.toml d/f.txt")

    assert mirror.ending_in((".toml",)) == {"b.toml", "d/e.toml"}
