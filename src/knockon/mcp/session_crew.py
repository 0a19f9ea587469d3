"""Owns the threads that serve tool calls."""

import threading
import time
from collections.abc import Callable

MAX_CALLS = 256
BUSY = f"Knockon did not run this call: {MAX_CALLS} are under way. Repeat it when some have ended."


class Crew:
    """Its threads never keep the process alive, since a daemon's first snapshot can take long."""

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def start(self, name: str, work: Callable[[], None]) -> bool:
        """Whether there was room for it."""
        with self._lock:
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            if len(self._threads) >= MAX_CALLS:
                return False
            self._threads.append(spawn(name, work))
            return True

    def join(self, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        with self._lock:
            threads = list(self._threads)
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))


def spawn(name: str, work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=name, daemon=True)
    thread.start()
    return thread
