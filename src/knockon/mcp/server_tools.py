"""The table of Knockon's own tools. Each returns text for a model, or raises `KnockonError`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote

from knockon.client.connection import Connection
from knockon.errors import KnockonError, NotFoundError
from knockon.mcp import text as wording
from knockon.mcp.transport import Json
from knockon.mcp.transport_messages import clip

_MAX_CHARS = 8000
_MAX_NAME_CHARS = 2000
_MAX_WAIT_S = 50
_MAX_LOGGED = 40
_TYPES = {
    "string": (str,),
    "boolean": (bool,),
    "number": (int, float),
    "object": (dict,),
    "array": (list,),
}


@dataclass(frozen=True, slots=True)
class Project:
    connection: Connection
    cwd: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Tool:
    run: Callable[..., str]
    """Takes the project and the arguments, and gives the tool its name."""
    description: str
    parameters: dict[str, tuple[str, str]]
    """The JSON type and the meaning of each."""
    required: tuple[str, ...] = ()
    writes: bool = False
    is_cut: bool = True
    """Whether a long answer is shortened. A preview has to list every file."""

    @property
    def name(self) -> str:
        return self.run.__name__

    def describe(self) -> Json:
        properties: dict[str, Json] = {
            name: {"type": kind, "description": meaning}
            for name, (kind, meaning) in self.parameters.items()
        }
        for each in properties.values():
            if each["type"] == "array":
                each["items"] = {"type": "string"}
        schema = {"type": "object", "properties": properties, "required": list(self.required)}
        return {
            "name": self.name,
            "description": self.description,
            "inputSchema": schema | {"additionalProperties": False},
            "annotations": {"readOnlyHint": not self.writes, "openWorldHint": False},
        }

    def check(self, arguments: object) -> Json:
        """The arguments, less those that are null: some models send that for "not given"."""
        if not isinstance(arguments, dict | None):
            raise self._misuse("takes its arguments as an object")
        given = {name: value for name, value in (arguments or {}).items() if value is not None}
        for name, value in given.items():
            if name not in self.parameters:
                raise self._misuse(f"has no argument `{clip(name, 60)}`")
            if type(value) not in _TYPES[self.parameters[name][0]]:
                raise self._misuse(f"got the wrong type for `{name}`")
        if missing := [name for name in self.required if name not in given]:
            raise self._misuse(f"needs `{missing[0]}`")
        return given

    def _misuse(self, fault: str) -> KnockonError:
        takes = ", ".join(f"`{name}` ({kind})" for name, (kind, _) in self.parameters.items())
        return KnockonError(f"`{self.name}` {fault}. It takes {takes}.")


def findings(project: Project, wait_s: float = 20) -> str:
    if not 0 <= wait_s <= _MAX_WAIT_S:
        raise KnockonError(f"`wait_s` is out of range. Give 0 to {_MAX_WAIT_S} seconds.")
    observers = project.connection.post("/v1/wait", timeout_s=wait_s)["observers"]
    page = project.connection.get("/v1/findings", limit=1000)
    return wording.findings(page["items"], observers, is_all=page["next"] is None)


def why(project: Project, finding: str) -> str:
    return wording.evidence(project.connection.get(f"/v1/findings/{_segment(finding)}"))


def predict(
    project: Project,
    command: str = "",
    tool: str = "",
    arguments: Json | None = None,
    cwd: str = "",
) -> str:
    if bool(command) == bool(tool) or (command and arguments):
        raise KnockonError("Give `predict` either a `command`, or a `tool` and its `arguments`.")
    call: Json = {"tool": tool, "arguments": arguments or {}}
    if command:
        call = {"tool": "shell", "command": command}
    call["cwd"] = os.path.join(project.cwd, cwd) if cwd else project.cwd
    return wording.prediction(project.connection.post("/v1/predictions", calls=[call])["items"][0])


def log(project: Project, session: str = "") -> str:
    asked = {"session": session[:_MAX_NAME_CHARS] or None, "order": "newest"}
    page = project.connection.get("/v1/actions", **asked, limit=_MAX_LOGGED)
    return wording.log(page["items"][::-1], is_all=page["next"] is None)


def undo(project: Project, dry_run: bool = False, **request: object) -> str:
    action = str(request.get("action", "a1"))
    if not action.isalnum():
        raise KnockonError(f"`{clip(action, 60)}` is not an action's id. Give one such as a12.")
    done = project.connection.post("/v1/undo", **request, dry_run=dry_run)
    if done["refusal"]:
        raise KnockonError(wording.refusal(done))
    return wording.undone(done)


def plan(project: Project, done: bool = False, step: str = "") -> str:
    if step and not done:
        raise KnockonError("`step` names the step that is finished, so give `done: true` with it.")
    if done:
        answer = project.connection.post("/v1/plans/latest/done", step=step[:_MAX_NAME_CHARS])
        if not answer["done"]:
            raise KnockonError(answer["text"])
        return str(answer["text"])
    try:
        return wording.plan(project.connection.get("/v1/plans/latest"))
    except NotFoundError:
        return "No plan is loaded, so there are no steps or scope to keep to."


TOOLS = (
    Tool(
        run=findings,
        description="List what is newly broken in the project, such as failing tests and type "
        "errors, worst first, with the action that caused each.",
        parameters={
            "wait_s": ("number", f"Seconds to wait for checks under way: 0 to {_MAX_WAIT_S}.")
        },
    ),
    Tool(
        run=why,
        description="Show the evidence for one finding: the action to blame, its diff, the "
        "failure, and the experiments that were run.",
        parameters={"finding": ("string", "An id such as f3, or a test's id.")},
        required=("finding",),
    ),
    Tool(
        run=predict,
        description="Say whether a shell command or a tool call would be allowed, how risky it "
        "is, and what it would affect. Nothing is run.",
        parameters={
            "command": ("string", "Shell text. Give this or `tool`."),
            "tool": ("string", "The name of a tool, such as write_file."),
            "arguments": ("object", "That tool's arguments."),
            "cwd": ("string", "Where it would run, if not in the project's folder."),
        },
    ),
    Tool(
        run=undo,
        description="Take back the changes to files of one action, prompt or session, and keep "
        "all other work. On a conflict nothing is written. The undo is an action, and can be "
        "undone too. Give one of `action`, `prompt`, `session` and `since`.",
        parameters={
            "action": ("string", "An id such as a12, from feedback, `log`, `findings` or `why`."),
            "prompt": ("string", "An id such as u3, from `log`, or `last`."),
            "session": ("string", "An id such as s2."),
            "since": ("string", "An action's id: it, and the later ones of its session."),
            "also": ("array", "More actions to take back, by id."),
            "paths": ("array", "Only these files or folders, from the top of the project."),
            "dry_run": ("boolean", "Only list the files and show the diff."),
        },
        writes=True,
        is_cut=False,
    ),
    Tool(
        run=log,
        description="List the latest actions, grouped by the user's prompts, with the files that "
        "each changed.",
        parameters={"session": ("string", "Only this session, such as s2.")},
    ),
    Tool(
        run=plan,
        description="Show the plan that the operator loaded: its goal and scope, your next step, "
        "and how it has been revised. With `done`, say that your step is finished, and get the "
        "next. If the step has a completion check, that decides.",
        parameters={
            "done": ("boolean", "Your step is finished."),
            "step": ("string", "With `done`: that step's id, if not the current one."),
        },
        writes=True,
    ),
)


def find(name: object) -> Tool:
    for tool in TOOLS:
        if tool.name == name:
            return tool
    names = ", ".join(tool.name for tool in TOOLS)
    raise KnockonError(f"Knockon has no tool `{clip(name, 60)}`. Its tools are {names}.")


def bounded(text: str) -> str:
    """The end is kept as well, since that is where the next step is named."""
    if len(text) <= _MAX_CHARS:
        return text
    head, tail = text[: _MAX_CHARS - 1100], text[-1000:]
    return f"{head}\n[{len(text) - len(head) - len(tail):,} characters left out]\n{tail}"


def _segment(name: str) -> str:
    return quote(name[:_MAX_NAME_CHARS] or " ", safe="", errors="replace")
