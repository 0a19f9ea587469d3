"""Commands that read the history, check the tree, or put it right."""

from typing import Annotated
from urllib.parse import quote

import typer

from knockon.cli import status
from knockon.cli.daemons import Json, all_pages, borrowed, catch_up
from knockon.cli.options import AsJson, Folder, shared
from knockon.cli.render import findings_stories
from knockon.cli.render import report as reports
from knockon.cli.render.findings import finding_groups
from knockon.cli.render.status import all_checked, listed, observer_lines, warn_unchecked
from knockon.cli.terminal import count, note, say, say_json

ActionId = Annotated[str, typer.Argument(metavar="ACTION", help="An id from `knockon log`: a12.")]
FindingId = Annotated[
    str, typer.Argument(metavar="FINDING", help="An id from `knockon findings`, or a test's id.")
]
SessionId = Annotated[str | None, typer.Option(metavar="ID", help="One session: s2.")]


def _segment(name: str) -> str:
    return quote(name or " ", safe="", errors="replace")


def log(session: SessionId = None, folder: Folder = None, as_json: AsJson = False) -> None:
    """List the actions, oldest first, under their prompts."""
    status.log(shared.connection(), as_json=shared.json, session=session)


def show(action: ActionId, folder: Folder = None, as_json: AsJson = False) -> None:
    """Show one action, with its diff and what it caused."""
    with borrowed(shared.connection()) as connection:
        story = connection.get(f"/v1/actions/{_segment(action)}")
    (say_json if shared.json else findings_stories.action_story)(story)


def findings(
    everything: Annotated[
        bool, typer.Option("--all", help="Include minor advice, and closed and old findings.")
    ] = False,
    folder: Folder = None,
    as_json: AsJson = False,
) -> None:
    """List the open findings that are new since the baseline."""
    with borrowed(shared.connection()) as connection:
        observers = connection.get("/v1/status")["observers"]
        found = all_pages(connection, "/v1/findings", all=everything)
        if everything:
            found += all_pages(connection, "/v1/baseline")
    if shared.json:
        say_json(found)
    else:
        _list_findings(found, observers)
    warn_unchecked(observers)


def _list_findings(found: list[Json], observers: list[Json]) -> None:
    finding_groups(found)
    if found:
        say(
            (
                f"{count(len(found), 'finding')}. `knockon why {found[0]['id']}` says more.",
                "dim",
            )
        )
    elif all_checked(observers):
        say(("No new findings.", "green"))
    else:
        say(("No new findings so far, but not everything has been checked.", "yellow"))


def why(finding: FindingId, folder: Folder = None, as_json: AsJson = False) -> None:
    """Show the evidence for a finding: the action, its lines, the chain, each experiment."""
    with borrowed(shared.connection()) as connection:
        story = connection.get(f"/v1/findings/{_segment(finding)}")
    (say_json if shared.json else findings_stories.finding_story)(story)


def accept(
    finding: FindingId,
    reason: Annotated[str, typer.Option("--note", metavar="TEXT", help="Why it is intended.")],
    folder: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Say that a finding is intended, so that it no longer counts. For the operator only."""
    with borrowed(shared.connection()) as connection:
        accepted = connection.post("/v1/acceptances", finding=finding, note=reason)
        found = all_pages(connection, "/v1/findings", all=True) if accepted["hides"] else []
    if shared.json:
        say_json(accepted)
        return
    say(f"Accepted {accepted['id']}: {accepted['subject']}")
    if along := [f["id"] for f in found if f["id"] in accepted["hides"] and f["accepted"]]:
        say(f"What it hides is accepted too: {listed(along)}.")


def check(folder: Folder = None, as_json: AsJson = False) -> None:
    """Run every observer in full on the tree as it is.

    Exits with 1 if new findings other than advice are open, or if an observer could not check.
    """
    with borrowed(shared.connection(), may_be_new=True) as connection:
        observers = catch_up(connection, afresh=True)["observers"]
        found = all_pages(connection, "/v1/findings")
    clean = all(finding["advice"] for finding in found) and all_checked(observers)
    if shared.json:
        say_json({"clean": clean, "findings": found, "observers": observers})
    else:
        observer_lines(observers)
        _list_findings(found, observers)
    raise typer.Exit(0 if clean else 1)


def wait(
    timeout: Annotated[
        float | None, typer.Option(metavar="S", min=0, help="Give up after S seconds.")
    ] = None,
    folder: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Return when observers and replays have caught up. Exits with 1 if the time runs out."""
    with borrowed(shared.connection()) as connection:
        result = catch_up(connection, timeout_s=timeout)
    if shared.json:
        say_json(result)
    elif not result["caught_up"]:
        note((f"Still at work after {timeout:g} s.", "yellow"))
    warn_unchecked(result["observers"])
    raise typer.Exit(0 if result["caught_up"] else 1)


def report(session: SessionId = None, folder: Folder = None, as_json: AsJson = False) -> None:
    """Show what the latest session did and caused, as Markdown."""
    with borrowed(shared.connection()) as connection:
        result = connection.get("/v1/report", session=session)
    (say_json if shared.json else reports.show)(result)
