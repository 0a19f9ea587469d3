"""Commands that predict a call and answer checkpoints, and asking at the terminal about one."""

import contextlib
import json
import os
import select
import shlex
import sys
import threading
import time
from collections.abc import Iterator
from typing import Annotated

import typer

from knockon.cli.daemons import borrowed
from knockon.cli.options import shared
from knockon.cli.render.actions import checkpoint_lines, prediction_lines
from knockon.cli.terminal import note, say, say_json
from knockon.client.answers import Checkpoint, Prediction
from knockon.client.calls import Held
from knockon.client.connection import Connection, segment
from knockon.errors import KnockonError

CheckpointId = Annotated[
    str, typer.Argument(metavar="ID", help="An id from `knockon checkpoints`: c1.")
]
Note = Annotated[str, typer.Option("--note", metavar="TEXT", help="A note for the agent.")]

_MAX_INPUT_BYTES = 32 * 2**20
_BATCH = 1000
_AFTER_REJECTION = {
    "plan": " The plan stops here, and its finished steps stay.",
    **dict.fromkeys(("loop", "trend"), " The session stays paused until the cause is gone."),
}
_TO_A_MISSION = {
    "proceed": "Approved {}. The mission may go on.",
    "modify": "Rejected {}. The mission goes back to planning, with your note.",
    "abort": "Rejected {}. The mission stops, and nothing of it is applied.",
}
_EXAMPLE = 'Give a JSON array of shell texts, such as ["ls", "git push"].'
_POLL_S = 0.5
_IN_WORKTREES = "/v1/worktrees/checkpoints"


def predict(
    text: Annotated[
        list[str] | None, typer.Argument(metavar="-- 'SHELL TEXT'", show_default=False)
    ] = None,
    stdin: Annotated[
        bool, typer.Option("--stdin", help="Take a JSON array of shell texts, and give an array.")
    ] = False,
) -> None:
    """Say what a command would do, and whether the gate would let it through. Nothing is run.

    Example: knockon predict -- 'git push --force'
    """
    if stdin == bool(text):
        raise KnockonError("Give either a command after --, in quotes, or --stdin.")
    commands = [text[0] if len(text) == 1 else shlex.join(text)] if text else _read_commands()
    cwd = os.path.realpath(shared.folder)
    predictions: list[Prediction] = []
    with borrowed(shared.connection(), may_be_new=True) as connection:
        for start in range(0, len(commands), _BATCH):
            calls = [{"command": each, "cwd": cwd} for each in commands[start : start + _BATCH]]
            predictions += connection.post("/v1/predictions", calls=calls)["items"]
    if stdin or shared.json:
        say_json(predictions if stdin else predictions[0])
    else:
        prediction_lines(predictions[0])


def _read_commands() -> list[str]:
    content = sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1)
    if len(content) > _MAX_INPUT_BYTES:
        raise KnockonError(f"The input is over {_MAX_INPUT_BYTES >> 20} MB. Send it in parts.")
    try:
        commands = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise KnockonError(f"The input is not valid JSON ({error}). {_EXAMPLE}") from None
    if not isinstance(commands, list) or not all(isinstance(each, str) for each in commands):
        raise KnockonError(f"The input is not an array of strings. {_EXAMPLE}")
    return commands


def checkpoints(
    everything: Annotated[
        bool, typer.Option("--all", help="Include those that were answered or have lapsed.")
    ] = False,
) -> None:
    """List the questions that are waiting for a person."""
    with borrowed(shared.connection()) as connection:
        found = connection.all_pages("/v1/checkpoints", all=everything)
        found += connection.get(_IN_WORKTREES)["items"]
    if shared.json:
        say_json(found)
        return
    for checkpoint in found:
        checkpoint_lines(checkpoint)
    if not any(checkpoint["state"] == "waiting" for checkpoint in found):
        say("Nothing is waiting for an answer.")


def approve(checkpoint: CheckpointId, text: Note = "") -> None:
    """Let a held call proceed once, or a plan, mission or session go on. For operators only."""
    _answer(checkpoint, "proceed", text)


def reject(checkpoint: CheckpointId, text: Note = "") -> None:
    """Turn a held call away, or stop a plan or mission. --note tells the agent what to do instead.

    With a note, a mission goes back to planning.
    """
    _answer(checkpoint, "modify" if text.strip() else "abort", text)


def _answer(checkpoint: str, answer: str, text: str) -> None:
    path = f"/v1/checkpoints/{segment(checkpoint)}/answer"
    with borrowed(shared.connection()) as connection:
        answered = connection.post(path, answer=answer, note=text)
    trigger = answered["trigger"]
    if shared.json:
        say_json(answered)
    elif trigger == "mission":
        say(_TO_A_MISSION[answer].format(answered["id"]))
        if answer != "abort":
            say(("If `knockon mission` has exited, run it again to resume.", "dim"))
    elif answer != "proceed":
        say(f"Rejected {answered['id']}.", _AFTER_REJECTION.get(trigger, ""))
    elif trigger == "plan":
        say(f"Approved {answered['id']}. The plan may go on as proposed.")
        say(("If `knockon plan run` has exited, run it again to resume.", "dim"))
    elif trigger in ("impact", "loop", "trend"):
        say(f"Approved {answered['id']}. The session may go on writing.")
    else:
        say(f"Approved {answered['id']}. Exactly that call may run, once.")
    if answered["action"]:
        note(("The agent's own prompt is asking about this, and decides the call there.", "yellow"))


def put_to_user(connection: Connection, held: Held) -> float:
    """Ask, if the operator is at this terminal; else say how to answer. Returns the time spent."""
    path = f"/v1/checkpoints/{held.checkpoint}"
    if not (connection.role == "operator" and os.isatty(0) and os.isatty(2)):
        checkpoint_lines(connection.get(path), note)
        note((f"Waiting up to {held.wait_s:g} s for the answer.", "dim"))
        return 0
    note((f"Knockon: {held.question}", "yellow"))
    print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
    began = time.monotonic()
    while time.monotonic() - began < held.wait_s and connection.get(path)["state"] == "waiting":
        if select.select([0], [], [], _POLL_S)[0]:
            agreed = os.read(0, 1000).strip().lower() in (b"y", b"yes")
            connection.post(f"{path}/answer", answer="proceed" if agreed else "abort")
            return 0
    note()
    return time.monotonic() - began


@contextlib.contextmanager
def announcing(connection: Connection) -> Iterator[None]:
    """Print each checkpoint that opens meanwhile, unless the host is asking about it itself."""
    over = threading.Event()

    def waiting() -> dict[tuple[str, str], Checkpoint]:
        pages = (connection.get(path, limit=1000) for path in ("/v1/checkpoints", _IN_WORKTREES))
        return {(c.get("worktree", ""), c["id"]): c for page in pages for c in page["items"]}

    seen = set(waiting())

    def watch() -> None:
        while not over.wait(2 * _POLL_S):
            with contextlib.suppress(KnockonError):
                for key, each in waiting().items():
                    if key not in seen and not each["action"]:
                        seen.add(key)
                        checkpoint_lines(each, note)

    threading.Thread(target=watch, name="checkpoints", daemon=True).start()
    try:
        yield
    finally:
        over.set()
