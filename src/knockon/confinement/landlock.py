"""The `landlock` level: rulesets, which `child/restrict.py` then applies to itself.

Landlock only allows, and a rule for a folder covers all below it. So to leave one path out,
everything beside it and beside each of its parents gets a rule.
"""

import contextlib
import ctypes
import errno
import os
import stat
import struct
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from knockon.confinement.listeners import listening_ports
from knockon.confinement.permits import GPU_DEVICES, Permits, is_within

# These have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE = 444, 445
_PATH_BENEATH, _NET_PORT = 1, 2

TCP_ABI, _SCOPES_ABI, UNIX_SOCKETS_ABI, _UDP_ABI = 4, 6, 9, 10

_WRITE_FILE, _READ_FILE, _REFER, _TRUNCATE, _RESOLVE_UNIX = (1 << n for n in (1, 2, 13, 14, 16))
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_OF_FILES = _WRITE_FILE | _READ_FILE | _TRUNCATE | _RESOLVE_UNIX
_CONNECT_TCP, _SEND_UDP = 1 << 1, 1 << 3
_OUTSIDE_SOCKETS_AND_SIGNALS = 0b11
_DNS_PORT = 53
_DEVICES = ("null", "zero", "full", "random", "urandom", "ptmx", "shm", *GPU_DEVICES)

_libc = ctypes.CDLL(None, use_errno=True)


def abi() -> int:
    """The kernel's version of Landlock; 0 if it has none."""
    if sys.platform != "linux":
        return 0
    return max(int(_libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1)), 0)


class Landlock:
    """Makes rulesets for one version of the kernel's Landlock."""

    def __init__(self, version: int) -> None:
        self.version = version
        self._lock = threading.Lock()
        self._ports: tuple[object, frozenset[int], int] | None = None
        """The last network ruleset, with its services and the ports that it leaves out."""

    def __del__(self) -> None:
        if self._ports:
            os.close(self._ports[2])

    def files(self, permits: Permits, guarded: Sequence[Path], hidden: Sequence[Path]) -> int:
        """A new ruleset. `guarded` and `hidden` paths stay so inside a writable one."""
        handled = _WRITE_FILE | _READ_FILE | _REMOVE_AND_MAKE | _REFER | _TRUNCATE
        if self.version >= UNIX_SOCKETS_ABI:
            handled |= _RESOLVE_UNIX
        scopes = _OUTSIDE_SOCKETS_AND_SIGNALS if self.version >= _SCOPES_ABI else 0
        ruleset = _new_ruleset(handled, 0, scopes)
        for path in (Path("/"), *permits.paths("read")):
            for part in _without(path, hidden):
                _allow_path(ruleset, part, _READ_FILE)
        devices = (found for name in _DEVICES for found in Path("/dev").glob(name))
        for path in (*devices, Path("/dev/pts"), *permits.paths("write")):
            for part in _without(path, [*guarded, *hidden]):
                _allow_path(ruleset, part, handled)
        return ruleset

    def ports(self, permits: Permits) -> tuple[int, frozenset[int]]:
        """A ruleset that allows only ephemeral ports, and those of them that it leaves out.

        A test's own server gets such a port. Those that other servers have are left out.
        """
        with self._lock:
            taken = taken_ports()
            # It takes a rule for each of some 28,000 ports, so the last one is used again.
            last = self._ports
            if last is None or last[0] != permits.services or not taken <= last[1]:
                self._ports = (permits.services, taken, self._new_ports(permits, taken))
                if last:
                    os.close(last[2])
            assert self._ports
            return os.dup(self._ports[2]), self._ports[1]

    def _new_ports(self, permits: Permits, taken: frozenset[int]) -> int:
        handled = _CONNECT_TCP | _SEND_UDP if self.version >= _UDP_ABI else _CONNECT_TCP
        # Every ruleset refuses moves between folders, unless it has a rule for them.
        ruleset = _new_ruleset(_REFER, handled, 0)
        _allow_path(ruleset, Path("/"), _REFER)
        allowed = set(_ephemeral_ports()) - taken | {each.port for each in permits.services}
        if not all(service.is_local for service in permits.services):
            allowed.add(_DNS_PORT)
        for port in allowed:
            _call(_ADD_RULE, ruleset, _NET_PORT, struct.pack("QQ", handled, port), 0)
        return ruleset


def taken_ports() -> frozenset[int]:
    """The ephemeral ports on which a server listens."""
    ephemeral = _ephemeral_ports()
    return frozenset(port for port in listening_ports() if port in ephemeral)


def _ephemeral_ports() -> range:
    first, last = Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()
    return range(int(first), int(last) + 1)


def _without(path: Path, left_out: Sequence[Path]) -> Iterator[Path]:
    """What makes up `path` once those of `left_out` that lie below it are taken away."""
    below = [each for each in left_out if path in each.parents]
    if not below:
        yield path
        return
    with contextlib.suppress(OSError), os.scandir(path) as entries:
        for child in [Path(entry.path) for entry in entries if not entry.is_symlink()]:
            if not is_within(child, below):
                yield from _without(child, below)


def _new_ruleset(files: int, network: int, scopes: int) -> int:
    attributes = struct.pack("QQQ", files, network, scopes)
    return _call(_CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0)


def _allow_path(ruleset: int, path: Path, rights: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH | os.O_CLOEXEC)
    except OSError:  # It has gone, or is out of our own reach.
        return
    try:
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= _OF_FILES
        _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    except OSError as error:
        if error.errno != errno.EBADFD:  # Such as a mounted namespace, which takes no rule.
            raise
    finally:
        os.close(descriptor)


def _call(number: int, *arguments: object) -> int:
    result: int = _libc.syscall(number, *arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
