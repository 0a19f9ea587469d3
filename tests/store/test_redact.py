import json
import re
import subprocess
import sys

import psutil
import pytest

from knockon.store.redact import Redactor
from knockon.workspace.secret_contents import dotenv_variables, teach
from tests.support.disk import events_as_stored
from tests.support.trees import write

SECRET = "q7Zp2Lw9Xk4Tn8Rb"


@pytest.mark.parametrize(
    "template",
    [
        "export API_TOKEN={} && make",
        "PGPASSWORD={} psql",
        "AWS_SECRET_ACCESS_KEY={} aws s3 ls",
        "psql postgresql://me:{}@db/shop",
        "git clone https://{}@example.invalid/shop.git",
        "curl -H 'Authorization: Bearer {}' url",
        "curl -s -u me:{} url",
        "mysql -u root -p{} shop",
        "deploy --api-key {} --fast",
        '{{"password": "{}", "user": "me"}}',
        "db_password: {}",
        "client = Client(api_key='{}')",
        "GITHUB_PAT={} gh pr list",
        "MYSQL_PWD={} mysql shop",
        "machine h.invalid\n  login ci\n  password {}",
        "db.invalid:5432:shop:ci:{}",
        "//registry.invalid/:_auth={}",
    ],
)
def test_a_secret_is_known_by_its_place_and_the_rest_stays(template):
    clean = Redactor().text(template.format(SECRET))
    assert clean == template.format("[redacted]") == Redactor().text(clean)


@pytest.mark.parametrize(
    "secret",
    [
        "ghp_" + SECRET * 2,
        "sk-ant-" + SECRET * 2,
        "AKIA" + SECRET.upper(),
        f"eyJ{SECRET}.eyJ{SECRET}.{SECRET}",
        f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n-----END RSA PRIVATE KEY-----",
    ],
    ids=["github", "anthropic", "aws", "jwt", "pem"],
)
def test_a_secret_is_known_by_its_shape(secret):
    assert Redactor().text(f"got {secret}, oddly") == "got [redacted], oddly"


@pytest.mark.parametrize(
    "text",
    [
        "def login(user: str, password: str, token: Token | None = None) -> None:",
        "connect(token=token, api_key=settings.api_key, max_tokens=100000)",
        "token = tokens[0]; secret = os.environ['SECRET']",
        'Argument "password" has incompatible type "int"; expected "str"',
        "SyntaxError: unexpected token: identifier",
        "tests/test_postgres.py::test_password_reset[user1]",
        "git clone git@example.invalid:shop.git && curl http://localhost:8000/a@b",
        "mkdir -p build && pip install task-queue-with-a-long-name",
        "rm sk-learn-pipeline-notebook-notes.md",
        "deploy --token * --fast",
        "API_TOKEN=$API_TOKEN make deploy",
        'headers = {"Authorization": f"Bearer {token}"}',
    ],
)
def test_ordinary_code_and_messages_are_left_alone(text):
    redactor = Redactor()
    redactor.learn({"POSTGRES_PASSWORD": "postgres", "DB_PASS": "password", "APP": "identifier"})
    assert redactor.text(text) == text


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        *((name, "tr0ub4dor", "tr0ub4dor") for name in ("GITHUB_PAT", "MYSQL_PWD", "DB_PW")),
        *((name, "tr0ub4dor", "tr0ub4dor") for name in ("CI_JWT", "NEXUS_CREDS", "SSHPASS")),
        ("ANYTHING", f"{SECRET}Yy3c", f"{SECRET}Yy3c"),
        ("DATABASE_URL", "postgres://me:tr0ub%404dor@db/shop", "tr0ub@4dor"),
        ("SLACK_WEBHOOK_URL", f"https://h.invalid/services/{SECRET}Yy3c", f"{SECRET}Yy3c"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=b,Authorization=Basic%20tr0ub4dor", "tr0ub4dor"),
        ("API_TOKEN", "it's\\né-x", "it's\\\\n\\u00e9-x"),
    ],
)
def test_a_variables_secret_is_known_by_its_name_or_its_look(name, value, secret):
    redactor = Redactor()
    redactor.learn({name: value})

    assert redactor.text(f"got <{secret}>") == "got <[redacted]>"


@pytest.mark.parametrize("secret", [f"{SECRET}Yy3cMm5eUu1gHh6jDd0s", "correcthorsebatterystaple"])
@pytest.mark.parametrize(
    "template",
    [
        "assert '{0:.12}...{1}' == 'x'",
        "AssertionError: '{0:.4}[30 chars]{2}' != 'x'",
        "expected '{0:.10}…' to be 'x'",
        "E         - x\nE         + {1}\nE         ? ^^",
        "a clipped message that ends in {0:.15}",
    ],
    ids=["pytest", "unittest", "vitest", "diff", "clipped"],
)
def test_no_piece_of_a_shortened_secret_is_left(template, secret):
    redactor = Redactor()
    redactor.learn({"API_TOKEN": secret})

    clean = redactor.text(template.format(secret, secret[-13:], secret[-4:]))

    assert clean == re.sub(r"\{.*}", "[redacted]", template)


@pytest.mark.parametrize(
    "shortened", ["ghp_q7Zp2Lw9...k4Tn8Rb", "ghp_[32 chars]n8Rb", "sk-ant-q7…"]
)
def test_a_shortened_token_is_known_by_its_shape(shortened):
    assert Redactor().text(f"assert '{shortened}' == 1") == "assert '[redacted]' == 1"


def test_a_setting_that_only_says_where_a_secret_is_stays_readable():
    locations = {"TOKEN_URL": "https://h.invalid/oauth", "SECRET_KEY_FILE": "config/signing.txt"}
    locations["CACHE_KEY"] = "60ed7bd286c5" * 3
    redactor = Redactor()

    redactor.learn(locations)

    assert [redactor.text(value) for value in locations.values()] == list(locations.values())


def test_a_password_that_is_the_projects_name_stays_in_the_names_of_files_and_tests():
    redactor = Redactor()
    redactor.learn({"DB_PASSWORD": "shop_backend", "API_TOKEN": SECRET})
    names = "shop_backend/db.py broke tests/test_shop_backend.py::test_shop_backend"

    assert redactor.text(names) == names
    assert redactor.text(f"'shop_backend' in {SECRET}.py") == "'[redacted]' in [redacted].py"


def test_words_paths_and_ids_that_a_secret_shares_are_left_alone():
    commit = "48d1fc0a9be2c7d35f6e01b8a4c9d7e2f3a5b6c1"
    redactor = Redactor()
    redactor.learn({"SECRET_KEY": "development-database-key-1", "API_TOKEN": "test_password_123"})
    redactor.learn({"GITHUB_SHA": commit, "PWD": "/srv/shop", "MODEL": "claude-sonnet-4-20250514"})
    redactor.learn({"SENTRY_DSN": f"postgres://me:{SECRET}@localhost:5432/shop_orders2"})
    text = (
        f"running test... test_password_reset at {commit} in /srv/shop/database-key.py with "
        "claude-sonnet-4-20250514 on localhost:5432/shop_orders2 at 12:5432:10:11:12 in development"
    )
    record = {"path": f"keys/{SECRET}", "blob": SECRET, "message": SECRET}

    assert redactor.text(text) == text
    assert redactor.document(record) == record | {"message": "[redacted]"}


def test_what_real_test_runners_leave_of_secrets_is_not_logged_and_ps_shows_none(
    watch, monkeypatch
):
    secrets = {"GITHUB_PAT": SECRET[::-1], "API_TOKEN": f"{SECRET}Yy3cMm5eUu1gHh6jDd0s" * 3}
    secrets["FROM_SETTINGS_TOKEN"] = "Aa9Bb8Cc7Dd6Ee5Ff4Gg3Hh2Ii1Jj0KkLlMmNn"
    monkeypatch.setenv("GITHUB_PAT", secrets["GITHUB_PAT"])
    monkeypatch.setenv("API_TOKEN", secrets["API_TOKEN"])
    config = (
        '[confinement]\nvariables = ["GITHUB_PAT", "API_TOKEN"]\n[observers.pytest]\n'
        f'env = {{ FROM_SETTINGS_TOKEN = "{secrets["FROM_SETTINGS_TOKEN"]}" }}\n'
    )
    project = watch({"test_it.py": "def test_it():\n    pass\n"}, only=["pytest"], config=config)
    project.wait()
    checks = ["assert v == 'x'", "assert v == v[:-1] + '!'", "TestCase().assertEqual(v, 'x' * 90)"]
    checks.append("raise OSError('.' * 480 + v)")
    tests = (
        f"def test_{name}_{n}():\n    v = os.environ['{name}']\n    {check}\n"
        for name in secrets
        for n, check in enumerate(checks)
    )

    project.edit({"test_env.py": "import os\nfrom unittest import TestCase\n" + "".join(tests)})

    project.wait()
    details = [each.sighting.detail for each in project.runtime.state.catalog.findings()]
    assert ["[redacted]" in detail for detail in details] == [True] * 12
    logged = repr(project.runtime.state.log.after(0, limit=1000))
    command_lines = [each.cmdline() for each in psutil.Process().children(recursive=True)]
    assert "worker.py" in repr(command_lines)
    pieces = {value[at : at + 6] for value in secrets.values() for at in range(len(value) - 5)}
    assert [piece for piece in pieces if piece in logged + repr(command_lines)] == []


def test_a_summary_never_ends_in_half_a_secret():
    token = "ghp_" + SECRET * 2
    key = f"-----BEGIN PRIVATE KEY-----{'k' * 4000}-----END PRIVATE KEY----- "
    for lead in ("", key):
        for gap in range(1, 60):
            assert "ghp_" not in Redactor().summary(lead + " " * gap + token, 60)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("path", "template"),
    [(".env", "A={}\r\n"), (".vault-token", "{}\r\n"), (".pgpass", "h:1:db:me:{}\r\n")],
)
def test_a_secret_file_with_a_byte_order_mark_is_learnt_whole(path, template, encoding):
    redactor = Redactor()

    teach(redactor, path, template.format(SECRET).encode(encoding))

    assert redactor.text(f"saw {SECRET} there") == "saw [redacted] there"


def test_dotenv_values_are_read_line_by_line():
    content = b"\xef\xbb\xbfEMPTY=\r\nexport A='x # y'\r\nB = \"z\" # note\nC=w # note\n# D=1\n"
    assert dotenv_variables(content) == [("EMPTY", ""), ("A", "x # y"), ("B", "z"), ("C", "w")]


@pytest.mark.parametrize(
    "unit", ["\n", " ", "a", "eyJ-", "token_", "://a:", "curl ", "mysql ", "--", "-----BEGIN "]
)
def test_a_repetitive_megabyte_is_got_through(unit):
    text = "A=b" + unit * (2**20 // len(unit)) + "."
    assert Redactor().text(text) == text
    assert [name for name, _ in dotenv_variables(text.encode())] == ["A"]


def test_planted_secrets_reach_no_log_and_no_screen(make_project):
    planted = {name: f"{name}{SECRET}" for name in ("env", "odd", "new", "url", "arg", "why")}
    test = f"def test_it():\n    raise OSError({planted['env'][::-1]!r}[::-1])\n"
    files = {
        ".env": f"SERVICE_TOKEN={planted['env']}\nSTRIPE={planted['odd']}\n",
        "test_it.py": "def test_it():\n    pass\n",
    }
    project = make_project(files, only=["pytest"])
    project.git("init")
    project.git("remote", "add", "origin", f"https://me:{planted['url']}@example.invalid/a.git")
    project.start().wait()
    command = f"cat .env | head -1; true --password {planted['arg']}"
    project.cli("exec", "--intent", f"use token={planted['why']}", "--", "sh", "-c", command)
    with project.sidecar.action("edit") as action:
        write(project.root, {".env": f"STRIPE={planted['new']}\n", "test_it.py": test})
    (finding,) = project.findings()

    shown = [project.json("show", each) for each in ("a1", action.id)]
    shown += [project.json("why", finding["id"]), project.undo(action.id, dry_run=True)]
    assert "[redacted]" in finding["message"]
    assert "+STRIPE=[redacted]" in shown[1]["diff"]
    assert shown[0]["repository"] == "https://example.invalid/a.git"
    state = project.connection.state
    stored = [path.read_bytes() for path in (*state.glob("log.sqlite*"), state / "daemon.log")]
    everything = json.dumps(shown).encode() + b"".join(stored) + events_as_stored(state)
    assert [name for name, value in planted.items() if value.encode() in everything] == []


def test_a_traceback_in_the_daemons_log_is_redacted(tmp_path):
    script = (
        "import logging, pathlib, structlog\n"
        "from knockon.daemon.logs import start_logging\n"
        "from knockon.store.redact import Redactor\n"
        "start_logging(pathlib.Path(), Redactor())\n"
        f"error = ValueError('API_TOKEN={SECRET}')\n"
        "structlog.get_logger().error('ours', exc_info=error)\n"
        "logging.getLogger('uvicorn').error('theirs', exc_info=error)\n"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

    lines = map(json.loads, (tmp_path / "daemon.log").read_text().splitlines())
    assert [line["exception"] for line in lines] == ["ValueError: API_TOKEN=[redacted]"] * 2
