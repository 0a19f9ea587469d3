"""Whether a client is still there to report the end of what it began."""

import psutil


def is_alive(pid: int | None) -> bool:
    if pid is None or pid <= 0:
        return False
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, OverflowError):
        return False
