"""The proxy's session with the daemon."""

import contextlib
import os
import threading
import uuid

from knockon.client.calls import Calls
from knockon.client.connection import Connection
from knockon.errors import KnockonError
from knockon.mcp.transport import warn


class Link:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._key = uuid.uuid4().hex
        self.calls = Calls(connection, "mcp", self._key, warn)
        self.tried = threading.Event()
        """Set once the session is open, or could not be opened: then the mode decides each call."""
        self._session: str | None = None

    def open(self) -> None:
        """Start the daemon if need be, which lasts as long as its first snapshot."""
        try:
            self.connection.ensure(borrow=bool(self.connection.run))
            self._session = self._join()
        except (KnockonError, OSError) as error:
            warn(str(error))
        finally:
            self.tried.set()

    def close(self) -> None:
        """End the session, and with it any action that is still open. The daemon keeps running."""
        if self.tried.is_set():
            with contextlib.suppress(KnockonError):
                # A call may have begun the session where `open` could not.
                self.connection.post(f"/v1/sessions/{self._session or self._join()}/end")

    def _join(self) -> str:
        fields = {"host": "mcp", "key": self._key, "run": self.connection.run, "pid": os.getpid()}
        return str(self.connection.post("/v1/sessions", **fields)["id"])
