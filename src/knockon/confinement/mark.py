"""A mark on every check's processes, by which a daemon refuses them its sockets.

Landlock cannot refuse a Unix socket before Linux 7.1. The mark is a lowered hard limit on file
locks, which Linux no longer enforces. Every descendant inherits it, however it detaches itself or
whatever variables it drops, and raising it again takes a capability that checks do not have.
"""

import os
import resource
import socket
import struct
import sys

_RLIMIT_LOCKS = 10
_UNMARKED = 2**30
_CREDENTIALS = struct.Struct("3i")


def mark_for_children() -> int:
    """Lower than our own, so that a daemon which a check starts still serves that check."""
    own = resource.getrlimit(_RLIMIT_LOCKS)[1]
    return (_UNMARKED if own == resource.RLIM_INFINITY else min(own, _UNMARKED)) - 1


def is_from_check(connection: socket.socket) -> bool:
    """Whether a check made this connection to a Unix socket."""
    if sys.platform != "linux":  # The Seatbelt profile refuses it.
        return False
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid = _CREDENTIALS.unpack(peer)[0]
    if pid in (0, os.getpid()):  # 0 is outside our pid namespace, and so no descendant.
        return False
    try:
        limit = resource.prlimit(pid, _RLIMIT_LOCKS)[1]
    except ProcessLookupError:  # It has left the connection to a child.
        return True
    except PermissionError:  # Another user or group, which a check cannot become.
        return False
    return limit != resource.RLIM_INFINITY and limit <= mark_for_children()
