"""Reads a hook's input, and the edits that Claude Code's and Gemini CLI's tools describe."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from knockon.errors import KnockonError
from knockon.schemas.calls import Draft, Swap


class _Task(BaseModel):
    """Work that Claude Code runs in the background."""

    type: str = ""
    status: str = ""


class _BatchCall(BaseModel):
    """One of the calls that Claude Code reports at the end of a batch."""

    tool_use_id: str = ""
    tool_name: Any = None
    tool_input: Any = None
    tool_response: Any = None


class Payload(BaseModel):
    """A hook's input. The three hosts name most fields alike, so one record holds them all."""

    hook_event_name: str
    session_id: str
    cwd: str = ""
    agent_id: str = ""
    model: Any = None
    transcript_path: Any = None
    prompt: str = ""
    last_assistant_message: Any = None
    prompt_response: Any = None
    stop_hook_active: Any = None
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
        return text_in(self.tool_input, key)


def text_in(document: object, *keys: str) -> str:
    """The text that these keys lead to. Empty if they lead to anything else."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, str) else ""


def decode(content: bytes) -> Payload:
    try:
        document = json.loads(content)
        if not isinstance(document, dict):
            raise KnockonError("the hook payload is malformed (it is not an object)")
        payload = Payload.model_validate({k: v for k, v in document.items() if v is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"]))
        raise KnockonError(f"the hook payload is malformed ({field}: {fault['msg']})") from None
    except RecursionError:
        raise KnockonError("the hook payload is nested too deeply to be read") from None
    except ValueError as error:
        raise KnockonError(f"the hook payload is not valid JSON ({error})") from None
    is_of_tool = payload.hook_event_name.endswith(("Tool", "ToolUse", "ToolUseFailure"))
    if is_of_tool and not payload.tool_name:
        raise KnockonError("the hook payload is malformed (tool_name is missing)")
    return payload


def read_edit(path: str, given: Mapping[str, Any]) -> tuple[Draft, ...]:
    """A whole new `content`, one replacement, or a list of `edits`. Empty if it is none of them."""
    content = given.get("content")
    if isinstance(content, str):
        return (Draft(path=path, content=content),)
    edits = given.get("edits", [given])
    if not (edits and isinstance(edits, list) and all(map(_is_replacement, edits))):
        return ()
    if edits[0]["old_string"]:
        return (Draft(path=path, swaps=tuple(map(_swap, edits))),)
    # Replacing nothing is how both hosts create a file.
    return (Draft(path=path, content=edits[0]["new_string"], swaps=tuple(map(_swap, edits[1:]))),)


def _is_replacement(edit: object) -> bool:
    keys = ("old_string", "new_string")
    return isinstance(edit, Mapping) and all(isinstance(edit.get(key), str) for key in keys)


def _swap(edit: Mapping[str, Any]) -> Swap:
    return Swap(
        old=edit["old_string"].replace("\r\n", "\n"),
        new=edit["new_string"].replace("\r\n", "\n"),
        everywhere=bool(edit.get("replace_all") or edit.get("allow_multiple")),
    )
