import json

import pytest

from knockon.codemap.codemap import CodeMap
from knockon.observers.node.tests import find_suites
from knockon.project.node import Manifests
from knockon.project.tree_view import Sources
from tests.support.trees import Scene

TOP = {"package.json": json.dumps({"devDependencies": {"vitest": "*"}})}


def package(folder, script=None):
    manifest = {"scripts": {"test": script}} if script else {}
    return {f"{folder}/package.json": json.dumps(manifest), f"{folder}/a.test.ts": ""}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (package("a"), {"": ()}),
        (package("a", "tsc && vitest run"), {"a": ()}),
        (package("a") | package("b", "jest") | package("c", "vitest"), {"": ("b", "c"), "c": ()}),
        (package("a", "vitest") | {"vitest.config.ts": "{ projects: ['*'] }"}, {"": ()}),
        (package("examples/a", "vitest") | package("test/__fixtures__/b", "vitest"), {}),
        (package("out", "vitest") | {".gitignore": "out"}, {}),
        ({"index.ts": ""}, {}),
    ],
)
def test_each_test_file_is_run_from_one_root(tmp_path, files, expected):
    scene = Scene(tmp_path, TOP | files)
    sources = Sources.of(scene.mirror, CodeMap(scene.blobs.get))

    suites = find_suites("vitest", sources, Manifests(scene.blobs.get))

    assert {suite.folder: suite.others for suite in suites} == expected


def test_type_tests_run_if_the_test_script_runs_them(tmp_path):
    manifest = json.dumps({"scripts": {"test": "eslint . && vitest run --typecheck"}})
    scene = Scene(tmp_path, {"package.json": manifest, "a.test-d.ts": ""})
    sources = Sources.of(scene.mirror, CodeMap(scene.blobs.get))

    (suite,) = find_suites("vitest", sources, Manifests(scene.blobs.get))

    assert (suite.options, suite.files) == (("--typecheck",), {"a.test-d.ts"})
