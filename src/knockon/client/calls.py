"""Reports the beginning and end of calls for one session, and rides out a daemon's restart."""

import os
import uuid
from collections.abc import Callable
from typing import Any

from knockon.client.connection import Connection, UnreachableError
from knockon.client.places import last_daemon
from knockon.errors import Denied, KnockonError

_MAX_TEXT_CHARS = 1_000_000


class Calls:
    """With no daemon to be had, the mode decides: `enforce` denies, and the others go ahead."""

    def __init__(
        self, connection: Connection, host: str, key: str, warn: Callable[[str], None]
    ) -> None:
        self._connection = connection
        self._session = {"host": host, "key": key, "run": connection.run}
        self._warn = warn

    def begin(
        self, tool: str, *, input: str, within: str | None = None, **fields: object
    ) -> str | None:
        """The new action's id, or `None` if it goes unrecorded."""
        place, _, outer = os.environ.get("KNOCKON_ACTION", "").rpartition("/")
        if within is None and place == self._connection.state.name:
            within = outer
        try:
            action = self._post(
                "/v1/actions",
                session=self._session,
                tool=tool,
                call=uuid.uuid4().hex,
                input=input[:_MAX_TEXT_CHARS],
                pid=os.getpid(),
                within=within,
                **fields,
            )
        except KnockonError as error:
            if self._connection.mode() == "enforce":
                raise Denied(
                    f"Did not run {tool}, since it could not be undone. {error}"
                ) from error
            self._complain(f"Running {tool} unrecorded. {error}")
            return None
        return str(action["id"])

    def environment(self, action: str | None) -> dict[str, str]:
        """What tells a child process that its own actions are part of `action`."""
        return {"KNOCKON_ACTION": f"{self._connection.state.name}/{action}"} if action else {}

    def end(self, action: str | None, *, output: str = "", **outcome: object) -> dict[str, Any]:
        """The ended `action` and the `feedback` on it. It never raises, as the work is done."""
        if action is not None:
            try:
                path = f"/v1/actions/{action}/end"
                return dict(self._post(path, output=output[:_MAX_TEXT_CHARS], **outcome))
            except KnockonError as error:
                self._complain(f"Could not record the end of {action}. {error}")
        return {"action": {"changed": []}, "feedback": ""}

    def _post(self, path: str, **body: object) -> Any:
        try:
            return self._connection.post(path, **body)
        except UnreachableError as error:
            if error.listening or last_daemon(self._connection.state).get("stopped"):
                raise
            self._connection.ensure(borrow=bool(self._connection.run), last_config=True)
            return self._connection.post(path, **body)

    def _complain(self, text: str) -> None:
        if self._connection.mode() != "observe":
            self._warn(text)
