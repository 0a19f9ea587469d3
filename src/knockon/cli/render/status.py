"""What is watched and how far it has been checked, for people."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from knockon.cli.terminal import Json, Out, Part, listed, note, say
from knockon.text import counted, in_words

if TYPE_CHECKING:
    from knockon.client.answers import Observer

_STATUS = {"complete": "green", "skipped": "dim", "pending": "yellow"}


def observer_state(observer: Observer) -> str:
    status, measures = observer["status"], observer["measures"]
    if status == "pending":
        return "not checked yet"
    if status != "complete":
        lead = "nothing to check" if status == "skipped" else "NOT CHECKED"
        return f"{lead}: {observer['note']}" if observer["note"] else lead
    details = [counted(measures["tests"], "test")] if "tests" in measures else []
    if observer["preexisting"]:
        details.append(f"{counted(observer['preexisting'], 'problem')} from before")
    if observer["unchecked"]:
        details.append(f"could not look into {listed(observer['unchecked'], 3)}")
    return ", ".join(["partly checked" if observer["unchecked"] else "checked", *details])


def at_work(observers: Sequence[Observer]) -> list[Observer]:
    """Without those that this project has no use for."""
    return [each for each in observers if not (each["idle"] and each["status"] != "unknown")]


def all_checked(observers: Sequence[Observer]) -> bool:
    return all(each["checked"] or each["advisory"] for each in observers)


def fold_advisers(observers: Sequence[Observer]) -> tuple[list[Observer], list[str]]:
    """Those at work that need a line each, and the names of the advisers that simply checked."""
    working = at_work(observers)
    plain = [o["name"] for o in working if o["advisory"] and o["checked"] and not o["unchecked"]]
    return [each for each in working if each["name"] not in plain], plain


def observer_lines(observers: Sequence[Observer]) -> None:
    shown, advisers = fold_advisers(observers)
    for observer in shown:
        style = "yellow" if observer["unchecked"] else _STATUS.get(observer["status"], "red")
        say((f"  {observer['name']:<12} ", "cyan"), (observer_state(observer), style))
    if advisers:
        say((f"  {'advice':<12} ", "cyan"), (f"checked: {', '.join(advisers)}", "green"))


def warn_unchecked(observers: Sequence[Observer], uncovered: Sequence[str] = ()) -> None:
    binding = (each for each in at_work(observers) if not each["advisory"])
    pending = [each["name"] for each in binding if each["status"] == "pending"]
    if pending:
        note((f"Not checked yet: {', '.join(pending)}. `knockon wait` waits for them.", "yellow"))
    for observer in observers:
        if not observer["checked"] and observer["status"] != "pending":
            note((f"{observer['name']} {observer_state(observer)}", "red"))
    for text in uncovered:
        note((text, "yellow"))


def confinement(status: Json) -> tuple[Part, ...]:
    level = status["confinement"]
    style = {"namespaces": "green", "none": "red"}.get(level, "yellow")
    return (f"  {'confinement':<12} ", "cyan"), (level, style), f". {status['confinement_note']}"


def introduction(status: Json, out: Out = say) -> None:
    """What is watched, and what each observer will do."""
    out(*_watching(status))
    observers = at_work(status["observers"])
    out(*confinement(status))
    quiet = [each["name"] for each in observers if each["advisory"] and not each["runs_code"]]
    for observer in observers:
        if observer["name"] not in quiet:
            out((f"  {observer['name']:<12} ", "cyan"), observer["description"])
    if quiet:
        out((f"  {'advice':<12} ", "cyan"), f"For the report: {', '.join(quiet)}.")
    _unprotected([each["path"] for each in status["unprotected"]], out)


def short_introduction(status: Json) -> None:
    """What is watched and by which checks, ahead of another program's output."""
    note(*_watching(status))
    names = [each["name"] for each in at_work(status["observers"]) if not each["advisory"]]
    is_confined = status["confinement"] == "namespaces"
    if names:
        level = ", confined by namespaces" if is_confined else ""
        note((f"  {'checks':<12} ", "cyan"), f"{listed(names, 12)}{level}")
    if not is_confined:
        note(*confinement(status))
    paths = [each["path"] for each in status["unprotected"]]
    _unprotected([path for path in paths if "__pycache__" not in path], note)


def _watching(status: Json) -> tuple[Part, ...]:
    facts = f"{counted(status['files'], 'file')}, {status['mode']} mode"
    return ("Knockon", "bold"), f" is watching {status['workspace']} ({facts})"


def _unprotected(paths: Sequence[str], out: Out) -> None:
    if paths:
        notable = [path for path in paths if "__pycache__" not in path] or ["__pycache__"]
        out((f"  Undo does not cover {listed(notable)}; see `knockon status`.", "dim"))


def network_lines(status: Json) -> None:
    if status["http"]:
        where = f"Tokens that no variable sets are in {status['state']}/*.token."
        say(f"  Listening on {status['http']}. ", (where, "dim"))
    for each in status["exports"]:
        lag = f", {counted(each['behind'], 'event')} behind" if each["behind"] else ""
        say(f"  {each['name']}: {each['target']}{lag} ", (each["fault"], "yellow"))


def disk_use(disk: Json) -> str:
    quota = f" of {in_words(disk['quota_bytes'])}" if disk["quota_bytes"] else ""
    return f"{in_words(disk['used_bytes'])}{quota} stored"
