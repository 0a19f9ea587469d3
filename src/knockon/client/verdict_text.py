"""What the commands and the MCP tools say alike about a verdict, from its JSON. Pure."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def likeliest(causes: Sequence[Mapping[str, Any]]) -> list[str]:
    """The actions that an estimate cannot choose between."""
    return [each["action"] for each in causes if each["confidence"] == causes[0]["confidence"]]


def tree_tried(experiment: Mapping[str, Any], listed: Callable[[Sequence[str]], str]) -> str:
    if experiment["only"]:
        return f"the last good tree with only {listed(experiment['only'])}"
    tree = f"after {' or '.join(experiment['after'])}" if experiment["after"] else "at the start"
    return f"{tree}, without {listed(experiment['without'])}" if experiment["without"] else tree
