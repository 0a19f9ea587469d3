"""What the commands and the MCP tools say alike about the daemon's answers. Pure.

Each has its own layout, and passes in its own way to list names.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from knockon.client.answers import CauseRow, Experiment, Prediction, Undo

Lister = Callable[..., str]
"""Takes names, and perhaps their `total`, and gives such as "a, b and 2 more"."""

PRESENCE = {"present": "fails", "absent": "passes", "unknown": "no answer"}
_UNCOVERED = ("no-check", "tests-not-run", "tests-not-loaded", "nothing-passed", "command-failed")


def is_likely(confidence: float) -> bool:
    """Whether an agent hears an unproved suspect named. A wrong accusation is worse than none."""
    return confidence >= 0.7


def likeliest(causes: Sequence[CauseRow]) -> list[str]:
    """The actions that an estimate cannot choose between."""
    return [each["action"] for each in causes if each["confidence"] == causes[0]["confidence"]]


def tree_tried(experiment: Experiment, listed: Lister) -> str:
    if experiment["only"]:
        return f"the last good tree with only {listed(experiment['only'])}"
    tree = f"after {' or '.join(experiment['after'])}" if experiment["after"] else "at the start"
    return f"{tree}, without {listed(experiment['without'])}" if experiment["without"] else tree


def uncovered(outcome: Mapping[str, Any]) -> list[str]:
    """An outcome's reasons about changes that were checked by nothing that could show a fault."""
    return [each["text"] for each in outcome["reasons"] if each["code"] in _UNCOVERED]


def affected(prediction: Prediction, listed: Lister) -> dict[str, str]:
    return {
        "Files": listed(prediction["files"]),
        "Dependents": listed(prediction["dependents"], total=prediction["dependent_count"]),
        "Tests": listed(prediction["tests"], total=prediction["test_count"]),
    }


def undo_subject(undo: Undo, listed: Lister) -> str:
    if "action" in undo["request"]:
        return undo["subject"]
    return f"{undo['subject']} ({listed(undo['actions'])})"


def leftovers(undo: Undo, listed: Lister, most: int | None = None) -> list[str]:
    """What it leaves as it is, with at `most` that many paths of each kind."""
    lines = [f"Left {kept['path']}: {kept['reason']}" for kept in undo["kept"][:most]]
    for missing in undo["missing"][:most]:
        lines.append(f"Cannot bring back {missing['path'] or 'everything'}: {missing['reason']}")
    if most and len(undo["missing"]) > most:
        lines.append(f"{len(undo['missing']) - most} more cannot be brought back.")
    if undo["packages"]:
        lines.append(f"Undo does not change packages: {listed(undo['packages'])}")
    return lines


def git_advice(undo: Undo) -> dict[str, str] | None:
    """The `text` and the `command` that move HEAD back, unless files are in the undo's way."""
    return None if undo["conflicts"] or undo["in_use"] else undo["git"]
