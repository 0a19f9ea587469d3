"""Asks the person about a held call in their client's own prompt, through elicitation."""

import json
import queue
import time
import uuid
from typing import Literal

from knockon.mcp.tool_calls_flights import REPEAT_LIMIT_S, Flight, Flights
from knockon.mcp.transport import Json, Outlet, encode
from knockon.mcp.transport_messages import answer, clip, part, revision

_PREFIX = "knockon-question-"
_POLL_S = 0.1
# A form without fields would do, but a client may accept one without showing it to anybody.
_FORM = {
    "type": "object",
    "properties": {"proceed": {"type": "boolean", "title": "Run this call", "default": True}},
}


class Consent:
    def __init__(self, flights: Flights, client: Outlet) -> None:
        self._flights = flights
        self._client = client
        self._declared: Json = {}
        self._open: dict[str, queue.Queue[Json]] = {}

    def note_handshake(self, request: Json) -> None:
        self._declared = part(request, "params", "capabilities")

    def can_ask(self, request: Json) -> bool:
        own = part(request, "params", "_meta", "io.modelcontextprotocol/clientCapabilities")
        modes = (own if revision(request) else self._declared).get("elicitation")
        return isinstance(modes, dict) and (not modes or "form" in modes)

    def ask(self, flight: Flight, question: str) -> Literal["proceed", "abort"] | None:
        """Wait for the answer. There is none from a headless client, or for a call given up."""
        name = _PREFIX + uuid.uuid4().hex
        self._open[name] = answers = queue.Queue[Json](maxsize=1)
        first = flight.request
        call = clip(f"{flight.tool} {json.dumps(flight.arguments)}", 600)
        prompt = {
            "method": "elicitation/create",
            "params": {
                "message": f"Knockon: {question}\nThe call: {call}",
                "requestedSchema": _FORM,
            },
        }
        if revision(first):
            self._flights.park(flight, name)
            asking = {"resultType": "input_required", "inputRequests": {name: prompt}}
            self._client.send(answer(first, asking | {"requestState": name}))
        else:
            self._client.send({"jsonrpc": "2.0", "id": name, **prompt})
        response = _await(answers, flight)
        del self._open[name]
        if response is None and revision(first):
            flight.finish("unknown", "The client never answered the question.")
        elif response is None:
            withdrawal = {"method": "notifications/cancelled", "params": {"requestId": name}}
            self._client.send({"jsonrpc": "2.0", **withdrawal})
        elif revision(first):
            # The server never asked, so it gets the first request, under the repeat's id.
            params = first["params"] | {"_meta": part(flight.request, "params", "_meta")}
            flight.line = encode(flight.request | {"params": params})
        action = part(response).get("action")
        if action == "accept" and part(response, "content").get("proceed", True) is True:
            return "proceed"
        return "abort" if action in ("accept", "decline") else None

    def take_response(self, message: Json) -> bool:
        """Whether it answers a request of ours, however late, and so is not for the server."""
        return self._take(message.get("id"), part(message, "result"))

    def take_repeat(self, request: Json) -> bool:
        """Whether the call is repeated to answer a question of ours."""
        name = request["params"].get("requestState")
        return self._take(name, part(request, "params", "inputResponses", str(name)))

    def _take(self, name: object, response: Json) -> bool:
        if not (isinstance(name, str) and name.startswith(_PREFIX)):
            return False
        if (answers := self._open.get(name)) and answers.empty():
            answers.put_nowait(response)
        return True


def _await(answers: "queue.Queue[Json]", flight: Flight) -> Json | None:
    deadline = time.monotonic() + REPEAT_LIMIT_S
    while not flight.impatient.is_set() and time.monotonic() < deadline:
        try:
            return answers.get(timeout=_POLL_S)
        except queue.Empty:
            continue
    return None
