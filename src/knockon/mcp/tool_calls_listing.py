"""What a server has said of its tools, and where their results have room for feedback."""

import math
import time

from knockon.mcp.transport import Json
from knockon.mcp.transport_messages import part, text_block

FIELD = "knockon"

_FIELD_SCHEMA = {"type": "string", "description": "What Knockon found broken. Mostly absent."}
_MAX_TOOLS = 10_000
# Under any other keyword, such as `$ref` or `oneOf`, one more property may make a result invalid.
_PLAIN_KEYWORDS = {
    *("$schema", "$id", "$comment", "$defs", "definitions", "title", "description", "examples"),
    *("default", "type", "properties", "required", "minProperties", "additionalProperties"),
}


class Listing:
    def __init__(self) -> None:
        self._read_only_until: dict[str, float] = {}
        self._has_room: dict[str, bool] = {}

    def learn(self, page: Json) -> bool:
        """Take in a `tools/list` result, and say whether a schema in it had to be extended."""
        tools, ttl_ms = page.get("tools"), page.get("ttlMs")
        life_s = min(ttl_ms, 1e12) / 1000 if isinstance(ttl_ms, int | float) else math.inf
        if len(self._has_room) > _MAX_TOOLS:
            self._has_room, self._read_only_until = {}, {}
        extended = False
        for tool in map(part, tools if isinstance(tools, list) else ()):
            if not isinstance(name := tool.get("name"), str):
                continue
            read_only = part(tool, "annotations").get("readOnlyHint") is True
            self._read_only_until[name] = time.monotonic() + life_s if read_only else 0
            schema = part(tool, "outputSchema")
            properties = part(schema, "properties")
            self._has_room[name] = schema.keys() <= _PLAIN_KEYWORDS and FIELD not in properties
            if self._has_room[name] and schema.get("additionalProperties", True) not in (True, {}):
                schema["properties"] = properties | {FIELD: _FIELD_SCHEMA}
                extended = True
        return extended

    def forget_hints(self) -> None:
        """What is known of schemas stays: the client goes by them until it lists again."""
        self._read_only_until = {}

    def is_read_only(self, tool: str) -> bool:
        return time.monotonic() < self._read_only_until.get(tool, 0)

    def add_feedback(self, tool: str, result: Json, feedback: str) -> None:
        """Where a result has `structuredContent`, Claude Code shows its model nothing else."""
        content, structured = result.get("content"), result.get("structuredContent")
        block = text_block(feedback)
        result["content"] = [*(content if isinstance(content, list) else ()), block]
        if self._has_room.get(tool) and isinstance(structured, dict):
            structured.setdefault(FIELD, block["text"])
