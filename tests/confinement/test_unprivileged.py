import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

NOBODY = 65534


@pytest.mark.daemon
@pytest.mark.skipif(os.geteuid() != 0, reason="the tests of harm run unprivileged as it is")
def test_the_tests_of_harm_pass_for_an_unprivileged_user(pytestconfig):
    """Folders that only root may enter are replaced, for this run, by what it needs of them."""
    needed = [Path(sys.base_prefix), Path(sys.prefix), pytestconfig.rootpath]
    closed = {f for place in needed for f in place.parents if not f.stat().st_mode & 0o001}
    argv = ["bwrap", "--dev-bind", "/", "/"]
    argv += (word for folder in sorted(closed) for word in ("--tmpfs", folder))
    for place in (each for each in needed if closed.intersection(each.parents)):
        argv += (word for folder in reversed(place.parents) for word in ("--dir", folder))
        argv += ["--ro-bind", place, place]
    argv += ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    argv += [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, NOBODY, NOBODY)
        env = {"PATH": os.environ["PATH"], "HOME": home, "CI": os.environ.get("CI", "")}
        argv += [f"--basetemp={home}/t", "tests/confinement/test_harm.py"]
        done = subprocess.run(argv, cwd=pytestconfig.rootpath, env=env, capture_output=True)

    assert done.returncode == 0, (done.stdout + done.stderr).decode()
