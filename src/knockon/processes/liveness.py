"""Tells whether a client is still there to report the end of what it began."""

import os

import psutil

_CLOCK_SLACK_S = 60


def exists(pid: int | None) -> bool:
    """Much cheaper than `is_alive`, and enough for a process that has just spoken."""
    if pid is None or pid <= 0:
        return False
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True


def is_alive(pid: int | None, *, since: float | None = None) -> bool:
    """With `since`, a younger process does not count: ids are reused, above all after a reboot."""
    if pid is None or pid <= 0:
        return False
    try:
        process = psutil.Process(pid)
        if since is not None and process.create_time() > since + _CLOCK_SLACK_S:
            return False
        return process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, OverflowError):
        return False
