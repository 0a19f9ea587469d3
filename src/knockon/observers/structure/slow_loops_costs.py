"""Recognises calls that leave the process, by how they are spelled."""

import ast
import re
from typing import Literal, TypeAlias

from knockon.codemap.scanner_guards import last_name

Cost: TypeAlias = Literal["query", "request", "process", "file"]

_SQL = re.compile(
    r"\s*(select\s.*\sfrom|insert\s+into|update\s.*\sset|delete\s+from)\b", re.I | re.S
)
_DATABASE = re.compile(r"(^|_)(cur|cursor|con|conn|connection|db|database|session)$", re.I)
_STATEMENTS = frozenset({"execute", "exec", "query", "scalar", "scalars", "fetchrow", "fetchval"})
_MANAGER = frozenset({"get", "filter", "exclude", "create", "get_or_create", "update_or_create"})
_DOCUMENTS = frozenset({"find_one", "insert_one", "update_one", "delete_one"})
_VERBS = frozenset({"get", "post", "put", "patch", "delete", "head", "request"})
_CLIENT = re.compile(r"(client|session|http)$", re.I)
_PROCESSES = frozenset({"run", "call", "check_call", "check_output", "Popen"})
_PATH = re.compile(r"path|file", re.I)
_FILES = frozenset({"read_text", "read_bytes", "write_text", "write_bytes"})


def cost_of(call: ast.Call) -> Cost | None:
    name = last_name(call.func)
    owner = last_name(call.func.value) if isinstance(call.func, ast.Attribute) else ""
    first = call.args[0] if call.args else None
    if _is_query(name, owner, first):
        return "query"
    if name == "urlopen" or (name in _VERBS and _is_web(owner, first)):
        return "request"
    if (owner == "subprocess" and name in _PROCESSES) or (owner, name) == ("os", "system"):
        return "process"
    if name in _FILES and (not owner or _PATH.search(owner)):
        return "file"
    return "file" if name == "open" and isinstance(call.func, ast.Name) else None


def _is_query(name: str, owner: str, first: ast.expr | None) -> bool:
    if name in _STATEMENTS:
        return bool(first and (_DATABASE.search(owner) or _SQL.match(_text(first))))
    if owner == "objects":
        # A dictionary of that name takes its key by position.
        return name in _MANAGER and not (name == "get" and first)
    return name in _DOCUMENTS or (owner, name) == ("query", "filter_by")


def _is_web(owner: str, first: ast.expr | None) -> bool:
    if owner in ("requests", "httpx"):
        return True
    is_address = first is not None and (
        _text(first).startswith(("http", "/")) or last_name(first).lower().endswith("url")
    )
    return is_address and bool(_CLIENT.search(owner))


def _text(node: ast.expr) -> str:
    """The constant parts of a string."""
    parts = node.values if isinstance(node, ast.JoinedStr) else [node]
    return "".join(
        p.value for p in parts if isinstance(p, ast.Constant) and isinstance(p.value, str)
    )
