"""Which folders count as a tool's, and what the gate says of hand-written files inside them."""

import os
import sys

import pytest

from knockon.gate.gate import rule_on
from knockon.gate.ruling import GateContext
from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.calls import Proposal
from knockon.workspace.build_output import MAX_HANDWRITTEN_FILES
from tests.support.tracking import kinds
from tests.support.trees import write

IGNORED = {".gitignore": "build/\ndist/\ntarget/\n.nuxt/\nenv/\n"}
MINE = "print('mine')\n"
SOURCES = {"src/cart.ts": "let a = 1\n", "src/shop/a.py": "a = 2\n", "config.h.in": "#define A\n"}
MINIFIED = "var a=1;" * 100
OUTPUTS = {
    "cmake": {
        "build/CMakeCache.txt": "",
        "build/Makefile": "# CMAKE generated file: DO NOT EDIT!\n",
        "build/CMakeFiles/3/CompilerIdC/id.c": "int main;\n",
        "build/_deps/zlib-src/README.md": "zlib\n",
        "build/config.h": "#define A\n",
    },
    "cargo": {
        "target/CACHEDIR.TAG": "",
        "target/.rustc_info.json": "{}",
        "target/debug/build/a-1/out/table.rs": "const A: u8 = 1;\n",
    },
    "maven": {"target/maven-status/a.lst": "", "target/generated-sources/A.java": "class A {}\n"},
    "setuptools": {"build/bdist.linux-x86_64/.gitkeep": "", "build/lib/shop/a.py": "a = 1\n"},
    "webpack": {"dist/main.js": MINIFIED, "dist/7.js": MINIFIED, "dist/a.3f2a9c1d.css": "a {}"},
    "tsc": {"dist/cart.js": "var a = 1;\n", "dist/deleted.js": "var b;\n"}
    | dict.fromkeys(["dist/cart.d.ts", "dist/deleted.d.ts"], ""),
    "nuxt": {".nuxt/app.config.mjs": "export default {}\n", ".nuxt/types/a.ts": "let a\n"},
    "venv": {
        "env/pyvenv.cfg": "",
        "env/bin/python": "",
        "env/bin/tool.py": "#!/bin/python\n",
        "env/lib/python3.12/site-packages/tool-1.dist-info/RECORD": "../../../bin/tool.py,,\n",
    },
    "conda": {"env/conda-meta/history": "", "env/bin/tool.sh": "", "env/lib/python3.12/os.py": ""},
}


def ruling(project, command):
    context = GateContext(
        workspace=str(project.root),
        home="/home/dev",
        state_home=str(project.state),
        unprotected=project.tracker.unprotected(),
        regenerable=project.tracker.regenerable(),
    )
    return rule_on(Proposal(tool="Bash", command=command), context)


def asked(project, *commands):
    return [command for command in commands if ruling(project, command).decision != "allow"]


def test_neither_a_name_nor_a_stray_marker_takes_protection_away(track):
    folders = ["tools/build", "src/shop/target", "dist/deep/er", "a", "b", "c", "d/lib"]
    mine = {f"{folder}/mine.py": MINE for folder in folders}
    mine |= {"web/dist/index.html": "<p>\nmine\n", "web/dist/app.js": "let a = 1;\n"}
    mine |= {"web/dist/jquery.min.js": MINIFIED, "app/build/icon.png": b"\x89PNG\0"}
    markers = ["a/pyvenv.cfg", "b/CACHEDIR.TAG", "c/conda-meta/history", "d/pyvenv.cfg"]

    project = track(IGNORED | mine | dict.fromkeys(markers, ""))

    assert project.reasons() == {}
    assert {path for path in mine if project.tracker.tree[path].kind == "file"} == set(mine)


@pytest.mark.parametrize("folder", [".", "src"])
def test_of_an_environment_made_among_sources_only_the_packages_are_left_out(track, folder):
    project = track({f"{folder}/mine.py": MINE, f"{folder}/lib/more.py": MINE})
    packages = os.path.normpath(f"{folder}/lib/python3.{sys.version_info.minor}/site-packages")

    project.after(f"{sys.executable} -m venv --without-pip {folder}; touch {packages}/six.py")

    assert project.tracker.left_out() == {packages: "dependencies"}
    assert all(entry.kind != "uncaptured" for entry in project.tracker.tree.values())


@pytest.mark.parametrize("tool", OUTPUTS)
def test_real_output_may_go_until_it_holds_a_handwritten_file(track, tool):
    top = next(iter(OUTPUTS[tool])).partition("/")[0]
    project = track(IGNORED | SOURCES | OUTPUTS[tool])
    removals = [f"rm -rf {top}", f"rm -r {top}/*", "git clean -fdx", f"find {top} -delete"]
    removals += ["find . -name '*.sh' -delete", f"mv {top} /tmp/old"]
    assert list(project.reasons()) == [top]
    assert asked(project, *removals) == []

    mine = f"{top}/{'bin' if tool == 'venv' else 'mine'}"
    assert project.after(f"mkdir -p {mine}; echo 'echo mine' > {mine}/deploy.sh") == ()

    assert asked(project, *removals) == removals
    harmless = ["git clean -fd", "find . -name '*.o' -delete", f"rm -r {top}/other"]
    assert asked(project, *harmless, f"mv {mine} .", f"sed -i s/a/b/ {mine}/*") == []


def test_the_question_names_the_file_and_the_remedy(track):
    project = track(IGNORED | OUTPUTS["cmake"] | {"build/notes.md": "mine\n"})

    assert ruling(project, "rm -rf build").reason == (
        "`rm -rf build` would delete build. build/notes.md looks hand-written, and lies among a "
        "tool's files, which are in no snapshot. Move it out of that folder to protect it."
    )


def test_a_file_of_a_kind_that_tools_write_too_needs_more_evidence(track):
    project = track(IGNORED | OUTPUTS["webpack"] | {"dist/stats.json": "{\n}\n"})
    assert asked(project, "rm -r dist") == []

    built_at = (project.root / "dist/main.js").stat().st_mtime
    os.utime(project.root / "dist/stats.json", (built_at + 60, built_at + 60))
    write(project.root, {"dist/helper.js": "let a = 1;\n"})

    removals = ["rm dist/*.json", "rm dist/h*.js"]
    assert asked(project, *removals, "rm dist/main.js") == removals


@pytest.mark.parametrize("age_s", [-60, 60])
@pytest.mark.parametrize("name", ["index.html", "data/prices.json", "a/b/logo.svg"])
def test_a_file_that_no_build_wrote_asks_at_any_depth(track, name, age_s):
    others = {"src/index.js": "let a\n", "dist/b.js": MINIFIED, "dist/.lock": "1", "dist/stamp": ""}
    project = track(IGNORED | OUTPUTS["webpack"] | others | {f"dist/{name}": "<p>\nmine\n"})
    at = (project.root / "dist/main.js").stat().st_mtime + age_s
    for stamp in (".lock", "stamp"):
        os.utime(project.root / "dist" / stamp, (at, at))
    assert asked(project, "rm -r dist") == []

    os.utime(project.root / "dist" / name, (at, at))

    assert asked(project, "rm -r dist") == ["rm -r dist"]


@pytest.mark.parametrize(
    ("tool", "path"),
    [
        *(("webpack", "dist/tools/seed.js"), ("webpack", "dist/user-Settings.js")),
        *(("venv", "env/bin/deploy"), ("venv", "env/lib/prices.json")),
    ],
)
def test_a_script_or_data_that_its_folders_tool_would_not_write_asks(track, tool, path):
    project = track(IGNORED | OUTPUTS[tool] | {path: "#!/bin/sh\n" if "bin" in path else MINE})

    assert asked(project, "git clean -fdx") == ["git clean -fdx"]


@pytest.mark.parametrize("name", ["bin/deploy", "etc/app.json", "share/notes.md", "lib/a.html"])
def test_a_stray_marker_beside_folders_that_environments_have_takes_nothing_away(track, name):
    project = track(IGNORED | {"env/pyvenv.cfg": "", f"env/{name}": "mine\n"})

    assert project.tracker.tree[f"env/{name}"].kind == "file"


@pytest.mark.parametrize("path", ["dist/a.json", "dist/reports/b.log", "node_modules/a/index.js"])
def test_what_an_edit_tool_wrote_asks_until_a_tool_rewrites_it(watch, path):
    project = watch(IGNORED | OUTPUTS["webpack"] | {"node_modules/a/b.js": ""}, only=[])
    removal = Proposal(tool="Bash", command=f"rm -r {path.partition('/')[0]}")

    def decision():
        return project.run(project.calls.predict(removal)).decision

    call = Call(tool="Write", input=path, paths=(str(project.root / path),))
    action = project.run(project.calls.begin(project.session, call)).action
    write(project.root, {path: "{}\n"})
    project.run(project.runtime.actions.end(action.id, Outcome()))
    project.restart()
    assert decision() == "ask"

    built_at = (project.root / "dist/main.js").stat().st_mtime
    os.utime(project.root / path, (built_at - 1, built_at - 1))

    assert decision() == "allow"


def test_a_file_that_only_shares_a_name_with_a_source_is_not_a_copy(track):
    project = track(IGNORED | OUTPUTS["cmake"] | {"README.md": "a\n", "build/README.md": "a\n"})
    assert asked(project, "rm -r build") == []

    write(project.root, {"build/README.md": "mine\n"})

    assert asked(project, "rm -r build") == ["rm -r build"]


def test_a_clone_in_build_output_asks_while_it_has_unpushed_commits(track):
    project = track(IGNORED | OUTPUTS["webpack"])
    project.after("cd dist; git init -q; git commit -q --allow-empty -m pages")
    assert asked(project, "rm -rf dist") == ["rm -rf dist"]

    project.after("git -C dist update-ref refs/remotes/origin/pages HEAD")

    assert asked(project, "rm -rf dist") == []


def test_output_of_an_unknown_tool_is_left_out_once_it_is_large(track):
    project = track(IGNORED | {"dist/pages/0.html": ""}, max_files=MAX_HANDWRITTEN_FILES)
    assert project.reasons() == {}

    changes = project.after(f"cd dist/pages; touch $(seq {MAX_HANDWRITTEN_FILES})")

    assert project.reasons() == {"dist": "build output"}
    assert len(changes) == 3


def test_a_folder_that_an_earlier_version_left_out_is_not_reported_as_created(track):
    project = track(IGNORED | {"build/mine.py": MINE}, exclude=["build/"])

    project.restart()

    assert kinds(project.snapshot()) == {
        "build": ("uncaptured", "folder"),
        "build/mine.py": ("uncaptured", "file"),
    }
    assert kinds(project.after("rm build/mine.py")) == {"build/mine.py": ("file", None)}


@pytest.mark.parametrize("rest", [[], ["a.o"], ["a-1.whl"], ["pyvenv.cfg"], ["CACHEDIR.TAG"]])
def test_deleting_the_last_handwritten_file_leaves_its_folder_protected(track, rest):
    project = track(IGNORED | {f"build/{name}": "" for name in ["mine.py", *rest]})

    assert kinds(project.after("rm build/mine.py")) == {"build/mine.py": ("file", None)}
    project.restart()
    assert project.snapshot() == ()


def test_a_file_that_goes_as_its_folder_becomes_output_is_recorded_as_deleted(track):
    project = track(IGNORED | {"build/mine.py": MINE})

    changes = project.after("rm -r build; mkdir build; touch build/CMakeCache.txt")

    assert kinds(changes) == {"build": ("folder", "uncaptured"), "build/mine.py": ("file", None)}


def test_a_pipe_may_be_deleted_but_a_file_that_no_snapshot_holds_may_not(track):
    project = track({"run/data.bin": "only copy"}, exclude=("*.bin",))
    os.mkfifo(project.root / "run/jobs")
    project.snapshot()

    assert set(project.reasons()) == {"run/data.bin", "run/jobs"}
    assert asked(project, "rm run/jobs", "rm run/data.bin") == ["rm run/data.bin"]
