"""`knockon blame`: from commits to the recorded actions that wrote their lines."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from knockon.cli.commands.fleet import cluster_file_of
from knockon.cli.daemons import note_authors
from knockon.cli.options import Fdb, shared
from knockon.cli.terminal import Json, note, progress, say, say_rows
from knockon.client.state_folder import has_history
from knockon.errors import KnockonError
from knockon.text import one_line
from knockon.workspace.git.commits import Revisions

if TYPE_CHECKING:
    from knockon.history.blame.authorship import EditLogs

_PLACE = re.compile(r"(.+):([0-9]{1,9})", re.DOTALL)


def blame(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="REVISIONS [PATH:LINE]",
            help="Commits, or ranges such as v1.2..v1.3. With PATH:LINE, only that line.",
        ),
    ],
    fdb: Fdb = None,
) -> None:
    """Find the recorded actions that wrote these commits' lines, even after a squash.

    It looks in this workspace's history and in imported history, and exits 1 if there is none.

    Example: knockon blame v1.3 shop/cart.py:14
    """
    from knockon.history.blame.blame import blame_commits, blame_line

    connection = shared.connection()
    git = Revisions.around(shared.folder)
    if git is None:
        raise KnockonError(
            f"{shared.folder.resolve()} is not in a git repository. Run this in a clone, "
            "or name one with -C."
        )
    place = _PLACE.fullmatch(names[-1])
    revisions = names[:-1] if place else names
    if not revisions:
        raise KnockonError(f"Name a revision before {names[0]}, such as HEAD.")
    commits = git.commits(revisions)
    note_authors(connection)
    with _edit_logs(connection.state, cluster_file_of(fdb)) as logs, progress("Matching lines"):
        if place:
            # As in git it is taken from the current folder; failing that, from the top.
            here = os.path.relpath(shared.folder.resolve() / place[1], git.top)
            paths = [here, os.path.normpath(place[1])]
            is_range = len(revisions) > 1 or git.commit(revisions[0]) is None
            answer = blame_line(logs, git, commits, paths, int(place[2]), is_range=is_range)
        else:
            answer = blame_commits(logs, git, commits)
    shared.show(answer, _show)
    if not answer["actions"]:
        raise typer.Exit(1)


@contextlib.contextmanager
def _edit_logs(state: Path, cluster_file: str | None) -> Iterator["EditLogs"]:
    """Neither history is created by looking for it."""
    from knockon.history.blame.authorship import EditLog, EditLogs
    from knockon.history.fleet.sources import fleet_file, open_fleet, workspace_log

    with contextlib.ExitStack() as stack:
        own = fleet = None
        if has_history(state):
            log = stack.enter_context(workspace_log(state))
            own = EditLog(log.source, log.driver, is_own=True)
        if cluster_file or fleet_file().exists():
            fleet = open_fleet(cluster_file)
            stack.callback(fleet.driver.close)
        yield EditLogs(own=own, fleet=fleet)


def _show(answer: Json) -> None:
    several = len(answer["commits"]) > 1
    for action in answer["actions"]:
        tool = "external: changed outside any action" if action["external"] else action["tool"]
        say((action["global_id"], "bold yellow"), " ", (one_line(tool, 100), "cyan"))
        agent = " ".join(filter(None, (action["host"], action["agent"], action["model"])))
        rows = {
            "Intent": action["intent"],
            "Session": ", ".join(filter(None, (action["session"], agent))),
            "When": f"{action['time']}, in {action['workspace']}",
        }
        say_rows({name: one_line(value, 300) for name, value in rows.items()}, indent="  ", width=8)
        _lines(action["lines"], several=several)
        say()
    if answer["unattributed"] or not answer["actions"]:
        say(("No recorded action", "bold"))
        _lines(answer["unattributed"], several=several)
    for text in answer["notes"]:
        note((text.replace("\n", "\\n"), "yellow"))


def _lines(stretches: list[Json], *, several: bool) -> None:
    for each in stretches:
        span = f"{each['first']}-{each['last']}" if each["last"] > each["first"] else each["first"]
        remarks = [f"in {each['commit'][:12]}"] if several else []
        if others := each.get("ambiguous_with"):
            remarks.append(f"ambiguous: it may have been {_either(others)}")
        if movers := each.get("moved_by"):
            remarks.append(f"since moved or reindented by {_either(movers)}")
        path = each["path"].replace("\n", "\\n")
        say(f"  {path}:{span}", *((f"  {remark}", "dim") for remark in remarks))


def _either(global_ids: list[str]) -> str:
    return " or ".join(each.rpartition(":")[2] for each in global_ids)
