"""The servers on this machine, which checks are kept from. None of them is contacted."""

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

SOCKET_VARIABLES = (
    *("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "DOCKER_HOST", "CONTAINER_HOST", "TMUX"),
    *("NVIM", "VSCODE_IPC_HOOK_CLI", "KITTY_LISTEN_ON", "WEZTERM_UNIX_SOCKET", "WSL_INTEROP"),
)
"""They name sockets whose servers would act outside a sandbox for whoever asks."""
_LINUX_LISTENER = re.compile(rb"^ *\d+: \w+:(\w{4}) \w+:0000 0A ", re.MULTILINE)
_MACOS_LISTENER = re.compile(rb"^tcp\S* +\d+ +\d+ +\S*\.(\d+) +\S+ +LISTEN", re.MULTILINE)
_BOUND_PATH = re.compile(rb"^\w+: (?:\w+ +){6}(/.*)$", re.MULTILINE)


def listening_ports() -> frozenset[int]:
    if sys.platform == "darwin":
        listing = subprocess.run(["/usr/sbin/netstat", "-anp", "tcp"], capture_output=True).stdout
        return frozenset(map(int, _MACOS_LISTENER.findall(listing)))
    tables = _table("tcp") + _table("tcp6")
    return frozenset(int(port, 16) for port in _LINUX_LISTENER.findall(tables))


def socket_in(value: str) -> Path | None:
    """The socket that one of `SOCKET_VARIABLES` names."""
    found = re.search(r"/+([^,;]*)", value)
    return Path("/", found[1]).resolve() if found else None


def named_sockets(environ: Mapping[str, str]) -> set[Path]:
    """The sockets, and folders of sockets, that variables name. A container may be lent some."""
    names = (*SOCKET_VARIABLES, "XDG_RUNTIME_DIR")
    paths = filter(None, (socket_in(environ.get(name, "")) for name in names))
    return {path for path in paths if os.path.exists(path) and path.parent.name}


def bound_sockets() -> set[Path]:
    """The Unix sockets of this network namespace."""
    found = set()
    for path in {Path(os.fsdecode(path)) for path in _BOUND_PATH.findall(_table("unix"))}:
        with contextlib.suppress(OSError):
            if path.is_socket():
                found.add(path.resolve())
    return found


def _table(name: str) -> bytes:
    try:
        return Path("/proc/net", name).read_bytes()
    except OSError:  # The kernel may lack IPv6.
        return b""
