"""The `namespaces` level: bubblewrap's mounts and its command line."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from knockon.confinement.listeners import bound_sockets, named_sockets
from knockon.confinement.permits import GPU_DEVICES, Mount, Permits, is_within
from knockon.schemas.observations import fingerprint
from knockon.workspace.mirror.left_out import NODE_MODULES

_BASE_OPTIONS = (
    *("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session"),
    *("--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
_FILE_CAPABILITIES = ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID")
"""With these root uses the files of other users, as it does in its own run."""
_TEMPORARY = (Path("/tmp"), Path("/var/tmp"))
_RUN, _SHARED_MEMORY = Path("/run"), Path("/dev/shm")
_SYSTEM = re.compile(r"s?bin|lib\w*|usr|etc|boot|dev|proc|sys|run|snap|nix|lost\+found")
_ESCAPE = re.compile(rb"\\([0-7]{3})")


@dataclass(frozen=True, slots=True)
class Bubblewrap:
    """The `bwrap` program, and the overlays that it can make on this machine."""

    program: str
    overlays: tuple[Path, ...] = ()
    """The folders outside the copy whose changes go to a throwaway layer."""
    overlays_workspace: bool = False
    """Whether the workspace's own folders can have one. Bubblewrap has overlays from 0.11."""

    def mounts(
        self, permits: Permits, hidden: Sequence[Path], environ: Mapping[str, str]
    ) -> list[Mount]:
        """All that the process gets, parents first."""
        writable = [m.path for m in permits.mounts if m.kind == "write" and m.source is None]
        points = _mount_points()
        overlays = [
            Mount("overlay", folder)
            for folder in (() if permits.is_agent else self.overlays)
            if _can_overlay(folder, points) and not is_within(folder, writable)
        ]
        mentions = [*permits.mentions, *environ.values(), *sys.path, sys.executable, sys.prefix]
        mentions += [os.path.realpath(sys.executable), __file__]
        temporary = [f for f in _TEMPORARY if f.is_dir() and not f.is_symlink()]
        emptied = [f for f in temporary if Mount("overlay", f) not in overlays]
        wanted = [
            *(mount for folder in emptied for mount in _empty(folder, mentions)),
            *overlays,
            Mount("scratch", _SHARED_MEMORY),
            *_empty_run(permits.mentions, environ),
            *(Mount("hide", path) for path in hidden),
            *(each for mount in permits.mounts for each in self._possible(mount, points)),
        ]
        by_path = {mount.path: _with_layer(mount, permits.layers) for mount in wanted}
        # A read-only mount does not stop a connection. An overlay does.
        for path in sorted(bound_sockets() | named_sockets(os.environ)):
            above = next((by_path[p] for p in (path, *path.parents) if p in by_path), None)
            if above is None or (above.kind == "read" and above.source is None):
                by_path.setdefault(path, Mount("hide", path))
        return sorted(by_path.values(), key=lambda mount: len(mount.path.parts))

    def command(self, permits: Permits, mounts: Iterable[Mount]) -> list[str]:
        """Bubblewrap and its options."""
        argv = [self.program, *_BASE_OPTIONS]
        sealed = []
        if not permits.has_network:
            argv.append("--unshare-net")
        if os.geteuid() == 0 and not permits.is_agent:
            argv += (word for name in _FILE_CAPABILITIES for word in ("--cap-add", name))
        for device in (found for name in GPU_DEVICES for found in Path("/dev").glob(name)):
            argv += ["--dev-bind-try", str(device), str(device)]
        for mount in mounts:
            path, source = str(mount.path), str(mount.source or mount.path)
            match mount.kind:
                case "write":
                    argv += ["--bind", source, path]
                case "link":
                    argv += ["--symlink", source, path]
                case "scratch":
                    argv += ["--tmpfs", path]
                case "hide" if os.path.exists(path) and not os.path.isdir(path):
                    argv += ["--ro-bind", os.devnull, path]
                case "hide":
                    argv += ["--tmpfs", path]
                    sealed += ["--remount-ro", path]
                case "overlay" if mount.layer:
                    changes, work = mount.layer / "changes", mount.layer / "work"
                    for folder in (changes, work):
                        folder.mkdir(parents=True, exist_ok=True)
                    argv += ["--overlay-src", source, "--overlay", str(changes), str(work), path]
                case "overlay":
                    argv += ["--overlay-src", source, "--tmp-overlay", path]
                case "read":
                    argv += ["--ro-bind-try", source, path]
        return [*argv, *sealed, "--chdir", str(permits.cwd)]

    def _possible(self, mount: Mount, points: Sequence[Path]) -> Iterator[Mount]:
        """The mount, or what comes nearest to an overlay that cannot be had."""
        is_overlay = mount.kind == "overlay"
        if not is_overlay or (self.overlays_workspace and _can_overlay(mount.path, points)):
            yield mount
        elif mount.path.name == NODE_MODULES:
            # Node's tools do not start without their caches, which they keep beside the packages.
            yield Mount("scratch", mount.path)
            yield from _packages(mount.path)
        else:
            yield Mount("read", mount.path)


def overlay_candidates(workspace: Path, home: Path) -> list[Path]:
    """The folders that a check is likely to write in.

    The kernel cannot copy another user's folder into a layer, so those that lie inside one, as
    HOME does, get an overlay of their own.
    """
    points = _mount_points()
    with os.scandir("/") as entries:
        tops = [Path(entry.path) for entry in entries if not _SYSTEM.fullmatch(entry.name)]
    above = (f for f in reversed(workspace.parents) if os.access(f, os.W_OK) and f.name)
    around = [folder for folder in above if _can_overlay(folder, points)][:1]
    folders = dict.fromkeys([*tops, *_TEMPORARY, home, *around])
    return [f for f in folders if _can_overlay(f, points) and not f.is_relative_to(workspace)]


def _mount_points() -> list[Path]:
    fields = (line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    plain = (_ESCAPE.sub(lambda found: bytes([int(found[1], 8)]), field) for field in fields)
    return [Path(os.fsdecode(point)) for point in set(plain)]


def _can_overlay(folder: Path, points: Sequence[Path]) -> bool:
    """An overlay would not show what is mounted below its folder."""
    below = f"{folder}".rstrip("/") + "/"
    if any(str(point).startswith(below) for point in points):
        return False
    return os.path.isdir(folder) and not os.path.islink(folder)


def _with_layer(mount: Mount, layers: Sequence[Path]) -> Mount:
    """The kernel refuses a layer that lies inside the folder under it."""
    usable = [layer for layer in layers if not layer.is_relative_to(mount.path)]
    if mount.kind != "overlay" or mount.layer or not usable:
        return mount
    return replace(mount, layer=usable[0] / fingerprint(str(mount.path)))


def _packages(modules: Path) -> Iterator[Mount]:
    with contextlib.suppress(OSError), os.scandir(modules) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield Mount("link", Path(entry.path), Path(os.readlink(entry.path)))
            elif not entry.name.startswith((".cache", ".vite", ".tmp")):
                yield Mount("read", Path(entry.path))


def _empty_run(needed: Sequence[str], environ: Mapping[str, str]) -> Iterator[Mount]:
    """`/run` without its sockets. Some systems keep programs, disks and DNS settings there."""
    if _RUN.is_dir():
        yield Mount("scratch", _RUN)
        for link in filter(Path.is_symlink, _RUN.iterdir()):
            yield Mount("link", link, link.readlink())
    paths = [*needed, *environ.get("PATH", "").split(os.pathsep), *sys.path, sys.prefix]
    for path in ("/etc/resolv.conf", *paths):
        if path.startswith(("/etc/", "/run/", "/dev/shm/")) and os.path.exists(path):
            real = Path(path).resolve()
            if _RUN in real.parents or _SHARED_MEMORY in real.parents:
                yield Mount("read", real)


def _empty(folder: Path, mentions: Sequence[str]) -> Iterator[Mount]:
    """A private temporary folder, with those real entries that `mentions` name, read-only."""
    yield Mount("scratch", folder)
    due = {entry for text in mentions for entry in _entries(folder, text)}
    seen: set[Path] = set()
    while due := due - seen:
        seen.add(entry := due.pop())
        if entry.is_symlink():  # A mount would show what it leads to without what covers that.
            yield Mount("link", entry, entry.resolve())
            due.update(_entries(folder, str(entry.resolve())))
        elif entry.is_dir() or entry.is_file():
            yield Mount("read", entry)


def _entries(folder: Path, text: str) -> Iterator[Path]:
    """A name may hold spaces and quotes, so each position where it could end is tried."""
    for tail in re.findall(rf"(?<![\w.]){folder}/(?=([^/\0]{{1,255}}))", text):
        for end in re.finditer(r"""[\s:;,'"&|)<>]|\Z""", tail):
            name = tail[: end.start()]
            if name.strip(".") and os.path.lexists(folder / name):
                yield folder / name
