import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, (argv, done.stdout, done.stderr)
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


def repository(folder):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.install
@pytest.mark.parametrize("source", [wheel, repository])
def test_an_installed_knockon_runs_its_demo_outside_the_checkout(source, tmp_path):
    programs = tmp_path / "environment/bin"
    run(sys.executable, "-m", "venv", programs.parent)
    pins = ["--constraint", CHECKOUT / "requirements-dev.txt"]
    run(programs / "python", "-m", "pip", "install", "--no-compile", *pins, source(tmp_path))
    (tmp_path / "home").mkdir()
    env = {"PATH": os.defpath, "HOME": str(tmp_path / "home")}

    report = json.loads(run(programs / "knockon", "demo", "--json", cwd=tmp_path, env=env))

    (licence,) = programs.parent.glob("lib/*/site-packages/knockon-*.dist-info/licenses/LICENSE")
    assert licence.read_text().startswith("MIT License")
    assert report["outcome"] == "verified"
    assert {"imports", "pytest"} <= {finding["observer"] for finding in report["findings"]}
    assert any(action["undoes"] for action in report["actions"])
