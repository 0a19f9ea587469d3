"""Makes this machine look like one with a weaker level of confinement. The level itself is real."""

import json
import os
import shutil

import pytest

from knockon.confinement import landlock
from tests.end_to_end.agents import require
from tests.support.trees import write

MACHINES = {
    "namespaces": "namespaces",
    "bubblewrap 0.9": "namespaces",
    "landlock": "landlock",
    "linux 6.8": "landlock",
    "none": "none",
}
"""Each kind of machine, with the level that it gets."""
CONFINING = [name for name, level in MACHINES.items() if level != "none"]

_BROKEN = "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n"
_WITHOUT_OVERLAYS = """#!/bin/sh
for word; do
    [ "$word" = --overlay-src ] && echo 'bwrap: Unknown option --overlay-src' >&2 && exit 1
done
exec {} "$@"
"""


def on(*machines):
    """Runs a test that uses the `machine` fixture on each of these."""
    return pytest.mark.parametrize("machine", machines, indirect=True)


def pretend(machine, folder, monkeypatch):
    if MACHINES[machine] == "namespaces":
        require(shutil.which("bwrap"), "bubblewrap is not installed")
    elif machine != "none":
        require(landlock.abi() >= landlock.TCP_ABI, "this kernel has no Landlock for TCP")
    if machine != "namespaces":
        older = _WITHOUT_OVERLAYS.format(shutil.which("bwrap"))
        write(folder, {"bwrap": older if machine == "bubblewrap 0.9" else _BROKEN})
        (folder / "bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    if machine in ("linux 6.8", "none"):
        monkeypatch.setattr(landlock, "abi", lambda: 0 if machine == "none" else landlock.TCP_ABI)


def writable(*places):
    """Settings that let checks write there, as those do that note each of their runs."""
    return f"\n[confinement]\nwritable = {json.dumps(list(map(str, places)))}\n"
