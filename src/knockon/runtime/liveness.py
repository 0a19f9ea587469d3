"""Whether a client is still there to report the end of what it began."""

import psutil

_CLOCK_SLACK_S = 60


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
