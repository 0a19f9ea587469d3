import pytest

from tests.support.installs import Environment, pyproject


@pytest.fixture
def installed(tmp_path):
    environment = Environment(tmp_path / "environment")
    environment.install("PyYAML", "6.0", files=["yaml/__init__.py"])
    environment.install("web", "2.0", requires=["wire>=3", "speed; extra == 'fast'"])
    return environment.install("wire", "3.1").install("speed")


@pytest.fixture
def project(watch, installed):
    def make(files):
        files = {"shop/__init__.py": "", "shop/cart.py": "X = 1\n"} | files
        watched = watch(files, only=["dependencies"], config=installed.config)
        watched.wait()
        return watched

    return make


def told(watched):
    return sorted((f["rule"], f["subject"], f["advice"]) for f in watched.findings())


def test_an_undeclared_import_sends_the_agent_back_until_it_is_declared(project):
    shop = project({"pyproject.toml": pyproject("web")})

    action = shop.edit({"shop/cart.py": "X = 1\nimport yaml\n"})

    [finding] = shop.findings()
    assert finding["message"] == (
        "yaml comes from pyyaml, which is not declared. Add it to pyproject.toml."
    )
    assert (finding["verdict"], finding["causes"][0]["action"]) == ("confirmed", action)
    assert "shop/cart.py:2" in shop.stop()
    shop.edit({"pyproject.toml": "[project"})
    shop.edit({"shop/cart.py": "def broken(:\n"})
    assert told(shop) == [("undeclared", "shop/cart.py:2", False)]
    shop.edit({"shop/cart.py": "import yaml\n", "pyproject.toml": pyproject("web", "pyYAML")})
    assert shop.findings() == []


def test_dropping_a_requirement_that_is_still_imported_is_blamed(project):
    shop = project({"requirements.txt": "web\npyyaml\n", "shop/load.py": "import yaml\n"})

    action = shop.edit({"requirements.txt": "web\n"})

    [finding] = shop.findings()
    assert (finding["advice"], finding["causes"][0]["action"]) == (False, action)


def test_imports_that_need_no_declaration_are_quiet(project, installed):
    installed.install("cloud-store", files=["cloud/store/__init__.py"])
    installed.install("cloud-queue", files=["cloud/queue/__init__.py"])
    installed.install("bundle", files=[], requires=["core"]).install("core")
    installed.install("member").install("helpers")
    installed.install("pg-binary", files=["pg/__init__.py"])
    shop = project(
        {
            "pyproject.toml": pyproject("web[fast]", "cloud-store", "bundle", "pg"),
            "libs/member/pyproject.toml": pyproject(name="member"),
            "helpers.py": "",
        }
    )

    shop.edit(
        {
            "shop/a.py": "import json, web, speed, core, member, helpers, pg, absent\n",
            "shop/b.py": "from cloud import store\nfrom . import cart\n",
            "shop/c.py": "try:\n    import yaml\nexcept ImportError:\n    yaml = None\n",
            "shop/d.py": "import typing\nif typing.TYPE_CHECKING:\n    import yaml\n",
            "tests/helper.py": "import yaml\n",
            "scripts/release.py": "import yaml\n",
            "once.py": "import yaml\nif __name__ == '__main__':\n    pass\n",
        }
    )

    assert shop.findings() == []
    shop.edit({"shop/b.py": "from cloud import queue\n"})
    assert told(shop) == [("undeclared", "shop/b.py:1", False)]


def test_an_undeclared_import_that_is_in_doubt_or_not_new_is_only_advice(project, installed):
    shop = project({"pyproject.toml": pyproject("web"), "shop/old.py": "import late, speed\n"})

    shop.edit({"shop/brought.py": "import wire\n", "shop/again.py": "import speed\n"})
    shop.edit({"shop/lazy.py": "def load():\n    import yaml\n"})
    shop.act(lambda: installed.install("late"))

    assert {f["path"]: (f["severity"], f["advice"]) for f in shop.findings()} == {
        "shop/brought.py": ("medium", True),
        "shop/lazy.py": ("medium", True),
        "shop/again.py": ("low", True),
        "shop/old.py": ("low", True),
    }
    assert not shop.stop()


def test_each_file_answers_to_its_nearest_project_and_that_ones_environment(project):
    shop = project(
        {
            "a/pyproject.toml": pyproject("pyyaml", name="a"),
            "b/pyproject.toml": pyproject(name="b"),
            "c/pyproject.toml": '[project]\nname = "c"\n',
            "d/setup.py": "import setuptools\nsetuptools.setup(install_requires=read())\n",
            "e/requirements.txt": "",
        }
    )
    Environment(shop.root / "e/.venv").install("private")

    shop.edit({f"{each}/code.py": "import yaml\nimport private\n" for each in "abcde"})

    assert told(shop) == [
        ("undeclared", "b/code.py:1", False),
        ("undeclared", "c/code.py:1", True),
        ("undeclared", "e/code.py:2", False),
    ]


def test_pins_that_cannot_both_hold_are_a_conflict_across_included_files(project):
    shop = project(
        {"requirements.txt": "wire>=3\n", "requirements-dev.txt": "-r requirements.txt\n"}
    )

    shop.edit({"requirements-dev.txt": b"\xef\xbb\xbf-r requirements.txt\r\nWire<3 # \xc3\xa9\r\n"})

    [finding] = shop.findings()
    assert (finding["subject"], finding["advice"]) == ("requirements-dev.txt:2", False)
    assert (
        finding["message"] == "No version satisfies both Wire<3 and wire>=3 (requirements.txt:1)."
    )


def test_pins_for_other_pythons_platforms_or_extras_do_not_conflict(project):
    shop = project({"pyproject.toml": pyproject()})

    requirements = ['wire<3; python_version < "3.8"', 'wire>=3; python_version >= "3.8"']
    requirements += ['web<2; os_name == "nt"', 'web>=2; os_name != "nt"']
    extras = '[project.optional-dependencies]\nold = ["orm<2"]\nnew = ["orm>=2"]\n'
    shop.edit({"pyproject.toml": pyproject(*requirements, more=extras)})

    assert shop.findings() == []


def test_a_requirement_that_a_pinned_distribution_rules_out_is_binding(project):
    shop = project({"requirements.txt": "web\n"})

    shop.edit({"requirements.txt": "web\nwire<3\n"})
    assert told(shop) == [("contradicted", "requirements.txt:2", True)]
    shop.edit({"requirements.txt": "web==2.0\nwire<3\n"})

    [finding] = shop.findings()
    assert finding["message"] == "wire<3 is required, but web 2.0 needs wire>=3."
    assert not finding["advice"]


def test_what_is_not_installed_yet_is_advice_until_it_is(project, installed):
    shop = project({"pyproject.toml": pyproject("web")})

    shop.edit({"pyproject.toml": pyproject("web>=3", "orm")})

    assert told(shop) == [
        ("missing", "pyproject.toml:5", True),
        ("wrong-version", "pyproject.toml:4", True),
    ]
    shop.act(lambda: installed.install("orm").install("web", "3.0"))
    assert shop.findings() == []


def test_installing_a_version_that_the_project_rules_out_is_binding(project, installed):
    shop = project({"pyproject.toml": pyproject("web>=2")})

    shop.act(lambda: installed.install("web", "1.0"))

    [finding] = shop.findings()
    assert (finding["message"], finding["advice"]) == (
        "web>=2 is required, but 1.0 is installed.",
        False,
    )


def test_it_is_idle_where_nothing_declares_dependencies(project):
    assert project({}).wait()["dependencies"]["idle"]


def test_a_list_of_development_tools_that_is_not_installed_is_one_piece_of_advice(project):
    shop = project({"pyproject.toml": pyproject("web")})

    shop.edit({"requirements-dev.txt": "linter\nformatter\ndocs-builder\n"})

    assert told(shop) == [("missing", "requirements-dev.txt:1", True)]
