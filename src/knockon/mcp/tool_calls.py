"""Takes one tool call through the gate, to the server and back, as one action."""

import contextlib
import json
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

from knockon.client.calls import Held
from knockon.errors import Denied, KnockonError
from knockon.mcp.session import Link
from knockon.mcp.tool_calls_consent import Consent
from knockon.mcp.tool_calls_flights import Flight, Flights, Reply
from knockon.mcp.tool_calls_listing import Listing
from knockon.mcp.transport import Outlet, encode, warn
from knockon.mcp.transport_messages import clip, part, tool_answer

_POLL_S = 0.1
_PATROL_S = 5
_MAX_UNREAD = 5


class Carrier:
    def __init__(self, link: Link, cwd: Path, client: Outlet, server: Outlet) -> None:
        self.flights = Flights()
        self.listing = Listing()
        self.consent = Consent(self.flights, client)
        self.farewell = ""
        """Why the server will answer no more, once that is so."""
        self._link = link
        self._cwd = cwd
        self._client = client
        self._server = server
        self._unread: deque[str] = deque(maxlen=_MAX_UNREAD)
        """Feedback that had no result to ride on. The daemon gives it only once."""

    def carry(self, flight: Flight, turn: threading.Event) -> None:
        """Return when the call is over. It goes to the gate once `turn` is set."""
        refusal = ""
        try:
            self._run(flight, turn)
        except Denied as denial:
            refusal = str(denial)
        except Exception as error:  # noqa: BLE001 - the client still needs an answer
            refusal = f"Knockon failed on this call: {clip(repr(error), 300)}. Check if it ran."
            warn(refusal)
        self.flights.remove(flight)
        for reply in flight.replies:
            self.deliver(flight.tool, reply)
        if flight.request["id"] in flight.awaited:
            self._client.send(tool_answer(flight.request, refusal or self.farewell, is_error=True))
        turn.wait()  # A call that was given up in the queue must not let the next one jump it.
        flight.admitted.set()

    def deliver(self, tool: str, reply: Reply) -> None:
        """Pass a reply on, byte for byte unless there is feedback and it has room for some."""
        unread: list[str] = []
        with contextlib.suppress(IndexError):  # One at a time, as other threads may be adding.
            while reply.tool_result is not None:
                unread.append(self._unread.popleft())
        if unread and reply.tool_result is not None:
            self.listing.add_feedback(tool, reply.tool_result, "\n".join(unread))
        self._client.write(encode(reply.message) if unread else reply.line)

    def _run(self, flight: Flight, turn: threading.Event) -> None:
        for ready in (turn, self._link.tried):
            while not (ready.wait(_POLL_S) or flight.over.is_set()):
                continue
        if flight.over.is_set():
            return
        action = self._begin(flight)
        began = time.monotonic()
        self._server.write(flight.line, unless=flight.over)
        flight.admitted.set()
        while not flight.over.wait(_PATROL_S):
            # Left open, the action would lay claim to every later change.
            if (expires := flight.expires) and time.monotonic() > expires:
                flight.finish("unknown", "The client did not come back for the result.")
        ended = self._link.calls.end(
            action,
            result=flight.result,
            output=flight.output,
            duration_s=time.monotonic() - began,
            wait_s=None if flight.replies or flight.task else 0,
        )
        if ended["feedback"]:
            self._unread.append(ended["feedback"])

    def _begin(self, flight: Flight) -> str | None:
        meta = part(flight.request, "params", "_meta")
        twin = meta.get("claudecode/toolUseId") or meta.get("callId")
        fields: dict[str, Any] = {
            "input": json.dumps(flight.arguments, ensure_ascii=False),
            "arguments": flight.arguments,
            "cwd": str(self._cwd),
            "paths": [] if self._only_reads(flight) else None,
            "twin": twin if isinstance(twin, str) else "",
        }
        calls, connection = self._link.calls, self._link.connection
        try:
            return calls.begin(flight.tool, ask=True, **fields)
        except Held as held:
            flight.admitted.set()
            if connection.role == "operator" and self.consent.can_ask(flight.request):
                self._ask(flight, held)
            if flight.impatient.is_set():
                raise
            return calls.begin(flight.tool, cancelled=flight.impatient, was_held=held, **fields)

    def _only_reads(self, flight: Flight) -> bool:
        """A call with `paths=[]` owns no change, so the hint counts only where the gate agrees."""
        if not self.listing.is_read_only(flight.tool):
            return False
        call = {"tool": flight.tool, "arguments": flight.arguments, "cwd": str(self._cwd)}
        try:
            expected = self._link.connection.post("/v1/predictions", calls=[call])["items"][0]
        except KnockonError:
            return False
        return expected["decision"] == "allow" and not expected["files"]

    def _ask(self, flight: Flight, held: Held) -> None:
        if said := self.consent.ask(flight, held.question):
            try:
                self._link.connection.post(f"/v1/checkpoints/{held.checkpoint}/answer", answer=said)
            except KnockonError as error:
                # Somebody may have answered first, or the daemon has gone. A no stands regardless.
                warn(str(error))
                if said == "abort":
                    raise Denied(f"The person declined {flight.tool}. Do not repeat it.") from error
