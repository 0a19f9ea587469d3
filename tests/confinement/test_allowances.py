"""A test that lacks something is unchecked, and the lines in the message provide it."""

import os
import re

import pytest

from knockon.errors import KnockonError
from knockon.schemas.settings.loading import load_config
from tests.support import services
from tests.support.levels import on, writable
from tests.support.proving import proves_a_regression
from tests.support.trees import write

SERVED = """\
import socket, cart, pytest


def ask():
    with socket.create_connection(({host!r}, {port})) as connection:
        return connection.recv(2)


def is_up():
    try:
        return ask() == b"ok"
    except OSError:
        return False


{test}
    assert cart.total([1, 2]) == 3
"""


def served(service, test="def test_it():\n    assert ask() == b'ok'", host="localhost"):
    return {"test_served.py": SERVED.format(host=host, port=service.port, test=test)}


def follow_advice(project, note):
    """Restart with the lines that the note gives."""
    lines = (f"{table}.{line}" for line, table in re.findall(r"`([^`]+)` under `\[(\w+)]`", note))
    project.reconfigure("\n".join(lines))


def is_unchecked(project, observer="pytest"):
    seen = project.wait()[observer]
    project.edit({"notes.txt": "Work.\n"})
    project.wait()
    assert (seen["status"], seen["checked"], seen["preexisting"]) == ("partial", False, 0), seen
    assert project.findings(all=True) == []
    return "withheld" in [reason.code for reason in project.assess().reasons]


@on("namespaces", "landlock")
def test_a_test_that_needs_a_service_is_unchecked_until_the_service_is_named(machine, shop, serve):
    service = serve(services.on_fixed_port())
    project = shop(served(service))

    assert is_unchecked(project)
    note = project.wait()["pytest"]["note"]
    assert re.sub(r"\(.*\)", "(…)", note) == (
        "test_served.py::test_it lacked something that checks are confined from (…). If tests may "
        f'really use that, add `network = ["localhost:{service.port}"]` under `[confinement]` in '
        "knockon.toml, and restart Knockon."
    )
    assert service.connections == 0

    follow_advice(project, note)

    assert project.wait()["pytest"]["status"] == "complete"
    assert proves_a_regression(project, "test_served.py::test_it")


@pytest.mark.parametrize(
    "test",
    [
        "def test_it():\n    assert is_up()",
        "def test_it():\n    is_up() or pytest.skip()",
        "@pytest.mark.skipif(not is_up(), reason='')\ndef test_it():",
        "ask()\ndef test_it():",
    ],
)
def test_so_is_one_that_hides_the_refusal_skips_itself_or_does_not_load(shop, serve, test):
    service = serve(services.on_fixed_port())
    project = shop(served(service, test))

    assert is_unchecked(project)
    assert f"localhost:{service.port}" in project.wait()["pytest"]["note"]
    assert proves_a_regression(project)


def test_a_new_test_that_needs_a_service_is_nobodys_fault(shop, serve):
    project = shop()
    project.wait()

    project.edit(served(serve(services.on_fixed_port())))

    assert is_unchecked(project)


def test_a_test_that_fails_for_the_user_too_is_old(shop):
    gone = services.on_fixed_port()
    gone.close()

    seen = shop(served(gone)).wait()["pytest"]

    assert (seen["status"], seen["preexisting"]) == ("complete", 1)


def test_a_refusal_that_a_passing_test_shrugs_off_hides_no_regression(shop, serve):
    project = shop(served(serve(services.on_fixed_port()), "def test_it():\n    is_up()"))

    assert proves_a_regression(project, "test_served.py::test_it")


def test_a_command_that_needs_a_service_is_unchecked_and_can_be_allowed_alone(shop, serve):
    service = serve(services.on_fixed_port())
    run = f"curl -sS --http0.9 --noproxy '*' telnet://localhost:{service.port}"
    table = f'[[observers.command]]\nname = "{{}}"\nrun = "{run}"\n'
    config = table.format("one") + table.format("two") + f'network = ["localhost:{service.port}"]'
    project = shop(only=["one", "two"], config=config)

    assert is_unchecked(project, "one")
    assert (project.wait()["two"]["status"], project.wait()["two"]["preexisting"]) == (
        "complete",
        0,
    )


@on("namespaces")
def test_a_named_service_on_another_address_is_reached_and_no_other(machine, shop, serve):
    named, other = serve(services.on_fixed_port("127.0.0.9")), serve(services.on_fixed_port())
    files = served(named, host="127.0.0.9")
    files["conftest.py"] = f"import socket\nsocket.socket().connect_ex(('127.0.0.1', {other.port}))"
    project = shop(files, config=f"confinement.network = ['127.0.0.9:{named.port}']")

    assert proves_a_regression(project, "test_served.py::test_it")
    assert other.connections == 0


@on("namespaces")
def test_with_the_whole_network_the_secret_files_stay_behind(machine, shop, serve):
    test = "import os\ndef test_it():\n    assert ask() and not os.path.exists('.env')"
    files = served(serve(services.on_fixed_port()), test) | {".env": "KEY=1"}
    project = shop(files, config="confinement.network = true", ignored=[".env"])

    assert proves_a_regression(project, "test_served.py::test_it")


@on("landlock")
@pytest.mark.parametrize("reading", ["open('.env').read()", "os.path.exists('.env') and 'TAX=2'"])
def test_a_test_that_needs_a_withheld_file_is_unchecked_until_it_is_let_in(machine, shop, reading):
    test = f"import os\n\n\ndef test_it():\n    assert ({reading}) == 'TAX=2'\n"
    project = shop({"test_tax.py": test, ".env": "TAX=2"}, ignored=[".env"])

    assert is_unchecked(project)
    assert proves_a_regression(project)
    follow_advice(project, project.wait()["pytest"]["note"])

    assert project.wait()["pytest"]["measures"]["passed"] == 1
    assert project.wait()["pytest"]["checked"]


@on("landlock", "bubblewrap 0.9")
def test_a_test_that_needs_a_folder_is_unchecked_until_it_is_writable(machine, shop, tmp_path):
    write(tmp_path, {"watched0/out/kept": "", "home/.shop/settings": ""})
    tests = (
        "import os\ndef test_writes():\n    open('../out/new', 'w').close()\n"
        "def test_reads():\n    open(os.path.expanduser('~/.shop/settings'))\n"
    )
    project = shop({"test_files.py": tests})

    assert is_unchecked(project)
    follow_advice(project, project.wait()["pytest"]["note"])

    assert project.wait()["pytest"]["measures"]["passed"] == 3
    assert (tmp_path / "watched0/out/new").exists()


@on("namespaces", "landlock")
def test_a_writable_folder_does_not_open_the_workspace_or_the_state_in_it(machine, shop, tmp_path):
    write(tmp_path, {"watched0/out/kept": ""})
    places = ["out/new", "project/litter", "state/project/litter"]
    script = "; ".join(f"touch {tmp_path}/watched0/./{place}" for place in places)
    config = f"confinement.writable = ['{tmp_path}']\n"
    config += f"[[observers.command]]\nname = 'own'\nrun = '{script}'"

    shop(only=["own"], config=config).wait()

    assert [(tmp_path / "watched0" / place).exists() for place in places] == [True, False, False]


def test_a_check_gets_the_credentials_that_committed_code_names_and_no_others(shop, monkeypatch):
    for name in ("SHOP_API_KEY", "CLOUD_SECRET", "CI_TOKEN"):
        monkeypatch.setenv(name, "dummy-value-0123456789")
    monkeypatch.setenv("WAREHOUSE", "postgres://shop:dummy@db.invalid/shop")
    monkeypatch.setenv("MAX_TOKENS", "100")
    test = (
        "import os\ndef test_it():\n    assert os.environ['SHOP_API_KEY']\n"
        "    assert os.environ['MAX_' + 'TOKENS']\n"
        "    assert sum('dummy' in value for value in os.environ.values()) == 1\n"
    )
    project = shop({"test_keys.py": test, ".github/ci.yml": "CI_TOKEN", "README.md": "WAREHOUSE"})
    assert project.wait()["pytest"]["measures"]["passed"] == 2

    project.edit({"test_cloud.py": "import os\ndef test_it():\n    os.environ['CLOUD_SECRET']\n"})

    assert is_unchecked(project)
    assert '`variables = ["CLOUD_SECRET"]`' in project.wait()["pytest"]["note"]


@on("namespaces")
def test_a_database_driver_holds_no_tests_that_cannot_reach_a_database(machine, shop):
    assert proves_a_regression(shop({"requirements.txt": "psycopg\n"}))


@on("namespaces")
def test_a_secret_from_the_env_file_stays_out_of_a_failures_message(machine, shop):
    test = "def test_it():\n    assert open('.env').read().split('=')[1].strip() == ''\n"
    project = shop({".env": "STRIPE_KEY=dummy-value-0123456789\n"}, ignored=[".env"])
    project.wait()

    project.edit({"test_key.py": test})

    (finding,) = project.findings()
    assert finding["message"] == "assert '[redacted]' == ''"


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (
            'network = "localhost:5432"',
            'give a list of services, such as ["localhost:5432"], or true',
        ),
        ('network = ["localhost"]', 'write each service as "HOST:PORT"'),
        ("network = [5432]", 'write each service as "HOST:PORT"'),
        ('network = ["db:99999"]', 'write each service as "HOST:PORT"'),
        ('writable = "data"', "It should be a list"),
        ("of = true", "the nearest known one is 'off'"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(tmp_path, line, fault):
    write(tmp_path, {"knockon.toml": f"[confinement]\n{line}\n"})

    with pytest.raises(KnockonError, match=re.escape(fault)):
        load_config(tmp_path, {}, {})


@on("namespaces")
@pytest.mark.parametrize(
    ("path", "content", "config"),
    [
        (".env", "STRIPE_KEY={}", "snapshots.exclude = ['.env']"),
        ("secrets.toml", 'api_key = "{}"', ""),
        (".netrc", "machine shop.invalid login shop password {}", ""),
        (".npmrc", "//shop.invalid/:_authToken={}", ""),
        (".pgpass", "*:5432:shop:shop:{}", ""),
    ],
)
def test_nor_does_one_from_any_other_secret_file_even_if_shortened(
    machine, shop, path, content, config
):
    secret = "MarkerAlphaBravoCharlieDeltaEchoFoxtrotGolfHotelMarker"
    test = (
        f"import re\ndef test_it():\n    value = re.search('M.*r', open({path!r}).read())[0]\n"
        "    assert value == 'x'\n"
    )
    project = shop({path: content.format(secret)}, ignored=[path], config=config)
    project.wait()

    project.edit({"test_key.py": test})

    assert project.findings()[0]["message"] == "assert '[redacted]' == 'x'"
    assert "Marker" not in repr(project.runtime.state.log.after(0, limit=1000))


def test_a_credential_that_code_spells_in_lower_case_or_the_env_file_has_is_kept(shop, monkeypatch):
    monkeypatch.setenv("API_KEY", "dummy-value-0123456789")
    monkeypatch.setenv("DATABASE_URL", "postgres://shop:dummy@localhost/throwaway")
    test = "import os\ndef test_api_key():\n    api_key = 'dummy'\n"
    test += "    assert sum(api_key in value for value in os.environ.values()) == 2\n"
    project = shop({"test_keys.py": test, ".env": "DATABASE_URL=real"}, ignored=[".env"])

    assert project.wait()["pytest"]["measures"]["passed"] == 2


@on("namespaces", "landlock")
def test_a_test_that_writes_to_a_file_too_large_to_copy_is_unchecked(machine, shop):
    files = {"test_big.py": "def test_it():\n    open('big.bin', 'r+b')\n"}
    project = shop(files, config="snapshots.max_file_mb = 1")
    os.truncate(os.open(project.root / "big.bin", os.O_CREAT | os.O_WRONLY, 0o644), 65 * 2**20)

    assert is_unchecked(project)
    follow_advice(project, project.wait()["pytest"]["note"])

    assert project.wait()["pytest"]["measures"]["passed"] == 2


@on("namespaces", "landlock")
def test_a_projects_own_refusal_is_a_regression(machine, shop, tmp_path):
    project = shop()
    project.wait()

    raising = f"raise ValueError('Permission denied for {tmp_path}/users')"
    action = project.replace("cart.py", "return sum(prices)", raising)

    assert [f["causes"][0]["action"] for f in project.findings()] == [action]


def test_a_missing_folder_is_made_but_none_in_the_place_of_a_socket(shop, tmp_path):
    shop(config=writable(tmp_path / "new", tmp_path / "docker.sock")).wait()

    assert ((tmp_path / "new").is_dir(), (tmp_path / "docker.sock").exists()) == (True, False)
