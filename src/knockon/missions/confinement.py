"""The bubblewrap command line: everything is read-only but for what a mount says."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from knockon.observers.processes import Processes

PRIVATE = Path("/tmp/.knockon")
"""Where a confined process finds what belongs to its sandbox."""
SOCKET_VARIABLES = (
    *("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "DOCKER_HOST", "CONTAINER_HOST", "TMUX"),
    *("NVIM", "VSCODE_IPC_HOOK_CLI", "KITTY_LISTEN_ON", "WEZTERM_UNIX_SOCKET", "WSL_INTEROP"),
)
"""They name sockets whose servers would act outside the sandbox for whoever asks."""
_SERVICES = (
    *("/run/user", "/run/dbus", "/run/systemd/private", "/run/screen", "/run/tmux", "/run/WSL"),
    *("/run/docker.sock", "/var/run/docker.sock", "/run/docker", "/run/containerd", "/run/podman"),
    *("/run/libvirt", "/run/snapd.socket", "/var/snap/lxd/common/lxd/unix.socket"),
    *("~/.docker/run", "~/.docker/desktop"),
)
_WALLS = (
    *("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session"),
    *("--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
_GPUS = ("nvidia*", "dri", "kfd")
_TMP = Path("/tmp")


@dataclass(frozen=True, slots=True)
class Mount:
    kind: Literal["read", "write", "scratch", "hide", "link", "overlay"]
    """`scratch` is an empty folder, and `overlay` a full one, whose changes are thrown away."""
    place: Path
    source: Path | None = None
    """By default, what is at `place` outside."""


@dataclass(frozen=True, slots=True)
class Bubblewrap:
    program: str
    has_overlays: bool = False

    def command(self, mounts: Iterable[Mount], cwd: Path) -> list[str]:
        """What to put before a command. Of two mounts at one place, the later one shows."""
        argv, sealed = [self.program, *_WALLS], []
        for device in (found for name in _GPUS for found in Path("/dev").glob(name)):
            argv += ["--dev-bind-try", str(device), str(device)]
        by_place = {mount.place: mount for mount in mounts}
        for mount in sorted(by_place.values(), key=lambda each: len(each.place.parts)):
            place, source = str(mount.place), str(mount.source or mount.place)
            match mount.kind:
                case "write":
                    argv += ["--bind", source, place]
                case "link":
                    argv += ["--symlink", source, place]
                case "scratch":
                    argv += ["--tmpfs", place]
                case "hide" if os.path.exists(place) and not os.path.isdir(place):
                    argv += ["--ro-bind", os.devnull, place]
                case "hide":
                    argv += ["--tmpfs", place]
                    sealed += ["--remount-ro", place]
                case "overlay" if self.has_overlays:
                    argv += ["--overlay-src", source, "--tmp-overlay", place]
                case _:
                    argv += ["--ro-bind-try", source, place]
        return [*argv, *sealed, "--chdir", str(cwd), "--"]


async def find_bubblewrap(
    processes: Processes, environ: Mapping[str, str], workspace: Path
) -> Bubblewrap | str:
    """One that has been seen to work here, or else why there is none."""
    program = shutil.which("bwrap", path=environ.get("PATH")) or shutil.which("bwrap")
    if not program:
        return "bubblewrap is not installed"
    for found in (Bubblewrap(program, has_overlays=True), Bubblewrap(program)):
        before = found.command([Mount("scratch", _TMP), Mount("overlay", workspace)], workspace)
        argv = [*before, "/bin/sh", "-c", "! test -w /"]
        done = await processes.run(argv, cwd=Path("/"), env={}, timeout_s=30)
        if done.code == 0:
            return found
    return f"bubblewrap does not work here ({done.excerpt(1) or 'it confined nothing'})"


def temporary_folders(mentions: Iterable[str]) -> list[Mount]:
    """A private /tmp, with those of the real one's entries that `mentions` name, read-only."""
    mounts = [Mount("scratch", _TMP), Mount("scratch", PRIVATE / "tmp")]
    if os.path.isdir("/var/tmp") and not any("/var/tmp/" in each for each in mentions):
        mounts.append(Mount("scratch", Path("/var/tmp").resolve()))
    due = {entry for text in mentions for entry in _entries(text)}
    seen = {PRIVATE}
    while due := due - seen:
        seen.add(entry := due.pop())
        if entry.is_symlink():  # A mount would show what it leads to without what covers that.
            mounts.append(Mount("link", entry, entry.resolve()))
            due.update(_entries(str(entry.resolve())))
        elif entry.is_dir() or entry.is_file():
            mounts.append(Mount("read", entry))
    return mounts


def _entries(text: str) -> Iterator[Path]:
    """A name may hold spaces and quotes, so each place where it could end is tried."""
    for tail in re.findall(r"(?<![\w.])/tmp/(?=([^/\0]{1,255}))", text):
        for end in re.finditer(r"""[\s:;,'"&|)<>]|\Z""", tail):
            name = tail[: end.start()]
            if name.strip(".") and os.path.lexists(_TMP / name):
                yield _TMP / name


def services(environ: Mapping[str, str]) -> list[Path]:
    """The sockets, and folders of sockets, that lead out of a sandbox."""
    home = environ.get("HOME", "")
    named = (re.search(r"/[^,;]*", environ.get(name, "")) for name in SOCKET_VARIABLES)
    places = [
        *(place.replace("~", home, 1) for place in _SERVICES),
        *("/" + found[0].lstrip("/") for found in named if found),
        environ.get("XDG_RUNTIME_DIR", ""),
        f"{environ.get('TMUX_TMPDIR', _TMP)}/tmux-{os.getuid()}",
    ]
    return [Path(place).resolve() for place in places if os.path.exists(place)]


def hiding(places: Sequence[Path], workspace: Path) -> list[Mount]:
    """What lies in the workspace is not in its copy, and needs no cover."""
    outside = [place for place in places if not place.is_relative_to(workspace)]
    tops = (p for p in outside if not any(other in p.parents for other in outside))
    return [Mount("hide", place) for place in tops if place not in (_TMP, Path("/"))]
