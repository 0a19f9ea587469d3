"""The deployment files agree with the product. No container is built or run."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from knockon.client.state_folder import TOKEN_VARIABLES
from knockon.schemas.settings.loading import load_config

TOP = Path(__file__).parents[2]
COMPOSE = yaml.safe_load((TOP / "docker/compose.yaml").read_text())["services"]
POD = yaml.safe_load((TOP / "docker/kubernetes.yaml").read_text())["spec"]["template"]["spec"]
DOCKERFILE = (TOP / "docker/Dockerfile").read_text()
SIDECAR = POD["initContainers"][1]
POD_ENV = {each["name"]: each.get("value", "mqtt://broker") for each in SIDECAR["env"]}


@pytest.mark.parametrize("environ", [COMPOSE["sidecar"]["environment"], POD_ENV])
def test_every_variable_is_one_that_knockon_reads(environ, tmp_path):
    ours = {k: re.sub(r"\$\{\w+:-(.*)\}", r"\1", v) for k, v in environ.items() if "KNOCKON" in k}
    settings = ours.keys() - {"KNOCKON_HOME", *TOKEN_VARIABLES.values()}

    default = load_config(tmp_path, {}, {})
    assert settings
    assert [k for k in settings if load_config(tmp_path, {k: ours[k]}, {}) == default] == []


def test_every_command_line_is_one_that_knockon_takes():
    agent = POD["containers"][0]["command"]
    commands = [COMPOSE[name]["command"] for name in ("sidecar", "history")]

    for command in {*map(tuple, [*commands, SIDECAR["args"], agent[1 : agent.index("--")]])}:
        subprocess.run([sys.executable, "-m", "knockon", *command, "--help"], check=True)


def test_the_image_is_not_root_has_matching_versions_and_publishes_on_loopback_only():
    extras = tomllib.loads((TOP / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    version = re.search(r"ARG FDB_VERSION=((\d+\.\d+)\.\d+)", DOCKERFILE)

    assert re.findall(r"^USER (.*)", DOCKERFILE, re.MULTILINE) == ["10001"]
    assert set(re.search(r'/src\[(.*)\]"', DOCKERFILE)[1].split(",")) <= extras.keys()
    assert extras["fdb"][0].startswith(f"foundationdb>={version[2]},")
    assert COMPOSE["fdb"]["image"].endswith(f"{version[1]}}}")
    ports = [port for service in COMPOSE.values() for port in service.get("ports", ())]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)


@pytest.mark.parametrize(
    ("answer", "code"),
    [("Database created", 0), ("ERROR: Database already exists!", 0), ("Timeout reached", 1)],
)
def test_the_database_is_created_once_and_a_failure_is_not_hidden(tmp_path, answer, code):
    (tmp_path / "fdbcli").write_text(f"#!/bin/sh\necho '{answer}'; exit 1\n")
    (tmp_path / "fdbcli").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.defpath}", "FDB_CLUSTER_FILE_CONTENTS": "a:a@127.0.0.1:1"}

    done = subprocess.run(["sh", TOP / "docker/create-database.sh"], env=env, capture_output=True)

    assert done.returncode == code
