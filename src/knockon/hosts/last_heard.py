"""When a host's hooks last reached the daemon. A host that does not trust them says nothing."""

import contextlib
from pathlib import Path


def note_heard(state: Path, host: str) -> None:
    with contextlib.suppress(OSError):  # A full disk is reported by what the hook records next.
        _marker(state, host).touch()


def last_heard(state: Path, host: str) -> float | None:
    try:
        return _marker(state, host).stat().st_mtime
    except OSError:
        return None


def forget_heard(state: Path, host: str) -> None:
    _marker(state, host).unlink(missing_ok=True)


def _marker(state: Path, host: str) -> Path:
    return state / f"{host}.heard"
