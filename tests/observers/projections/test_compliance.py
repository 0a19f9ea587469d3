import re
import tomllib
from pathlib import Path

import pytest

from knockon.errors import KnockonError
from knockon.observers.projections.compliance import LicenceVerdict, judge, licences_of
from knockon.project.installed import Environment as Installed
from knockon.schemas.settings.loading import load_config
from knockon.schemas.settings.observers import AuditSettings, ComplianceSettings, ImportBan
from knockon.schemas.settings.root import Config
from tests.support.installs import Environment, pyproject

DOCS = Path(__file__).parents[3] / "docs"
FILES = {"shop/__init__.py": "", "shop/old.py": "import pickle\n", "migrations/1.sql": "a\n"}
RULES = r"""[observers.compliance]
protected = ["migrations/**"]
forbidden_imports = ["pickle", "os.system", {module = "shop.db", paths = ["shop/web/"]}]
forbidden_patterns = [{pattern = '^\s*print\(.*\)$', exempt = ["cli.py"], reason = "Log it."}]
"""
OSI = "Classifier: License :: OSI Approved :: "


def test_a_broken_rule_sends_the_agent_back_and_shows_in_the_posture(watch):
    shop = watch(FILES, only=["compliance"], config=RULES)

    action = shop.edit(
        {
            "shop/a.py": b"\xef\xbb\xbffrom pickle import a, b\r\n\r\nprint('\xc3\xa9')\r\n",
            "shop/b.py": "import os\nos.system('ls')\n",
            "shop/web/__init__.py": "from .. import db\n",
            "migrations/1.sql": None,
        }
    )

    findings = shop.findings()
    assert {f["subject"]: f["message"] for f in findings} == {
        "shop/a.py:1": "pickle is a forbidden import.",
        "shop/a.py:3": r"This line matches the forbidden pattern `^\s*print\(.*\)$`. Log it.",
        "shop/b.py:2": "os.system is a forbidden import.",
        "shop/web/__init__.py:1": "shop.db is a forbidden import.",
        "migrations/1.sql": (
            "migrations/1.sql is protected, and was deleted. Take that change back."
        ),
    }
    assert {(f["verdict"], f["causes"][0]["action"]) for f in findings} == {("confirmed", action)}
    assert "forbidden import" in shop.stop()
    assert shop.wait()["compliance"]["measures"]["violations"] == 6
    shop.edit({"shop/b.py": "def broken(:\n"})
    assert (len(shop.findings()), shop.wait()["compliance"]["measures"]["violations"]) == (5, 6)
    shop.edit(dict.fromkeys(["shop/a.py", "shop/b.py", "shop/web/__init__.py"]) | FILES)
    assert shop.findings() == []
    [projection] = shop.wait()["compliance"]["projections"]
    assert "1 now, and not enough data to look 2 weeks ahead" in projection["text"]


def test_look_alikes_break_no_rule(watch):
    shop = watch(FILES, only=["compliance"], config=RULES)

    shop.edit(
        {
            "shop/old.py": "# Moved down.\nimport pickle\n",
            "shop/a.py": "import pickletools, os.path\nfrom . import db, pickle\n'import pickle'\n",
            "cli.py": "print(1)\n",
            "logo.png": b"\0\nprint(1)\n",
            "docs/migrations.md": "",
        }
    )

    assert shop.findings() == []


def test_a_setting_makes_violations_advice(watch):
    shop = watch(FILES, only=["compliance"], config=RULES + "binding = false")

    shop.edit({"migrations/2.sql": ""})

    assert [f["advice"] for f in shop.findings()] == [True]
    assert not shop.stop()


def test_it_is_idle_with_no_rules(watch):
    assert watch(FILES, only=["compliance"]).wait()["compliance"]["idle"]


def test_a_pattern_that_never_finishes_is_named_and_the_other_rules_still_hold(watch):
    config = "[observers.compliance]\nforbidden_patterns = ['(a|aa)+$']\nprotected = ['*.sql']"
    shop = watch(FILES, only=["compliance"], config=config)
    shop.wait()

    shop.edit({"a.txt": "a" * 200 + "!", "b.txt": "a" * 200 + "!", "migrations/1.sql": "b\n"})

    compliance = shop.wait()["compliance"]
    assert not compliance["checked"]
    assert compliance["note"] == (
        "The forbidden pattern `(a|aa)+$` took over 2 s on a.txt. Simplify it, or exempt that "
        "file, and restart Knockon."
    )
    assert [f["rule"] for f in shop.findings()] == ["protected"]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("forbidden_patterns = ['(']", "it is not a regular expression"),
        ("forbidden_patterns = ['a*']", "it matches empty text"),
        ("forbidden_imports = ['python-dateutil']", "give the name that Python imports"),
        ("allowed_licences = ['MIT OR ISC']", "give one SPDX identifier"),
        ("protected = ['!']", "write it as a line of .gitignore"),
    ],
)
def test_a_bad_rule_is_an_error_at_start(tmp_path, line, advice):
    (tmp_path / "knockon.toml").write_text(f"[observers.compliance]\n{line}\n")

    with pytest.raises(KnockonError, match=advice):
        load_config(tmp_path, {}, {})


def test_a_new_dependency_needs_an_allowed_licence(watch, tmp_path):
    installed = Environment(tmp_path / "environment")
    for name, licence in {"fine": "MIT", "viral": "GPL-3.0-only", "waived": "GPL-3.0-only"}.items():
        installed.install(name, metadata=f"License-Expression: {licence}")
    rules = '[observers.compliance]\nallowed_licences = ["MIT"]\nexempt_packages = ["Waived"]'
    files = {"pyproject.toml": pyproject("late")}
    shop = watch(files, only=["compliance"], config=installed.config + rules)
    shop.wait()

    shop.edit({"pyproject.toml": pyproject("late", "fine", "viral", "waived", "absent")})
    shop.act(lambda: installed.install("late", metadata="License: GPLv2"))

    assert {f["message"]: f["advice"] for f in shop.findings()} == {
        "viral is licensed under GPL-3.0-only, which the rules do not allow.": False,
        "late is licensed under GPL-2.0, which the rules do not allow.": True,
        "absent is not installed, so its licence could not be checked.": True,
    }


@pytest.mark.parametrize(
    ("metadata", "allowed", "denied", "expected"),
    [
        ("License-Expression: MIT OR GPL-3.0-only", [], ["GPL"], "FINE"),
        ("License-Expression: (MIT OR ISC) AND GPL-2.0-or-later", [], ["GPL"], "BARRED"),
        ("License-Expression: GPL-2.0-only AND ISC OR MIT", ["MIT"], [], "FINE"),
        ("License-Expression: LGPL-3.0-only", [], ["GPL"], "FINE"),
        ("License-Expression: LGPL-3.0-only", [], ["*GPL*"], "BARRED"),
        ("License-Expression: Apache-2.0 WITH LLVM-exception", ["apache-2.0"], [], "FINE"),
        (f"{OSI}GNU General Public License v3 (GPLv3)", [], ["GPL-3.0"], "BARRED"),
        (f"{OSI}GNU Lesser General Public License v3 (LGPLv3)", [], ["GPL"], "FINE"),
        (f"{OSI}BSD License", ["BSD-3-Clause"], [], "UNCLEAR"),
        (f"License: new BSD\n{OSI}BSD License", ["BSD-3-Clause"], [], "FINE"),
        (f"{OSI}MIT License\n{OSI}GNU General Public License (GPL)", [], ["GPL"], "UNCLEAR"),
        ("License: Apache License, Version 2.0", ["Apache-2.0"], [], "FINE"),
        ("License: see the file", ["MIT"], [], "UNCLEAR"),
    ],
)
def test_licences_are_read_from_expressions_classifiers_and_text(
    tmp_path, metadata, allowed, denied, expected
):
    (tmp_path / "METADATA").write_text(f"Name: a\nVersion: 1\n{metadata}\n")
    distribution = Installed([str(tmp_path)], (3, 11)).installed["a"]

    assert judge(licences_of(distribution), allowed, denied) is LicenceVerdict[expected]


def test_a_violation_fails_check_and_the_gate_asks_about_protected_paths(make_project):
    project = make_project(FILES, only=["compliance"], config=RULES + "ask = true\n")
    project.start()

    assert project.json("predict", "--", "echo b > migrations/1.sql")["decision"] == "ask"
    assert project.json("predict", "--", "cat migrations/1.sql")["decision"] == "allow"
    project.cli("check", code=0)
    project.edit({"shop/new.py": "import pickle\n"})
    assert "pickle is a forbidden import" in project.cli("check", code=1).stdout


def test_the_manual_has_valid_examples_and_every_setting():
    pages = {"compliance.md": (ComplianceSettings, ImportBan), "dependencies.md": (AuditSettings,)}
    for name, tables in pages.items():
        page = (DOCS / name).read_text()
        Config.model_validate(tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]))
        keys = [key for table in tables for key in table.__annotations__ if key != "short_for"]
        assert [key for key in keys if f"`{key}`" not in page] == []
