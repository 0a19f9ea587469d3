"""Findings and their verdicts, for people."""

from collections.abc import Sequence

from knockon.cli.daemons import Json
from knockon.cli.terminal import one_line, say
from knockon.client.verdict_text import likeliest

_SEVERITY = {"low": "cyan", "medium": "yellow", "high": "red", "critical": "bold red"}


def blame(finding: Json) -> str:
    """The verdict and its causes in one line."""
    causes, verdict = finding["causes"], finding["verdict"]
    if verdict == "estimated" and causes:
        top, equals = causes[0], likeliest(causes)
        return f"probably {' or '.join(equals)} ({top['confidence']:.0%}): {top['mechanism']}"
    if verdict in ("confirmed", "environment") and causes:
        lead = "caused by" if verdict == "confirmed" else "the environment changed:"
        return f"{lead} " + "; ".join(f"{c['action']}: {c['mechanism']}" for c in causes)
    return f"{verdict}. {finding['note']}".strip()


def by_cause(findings: Sequence[Json]) -> list[list[Json]]:
    groups: dict[tuple[object, ...], list[Json]] = {}
    for finding in findings:
        standing = (finding[field] for field in ("state", "accepted", "verdict", "note"))
        causes = (cause["action"] for cause in finding["causes"])
        groups.setdefault((*standing, *causes), []).append(finding)
    return list(groups.values())


def finding_groups(findings: Sequence[Json]) -> None:
    """Those with the same causes stand together, above one line that names them."""
    for group in by_cause(findings):
        for finding in group:
            finding_lines(finding, with_blame=False)
        _blame_line(group[0])
        say()


def finding_lines(finding: Json, *, with_blame: bool = True) -> None:
    flags = [finding["state"]] * (finding["state"] != "open")
    flags += ["work in progress"] * finding["in_progress"] + ["advice"] * finding["advice"]
    say(
        (f"{finding['id']:<5} ", "bold"),
        (f"{finding['severity']:<7}", _SEVERITY[finding["severity"]]),
        (f"{finding['observer']:<8} ", "cyan"),
        (one_line(finding["subject"], 1000), "bold"),
        (f"  ({', '.join(flags)})" if flags else "", "green"),
    )
    say("      ", one_line(finding["message"], 200))
    if with_blame:
        _blame_line(finding)


def _blame_line(finding: Json) -> None:
    say("    ", (f"↳ {blame(finding)}", "yellow" if finding["causes"] else "dim"))
