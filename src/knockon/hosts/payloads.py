"""A hook's input. The three hosts name most fields alike, so one record holds them all."""

import json
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from knockon.errors import KnockonError


class _Task(BaseModel):
    type: str = ""
    status: str = ""


class _BatchCall(BaseModel):
    tool_use_id: str = ""
    tool_name: Any = None
    tool_input: Any = None
    tool_response: Any = None


class Payload(BaseModel):
    hook_event_name: str
    session_id: str
    cwd: str = ""
    agent_id: str = ""
    model: Any = None
    transcript_path: Any = None
    prompt: str = ""
    tool_name: str = ""
    tool_use_id: str = ""
    parent_tool_use_id: str = ""
    tool_input: dict[str, Any] = Field(default_factory=dict)
    tool_response: Any = None
    error: str = ""
    duration_ms: float | None = Field(default=None, allow_inf_nan=False)
    tool_calls: list[_BatchCall] = Field(default_factory=list)
    background_tasks: list[_Task] | None = None

    def given(self, key: str) -> str:
        """The text under `key` in the tool's input, if that is text."""
        value = self.tool_input.get(key)
        return value if isinstance(value, str) else ""


def decode(content: bytes) -> Payload:
    try:
        document = json.loads(content)
        if not isinstance(document, dict):
            raise KnockonError("the hook payload is malformed (it is not an object)")
        payload = Payload.model_validate({k: v for k, v in document.items() if v is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise KnockonError(f"the hook payload is malformed ({place}: {fault['msg']})") from None
    except RecursionError:
        raise KnockonError("the hook payload is nested too deeply to be read") from None
    except ValueError as error:
        raise KnockonError(f"the hook payload is not valid JSON ({error})") from None
    is_of_tool = payload.hook_event_name.endswith(("Tool", "ToolUse", "ToolUseFailure"))
    if is_of_tool and not payload.tool_name:
        raise KnockonError("the hook payload is malformed (tool_name is missing)")
    return payload
