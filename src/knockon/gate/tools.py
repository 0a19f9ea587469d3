"""Works out the effects of a tool that is not a shell, from its name and its arguments."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any

from knockon.gate.effects import Effects
from knockon.gate.programs.files import apply_patch
from knockon.gate.programs.services import judge_sql
from knockon.gate.self_protection import ANSWER
from knockon.gate.targets import MAX_PATH_CHARS
from knockon.schemas.calls import Draft, Proposal, Swap
from knockon.shell.limits import MAX_PATHS
from knockon.shell.model import UNKNOWN, ShellCall

_SHELLS = frozenset({"bash", "sh", "zsh", "shell", "exec", "terminal", "command", "cmd"})
_RUNS = _SHELLS | {"execute", "run", "process", "spawn", "subprocess", "console"}
_READS = frozenset(
    {"read", "get", "list", "search", "find", "grep", "glob", "view", "ls", "show", "describe"}
    | {"fetch", "predict", "tree", "stat"}
)
_DELETES = frozenset({"delete", "remove", "rm", "rmdir", "unlink", "erase", "trash"})
_WRITES = frozenset({"write", "create", "save", "put", "overwrite", "touch", "mkdir", "append"})
_EDITS = frozenset({"edit", "editor", "replace", "patch", "insert", "update", "modify"})
_DISCARDS = {"drop", "destroy", "terminate", "truncate", "purge", "wipe", "flush", "reset"}
_DESTROYS = _DELETES | _DISCARDS
_CHANGES = _DESTROYS | _WRITES | _EDITS
_ASSETS = re.compile(
    r"(database|db|table|schema|collection|index|repo|repositor[yie]+|bucket|cluster|instance|stack"
    r"|volume|namespace|project|branch|release|deployment|server|snapshot|backup|secret|user|pod"
    r"|account|resource|service|function|queue|topic|zone|app|object|record|all|data)(e?s)?"
)
_PATH_KEYS = ("path", "file_path", "filepath", "filename", "file", "target_file", "directory")
_PATH_WORDS = frozenset(
    {"path", "filepath", "file", "filename", "dir", "directory", "folder", "target", "source"}
    | {"src", "dest", "dst", "destination", "out", "output"}
)
_SEARCHES = frozenset({"search", "find", "grep", "docs"})
_MAX_EDITS = 1_000
_MAX_FILES = MAX_PATHS + 1
"""Enough for the gate to see that there are too many."""


@lru_cache(maxsize=256)
def _name_words(tool: str) -> tuple[str, ...]:
    """Of the tool's own name, without the server's that MCP hosts put before it."""
    own = tool.rpartition("__")[2]
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", own))


def shell_text(proposal: Proposal) -> str:
    if proposal.command:
        return proposal.command
    words = _name_words(proposal.tool[-200:])
    arguments = proposal.arguments
    if _RUNS.isdisjoint(words) or not _READS.isdisjoint(words):
        return ""
    if "python" in words or "ipython" in words:
        code = _text(arguments, "code", "script", "command")
        return f"python -c {shlex.quote(code)}" if code else ""
    if "sql" in words:
        return ""
    keys = ("command", "cmd", "script", "argv", "commands")
    for key in keys if _SHELLS.isdisjoint(words) else (*keys, "input"):
        value, more = arguments.get(key), arguments.get("args")
        if isinstance(value, str) and value:
            return f"{value} {shlex.join(map(str, more))}" if isinstance(more, list) else value
        if isinstance(value, list | tuple) and value:
            return "\n".join(map(str, value)) if key == "commands" else shlex.join(map(str, value))
    return ""


def folder_of(proposal: Proposal, workspace: str) -> str:
    given = "" if proposal.command else _text(proposal.arguments, "cwd", "workdir")
    folder = os.path.join(workspace, proposal.cwd, given or "").rstrip("/") or "/"
    return folder if len(folder) <= MAX_PATH_CHARS else UNKNOWN


def tool_effects(proposal: Proposal, cwd: str, *, runs_shell: bool) -> Effects:
    """The tool's own work, apart from any shell text. It is `opaque` if nothing says what."""
    effects = Effects(ShellCall(argv=(), cwd=cwd, source=proposal.tool[:100]))
    for draft in proposal.drafts[:_MAX_FILES]:
        moved_to = draft.moved_to and os.path.join(cwd, draft.moved_to)
        effects.apply(replace(draft, moved_to=moved_to) if moved_to else draft)
    if not (runs_shell or proposal.drafts):
        _by_name(effects, proposal)
    if proposal.paths is not None:
        effects.writes_only(proposal.paths[:_MAX_FILES])
    return effects


def _by_name(effects: Effects, proposal: Proposal) -> None:
    ordered = _name_words(proposal.tool[-200:])
    arguments = proposal.arguments
    words = set(ordered)
    is_ours = "knockon" in proposal.tool.lower() or "checkpoint" in words
    if is_ours and words & {"approve", "reject", "accept"}:
        effects.deny(ANSWER)
    if sql := _text(arguments, "sql", "statement", "" if words & _SEARCHES else "query"):
        judge_sql(effects, sql)
    if ordered and ordered[0] in _READS and not words & _CHANGES:
        return
    patch = _text(arguments, "patch", "input", "diff")
    if patch and "patch" in words:
        apply_patch(effects, patch)
        return
    _files(effects, words, arguments)
    if effects.touches:
        return
    effects.may_write_anywhere()
    if words & _CHANGES or not words & _READS:
        effects.may_change(islice(_paths_among(arguments), _MAX_FILES))
    if words & _DESTROYS and any(_ASSETS.fullmatch(word) for word in words):
        effects.ask("destroy something outside the workspace, to judge by its name")
    elif words & {"publish", "unpublish", "destroy", "teardown"}:
        effects.ask("publish or tear down something, to judge by its name")
    elif "push" in words and ("force" in words or arguments.get("force") is True):
        effects.ask("force-push, which overwrites history on the remote")


def _paths_among(arguments: Mapping[str, Any]) -> Iterator[str]:
    for key, value in islice(arguments.items(), _MAX_FILES):
        if any(word.removesuffix("s") in _PATH_WORDS for word in _name_words(key[:100])):
            given = value[:_MAX_FILES] if isinstance(value, list | tuple) else [value]
            yield from (path for path in given if isinstance(path, str) and path)


def _files(effects: Effects, words: set[str], arguments: Mapping[str, Any]) -> None:
    if arguments.get("dryRun") is True or arguments.get("command") == "view":
        return
    source = _text(arguments, "source", "src", "old_path", "from", *_PATH_KEYS)
    destination = _text(arguments, "destination", "dest", "dst", "new_path", "to")
    path, many = _text(arguments, *_PATH_KEYS), arguments.get("paths")
    content = _text(arguments, "content", "contents", "text", "file_text")
    if source and destination and words & {"move", "rename", "mv"}:
        effects.apply(Draft(path=source, moved_to=os.path.join(effects.call.cwd, destination)))
    elif destination and words & {"copy", "cp"}:
        effects.touch(destination, "overwrite")
    elif words & _DELETES:
        names_files = any(word.startswith(("file", "dir", "folder", "path")) for word in words)
        whole = names_files or len(words) == 1
        for each in many[:_MAX_FILES] if isinstance(many, list) else [path]:
            if isinstance(each, str) and whole:
                effects.apply(Draft(path=each, delete=True))
            elif isinstance(each, str):
                effects.touch(each, "edit")
    elif path and content is not None and "append" in words:
        effects.apply(Draft(path=path, swaps=(Swap(old="", new=content),)))
    elif path and content is not None and (words & _WRITES or "file_text" in arguments):
        effects.apply(Draft(path=path, content=content))
    elif path and words & _EDITS:
        swaps = _swaps(arguments)
        effects.touch(path, "edit", draft=Draft(path=path, swaps=swaps) if swaps else None)
    elif path and words & _WRITES:
        folder = words & {"directory", "dir", "folder", "mkdir", "touch"}
        effects.touch(path, "append" if folder else "overwrite")


def _swaps(arguments: Mapping[str, Any]) -> tuple[Swap, ...]:
    edits = arguments.get("edits")
    swaps = []
    for edit in edits[:_MAX_EDITS] if isinstance(edits, list) else [arguments]:
        if not isinstance(edit, Mapping):
            return ()
        old = _text(edit, "oldText", "old", "old_string", "old_str", "old_text")
        new = _text(edit, "newText", "new", "new_string", "new_str", "new_text")
        if not old or new is None:
            return ()
        swaps.append(Swap(old=old, new=new, everywhere=edit.get("replace_all") is True))
    return tuple(swaps)


def _text(arguments: Mapping[str, Any], *keys: str) -> str | None:
    return next((value for value in map(arguments.get, keys) if isinstance(value, str)), None)
