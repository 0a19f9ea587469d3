"""What is watched and how far it has been checked, for people."""

from collections.abc import Callable, Sequence

from knockon.cli.daemons import Json
from knockon.cli.terminal import Part, count, note, say

_STATUS = {"complete": "green", "skipped": "dim", "pending": "yellow"}


def listed(names: Sequence[str], most: int = 4, total: int = 0) -> str:
    """`total` says how many there are, if `names` holds only the first."""
    total = total or len(names)
    more = f" and {total - most} more" if total > most else ""
    return ", ".join(names[:most]).replace("\n", "\\n") + more


def observer_state(observer: Json) -> str:
    status, measures = observer["status"], observer["measures"]
    if status == "pending":
        return "not checked yet"
    if status != "complete":
        lead = "nothing to check" if status == "skipped" else "NOT CHECKED"
        return f"{lead}: {observer['note']}" if observer["note"] else lead
    details = [count(measures["tests"], "test")] if "tests" in measures else []
    if observer["preexisting"]:
        details.append(f"{count(observer['preexisting'], 'problem')} from before")
    if observer["unchecked"]:
        details.append(f"could not look into {listed(observer['unchecked'], 3)}")
    return ", ".join(["partly checked" if observer["unchecked"] else "checked", *details])


def at_work(observers: Sequence[Json]) -> list[Json]:
    """Without those that this project has no use for."""
    return [each for each in observers if not (each["idle"] and each["status"] != "unknown")]


def all_checked(observers: Sequence[Json]) -> bool:
    return all(each["checked"] or each["advisory"] for each in observers)


def fold_advisers(observers: Sequence[Json]) -> tuple[list[Json], list[str]]:
    """Those at work that need a line each, and the names of the advisers that simply checked."""
    working = at_work(observers)
    plain = [o["name"] for o in working if o["advisory"] and o["checked"] and not o["unchecked"]]
    return [each for each in working if each["name"] not in plain], plain


def observer_lines(observers: Sequence[Json]) -> None:
    shown, advisers = fold_advisers(observers)
    for observer in shown:
        style = "yellow" if observer["unchecked"] else _STATUS.get(observer["status"], "red")
        say((f"  {observer['name']:<12} ", "cyan"), (observer_state(observer), style))
    if advisers:
        say((f"  {'advice':<12} ", "cyan"), (f"checked: {', '.join(advisers)}", "green"))


def warn_unchecked(observers: Sequence[Json]) -> None:
    binding = (each for each in at_work(observers) if not each["advisory"])
    pending = [each["name"] for each in binding if each["status"] == "pending"]
    if pending:
        note((f"Not checked yet: {', '.join(pending)}. `knockon wait` waits for them.", "yellow"))
    for observer in observers:
        if not observer["checked"] and observer["status"] != "pending":
            note((f"{observer['name']} {observer_state(observer)}", "red"))


def confinement(status: Json) -> tuple[Part, ...]:
    level = status["confinement"]
    style = {"namespaces": "green", "none": "red"}.get(level, "yellow")
    return (f"  {'confinement':<12} ", "cyan"), (level, style), f". {status['confinement_note']}"


def introduction(status: Json, out: Callable[..., None] = say) -> None:
    """What is watched and what will run."""
    title: Part = ("Knockon", "bold")
    out(
        title,
        f" is watching {status['workspace']}",
        f" ({count(status['files'], 'file')}, {status['mode']} mode)",
    )
    observers = at_work(status["observers"])
    out(*confinement(status))
    quiet = [each["name"] for each in observers if each["advisory"] and not each["runs_code"]]
    for observer in observers:
        if observer["name"] not in quiet:
            out((f"  {observer['name']:<12} ", "cyan"), observer["description"])
    if quiet:
        out((f"  {'advice':<12} ", "cyan"), f"For the report: {', '.join(quiet)}.")
    if status["unprotected"]:
        paths = [
            each["path"] for each in status["unprotected"] if "__pycache__" not in each["path"]
        ]
        out(
            (
                f"  Undo does not cover {listed(paths or ['__pycache__'])}; see `knockon status`.",
                "dim",
            )
        )
