"""Does from outside what a sandbox has no right to do to its own namespaces.

`enter.py PID refresh FOLDER...`: for each byte on standard input, has these overlays forget what
they have looked up, and answers with a byte.
`enter.py PID listen CHANNEL_FD ADDRESS,PORT...`: opens listeners there, and hands them out.
"""

import contextlib
import ctypes
import fcntl
import os
import sys

_NS_GET_USERNS = 0xB701
_MS_REMOUNT_NOSUID_NODEV = 32 | 2 | 4
_SIOCSIFADDR = 0x8916
_IP_FREEBIND = 15

libc = ctypes.CDLL(None, use_errno=True)


def _call(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _join(pid: str, kind: str) -> None:
    """Whoever made a user namespace has every right in it."""
    namespace = os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)
    owner = fcntl.ioctl(namespace, _NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        _call(libc.setns(owner, 0))
    _call(libc.setns(namespace, 0))


def refresh(pid: str, folders: list[str]) -> None:
    is_inside = False
    while os.read(0, 1):
        if not is_inside:  # Only by the first request has the sandbox been built.
            _join(pid, "mnt")
            is_inside = True
        for folder in folders:
            _call(libc.mount(None, os.fsencode(folder), None, _MS_REMOUNT_NOSUID_NODEV, None))
        os.write(1, b".")


def listen(pid: str, channel: int, wanted: list[str]) -> None:
    import socket
    import struct

    _join(pid, "net")
    with socket.socket(fileno=channel) as out:
        for number, each in enumerate(wanted):
            address, port = each.split(",")
            is_v6 = ":" in address
            if not is_v6 and not address.startswith("127."):
                alias = f"lo:{number}".encode()
                request = struct.pack(
                    "16sH2x4s16x", alias, socket.AF_INET, socket.inet_aton(address)
                )
                with socket.socket() as control:
                    fcntl.ioctl(control, _SIOCSIFADDR, request)
            # Without IPv6, clients fall back to the other address.
            with contextlib.suppress(*([OSError] if is_v6 else [])):
                listener = socket.socket(socket.AF_INET6 if is_v6 else socket.AF_INET)
                listener.setsockopt(socket.SOL_IP, _IP_FREEBIND, 1)  # Loopback may not be up yet.
                listener.bind((address, int(port)))
                listener.listen(socket.SOMAXCONN)
                socket.send_fds(out, [str(number).encode()], [listener.fileno()])


if __name__ == "__main__":
    pid, job, *rest = sys.argv[1:]
    if job == "refresh":
        refresh(pid, rest)
    else:
        listen(pid, int(rest[0]), rest[1:])
