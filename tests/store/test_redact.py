import json
import subprocess
import sys

import pytest

from knockon.store.redact import Redactor, dotenv_variables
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
        "API_TOKEN=$API_TOKEN make deploy",
        'headers = {"Authorization": f"Bearer {token}"}',
    ],
)
def test_ordinary_code_and_messages_are_left_alone(text):
    redactor = Redactor()
    redactor.learn({"POSTGRES_PASSWORD": "postgres", "DB_PASS": "password", "APP": "identifier"})
    assert redactor.text(text) == text


def test_a_summary_never_ends_in_half_a_secret():
    token = "ghp_" + SECRET * 2
    key = f"-----BEGIN PRIVATE KEY-----{'k' * 4000}-----END PRIVATE KEY----- "
    for lead in ("", key):
        for gap in range(1, 60):
            assert "ghp_" not in Redactor().summary(lead + " " * gap + token, 60)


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
    everything = json.dumps(shown).encode() + b"".join(stored)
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
