import base64
import hashlib

import pytest

from knockon.observers.security import secrets_in
from tests.support.disk import events_as_stored

# Made here, so that no scanner takes this file for a leak.
NOISE = base64.b64encode(hashlib.sha512(b"a").digest(), b"Zq").decode()
TOKEN = "ghp_" + NOISE[:36]
KEY_HEADER = "-----BEGIN " + "PRIVATE KEY-----"
IMPORTS = "import os, pickle, shlex, subprocess\nimport requests, yaml\n"
UNSAFE = {
    "S602": 'subprocess.run(f"ls {name}", shell=True)',
    "S605": 'os.system("ls " + name)',
    "S307": "eval(name)",
    "S102": "exec(name)",
    "S506": "yaml.load(name, Loader=yaml.Loader)",
    "S501": "requests.get(name, verify=False, timeout=1)",
    "S608": "db.execute(f\"SELECT * FROM users WHERE name = '{name}'\")",
}
HARMLESS = [
    'subprocess.run(["ls", name])',
    'subprocess.run("ls | wc", shell=True)',
    'subprocess.run(f"ls {shlex.quote(name)} | wc", shell=True)',
    "yaml.safe_load(name)",
    'db.execute("SELECT * FROM users WHERE name = ?", (name,))',
    'db.execute(f"SELECT * FROM {TABLE} WHERE id IN ({placeholders})", name)',
    "assert name",
    "eval(name)  # noqa: S307",
]


def function(lines):
    return IMPORTS + "def f(name, db):\n" + "".join(f"    {line}\n" for line in lines)


def test_unsafe_code_sends_the_agent_back_whatever_the_project_ignores(watch):
    files = {"ruff.toml": "fix = true\nexclude = ['*.py']\n", "old.py": "eval(input())\n"}
    project = watch(files, only=["security"])
    project.edit({"notes.txt": "a"})
    text = "\ufeff# é\n" + function([*UNSAFE.values(), "pickle.loads(name)"])
    project.edit({"app.py": text.replace("\n", "\r\n")})

    findings = project.findings()
    assert [(each["rule"], each["line"], each["advice"]) for each in findings] == [
        *((rule, line, False) for line, rule in enumerate(UNSAFE, 5)),
        ("S301", 12, True),
    ]
    assert "Knockon: 7 problems in app.py" in project.stop()


def test_safe_look_alikes_and_tests_trouble_nobody(watch):
    project = watch({".gitignore": "local/\n"}, only=["security"])
    unsafe = function(UNSAFE.values())
    project.edit({"app.py": function(HARMLESS), "tests/test_a.py": unsafe, "local/a.py": unsafe})

    assert {(each["advice"], each["severity"]) for each in project.findings()} == {(True, "low")}
    assert project.stop() == ""


def test_a_finding_stays_open_while_its_file_does_not_parse(watch):
    project = watch({"app.py": ""}, only=["security"])
    project.edit({"app.py": "eval(input())\n"})
    before = project.findings()
    project.edit({"app.py": "eval(input())\ndef (\n"})

    assert project.findings() == before != []


def test_a_new_secret_is_reported_and_never_repeated(watch):
    password = NOISE[40:70]
    old = f"token: ghp_{NOISE[20:56]}\n"
    project = watch({".gitignore": "local.yml\n", "old.yml": old}, only=["security"])
    project.edit({"local.yml": f"token: {TOKEN}\n", "old.yml": f"name: a\n{old}"})
    assert project.findings() == []

    project.edit({"deploy.sh": f"#!/bin/sh\nlogin {TOKEN}\n", "app.py": f'SECRET = "{password}"\n'})
    findings, reason = project.findings(), project.stop()
    assert [each["subject"] for each in findings] == ["app.py:1", "deploy.sh:2"]
    assert findings[1]["message"] == (
        "An access token is in a file that git does not ignore. "
        "Read it from the environment instead."
    )
    state = project.runtime.state.folder
    stored = [events_as_stored(state), *(p.read_bytes() for p in state.iterdir() if p.is_file())]
    written = f"{findings} {reason} {stored}"
    assert "git does not ignore" in str(stored)
    assert TOKEN[4:20] not in written
    assert password[:16] not in written


@pytest.mark.parametrize(
    "text",
    [
        TOKEN,
        "id = AKIA" + NOISE.upper()[:16],
        f"{KEY_HEADER}\n{NOISE[:64]}\n",
        f'HEADER = "{KEY_HEADER}"\n\n{TOKEN[:4]}{NOISE[:30]}',
        f'"aws_secret_access_key": "{NOISE[:40]}"',
        f"DB_PASSWORD={NOISE[:24]}",
        f"postgres://app:{NOISE[:24]}@db.shop.io/app",
    ],
    ids=range(7),
)
def test_a_secret_is_known_by_its_shape_or_its_name(text):
    assert [secret.certain for secret in secrets_in(text)] == [True]


@pytest.mark.parametrize(
    "text",
    [
        "AKIA" + "IOSFODNN7EXAMPLE",
        "ghp_" + "x" * 36,
        "ghp_" + "abcdefghijklmnopqrstuvwxyz0123456789",
        "sk-your-api-key-goes-right-here",
        'class="sk-toggleable-label-arrow-fitted"',
        f'if text.startswith("{KEY_HEADER}"):',
        'password = os.environ["DB_PASSWORD"]',
        "token = base64_encoded_value2",
        'api_key = "${API_KEY_2024}"',
        'password = "changeme123"',
        "postgres://app:hunter2hunter@localhost/app",
        f'sha256 = "{NOISE[:40]}"',
        f"{TOKEN}  # pragma: allowlist secret",
    ],
    ids=range(13),
)
def test_placeholders_and_examples_are_no_secrets(text):
    assert secrets_in(text) == ()
