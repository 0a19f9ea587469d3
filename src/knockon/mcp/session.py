"""The proxy's session with the daemon, and the threads that serve tool calls."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable

from knockon.client.calls import CallReporter
from knockon.client.connection import Connection
from knockon.errors import KnockonError
from knockon.mcp.transport import warn

MAX_CALLS = 256
BUSY = f"Knockon did not run this call: {MAX_CALLS} are under way. Repeat it when some have ended."


class ProxySession:
    """The session under which one proxy records its calls."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.calls = CallReporter(connection, "mcp", uuid.uuid4().hex, warn)
        self.tried = threading.Event()
        """Set once the session is open, or could not be opened: then the mode decides each call."""
        self._session: str | None = None

    def open(self) -> None:
        """Start the daemon if need be, which lasts as long as its first snapshot."""
        try:
            self.connection.ensure(borrow=bool(self.connection.run))
            self._session = self.calls.join_session()
        except (KnockonError, OSError) as error:
            warn(str(error))
        finally:
            self.tried.set()

    def close(self) -> None:
        """End the session, and with it any action that is still open. The daemon keeps running."""
        if self.tried.is_set():
            with contextlib.suppress(KnockonError):
                # A call may have begun the session where `open` could not.
                session = self._session or self.calls.join_session()
                self.connection.post(f"/v1/sessions/{session}/end")


class CallThreads:
    """A thread for each call. None keeps the process alive, as a first snapshot can take long."""

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []

    def start(self, work: Callable[[], None]) -> bool:
        """Whether there was room for it. Only the thread that reads the client starts any."""
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) >= MAX_CALLS:
            return False
        self._threads.append(spawn("tool-call", work))
        return True

    def join(self, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        for thread in list(self._threads):
            thread.join(max(0, deadline - time.monotonic()))


def spawn(name: str, work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=name, daemon=True)
    thread.start()
    return thread
