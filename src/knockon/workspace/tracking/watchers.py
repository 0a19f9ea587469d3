"""Ways to learn that the tree may have changed. Only reading the tree says what did."""

import errno
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from watchdog import events

_WRITES = ("created", "deleted", "moved", "modified", "attrib", "closed")
_BACKSTOP_INTERVALS = 15
_REMEDIES = {
    errno.ENOSPC: "the limit on inotify watches was reached; raise fs.inotify.max_user_watches "
    "or add large folders to snapshots.exclude, then restart Knockon",
    errno.EMFILE: "the limit on inotify instances or open files was reached; raise "
    "fs.inotify.max_user_instances or `ulimit -n`, then restart Knockon",
}


class WatchError(Exception):
    """A watcher cannot cover the tree. The message gives the cause and the remedy."""

    @classmethod
    def of(cls, error: OSError) -> "WatchError":
        other = f"watching failed with {error.strerror or error}; restart Knockon to try again"
        return cls(_REMEDIES.get(error.errno or 0, other))


@dataclass(frozen=True, slots=True)
class Notice:
    """What a watcher has seen since it was last asked."""

    written: frozenset[str]
    """Paths to read again whatever their timestamps say, with everything below them."""
    complete: bool
    """Whether it is certain that nothing else changed."""


class Watcher(Protocol):
    """A source of notices. It calls `on_change` at least once for the changes after a `take`."""

    status: str

    def watch(self, path: str) -> None:
        """Cover a folder's own children, or a file under all its names. Call before reading."""

    def forget(self, path: str) -> None: ...

    def pending(self) -> bool:
        """False only if it is certain that nothing changed since `take`. Any thread may ask."""

    def peek(self, most: int) -> frozenset[str] | None:
        """All that `pending` has found written, if that is certain and at most this many paths."""

    def take(self) -> Notice: ...

    def close(self) -> None: ...


class ScanWatcher:
    """A `Watcher` that sees nothing, and suggests a scan now and then."""

    def __init__(
        self, on_change: Callable[[], None], interval_s: Callable[[], float], why: str = ""
    ) -> None:
        self.status = f"scan ({why})" if why else "scan"
        self._closed = threading.Event()

        def tick() -> None:
            while not self._closed.wait(interval_s()):
                on_change()

        self._timer = threading.Thread(target=tick, name="knockon-scan-timer", daemon=True)
        self._timer.start()

    def watch(self, path: str) -> None:
        """A scan reaches every path unasked."""

    def forget(self, path: str) -> None:
        """Nothing is held for a path."""

    def pending(self) -> bool:
        return True

    def peek(self, most: int) -> frozenset[str] | None:
        return None

    def take(self) -> Notice:
        return Notice(frozenset(), complete=False)

    def close(self) -> None:
        self._closed.set()
        self._timer.join()


class WatchdogWatcher(ScanWatcher, events.FileSystemEventHandler):
    """A `Watcher` on watchdog, whose events come late and can be lost, so they only prompt a scan.

    It can lose track of a folder that is moved out of the tree and back, so a slower timer stays.
    """

    def __init__(
        self,
        root: Path,
        on_change: Callable[[], None],
        interval_s: Callable[[], float],
        matters: Callable[[str], bool],
    ) -> None:
        from watchdog.observers import Observer  # Importing it probes the platform.

        self._prefix = os.path.join(root, "")
        self._on_change = on_change
        self._matters = matters
        self._lock = threading.Lock()
        self._written: set[str] = set()
        self._observer = Observer()
        # By name, because only some releases of watchdog give a change of mode its own class.
        kinds = vars(events).values()
        wanted = [kind for kind in kinds if getattr(kind, "event_type", "") in _WRITES]
        try:
            self._observer.schedule(self, str(root), recursive=True, event_filter=wanted)
            self._observer.start()
        except OSError as error:
            raise WatchError.of(error) from error
        super().__init__(on_change, lambda: _BACKSTOP_INTERVALS * interval_s())
        self.status = "watchdog"

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        named = (os.fsdecode(path) for path in (event.src_path, event.dest_path) if path)
        paths = [path.removeprefix(self._prefix) for path in named]
        if isinstance(event, events.DirModifiedEvent):
            paths = [f"{path}/." for path in paths]  # It stands for a change to some child.
        paths = [path for path in paths if self._matters(path)]
        with self._lock:
            is_first = bool(paths) and not self._written
            self._written.update(paths)
        if is_first:
            self._on_change()

    def take(self) -> Notice:
        with self._lock:
            written, self._written = self._written, set()
        return Notice(frozenset(written), complete=False)

    def close(self) -> None:
        super().close()
        self._observer.stop()
        self._observer.join()
