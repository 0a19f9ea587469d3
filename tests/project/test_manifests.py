import pytest

from knockon.codemap.codemap import CodeMap
from knockon.project.manifests import database_driver, project_name, read_manifest
from tests.support.trees import Scene


def read(path, text):
    content = text if isinstance(text, bytes) else text.encode()
    return read_manifest(CodeMap(lambda blob: content), path, "blob")


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        (
            "pyproject.toml",
            '[project]\ndependencies = ["A_b>=1"]\noptional-dependencies.x = ["c"]\n'
            '[dependency-groups]\ndev = ["d", {include-group = "e"}]\n',
            [("A_b>=1", 2, ""), ("c", 3, "extra x"), ("d", 5, "group dev")],
        ),
        (
            "pyproject.toml",
            '[tool.poetry.dependencies]\npython = "^3.9"\na = "^0.2.1"\nb = {version = "~1.4"}\n'
            '[tool.poetry.group.dev.dependencies]\nc = "1 || 2"\n',
            [("a<0.3,>=0.2.1", 3, ""), ("b<1.5,>=1.4", 4, ""), ("c", 6, "group dev")],
        ),
        (
            "setup.cfg",
            "[options]\ninstall_requires =\n  a>=1  # why\n[options.extras_require]\nx = b\n",
            [("a>=1", 3, ""), ("b", 5, "extra x")],
        ),
        (
            "setup.py",
            "from setuptools import setup\nNEEDS = ['a']\nsetup(install_requires=NEEDS)\n",
            [("a", 2, "")],
        ),
        ("Pipfile", '[packages]\na = "*"\n', [("a", 2, "")]),
        (
            "requirements.txt",
            "--pre\n-e .\na==1 \\\n  --hash=sha256:00\n-e git+https://host.invalid/b#egg=b\n",
            [("a==1", 3, ""), ("b", 5, "")],
        ),
        ("requirements.txt", "a==1\r\n".encode("utf-16"), [("a==1", 1, "")]),
    ],
)
def test_each_kind_of_file_gives_its_requirements_with_their_lines(path, text, expected):
    manifest = read(path, text)

    assert [(str(each), each.line, each.group) for each in manifest.declared] == expected
    assert not manifest.incomplete


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (
            "setup.py",
            "import setuptools\nN = ['a']\nN += more\nsetuptools.setup(install_requires=N)",
        ),
        ("setup.py", "import setuptools\nsetuptools.setup(**options)"),
        ("pyproject.toml", '[project]\ndynamic = ["dependencies"]'),
        ("requirements.txt", "./wheels/a.whl"),
        ("requirements.txt", "\0# A note\na\n"),
    ],
)
def test_a_list_that_cannot_be_read_in_full_is_known_to_be_incomplete(path, text):
    assert read(path, text).incomplete


@pytest.mark.parametrize(
    "text", ["[project", "project = 3", "[project]\ndependencies = [3]", "\0# A note\n[project]"]
)
def test_a_malformed_file_is_broken_and_not_empty(text):
    assert read("pyproject.toml", text).broken


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("pyproject.toml", '[tool.hatch.envs.test]\ndependencies = ["redis"]'),
        ("pyproject.toml", "project = 3\ntool.poetry.dependencies = { redis = '*' }"),
        ("setup.cfg", "[options]\ntests_require = redis"),
        ("setup.cfg", "[options\ninstall_requires =\n  redis"),
        ("setup.cfg", "[options]\ninstall_requires =\n  redis\ninstall_requires = rich"),
        ("requirements.txt", "\0\nredis\n"),
        ("requirements.txt", "redis\n".encode("utf-16-le")),
        ("setup.py", "REQUIRED = ['redis']\nREQUIRED += more\nsetup(**options)"),
        ("setup.py", "type Names = list[str]\nsetup(install_requires=['redis<6'])"),
        ("setup.py", "setup(install_requires=['redis'"),
    ],
)
def test_a_driver_is_found_where_no_requirement_can_be_read_for_certain(tmp_path, path, text):
    assert database_driver(Scene(tmp_path, {path: text}).mirror) == ("redis", path)


@pytest.mark.parametrize(
    "text",
    [
        "NAME = 'My_Shop'\nprint(NAME)\nsetup(name=NAME)",
        "import setuptools\nfast = Extension(name='fast')\nsetuptools.setup(name='My_Shop')",
    ],
)
def test_a_setup_script_gives_the_projects_name(tmp_path, text):
    assert project_name(Scene(tmp_path, {"setup.py": text}).mirror) == "my-shop"
