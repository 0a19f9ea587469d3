"""What has to hold after a kill. Each check gives its faults, as sentences."""

import contextlib
import os
import stat
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import psutil

from benchmarks.kills.rig import Json, lives

Picture = dict[str, tuple[int, bytes]]
_CANARY = "left-by-the-dead"
_DELETION_S = 60


def picture(root: Path) -> Picture:
    """Each path's kind and mode, with a file's bytes or a link's target."""
    found = {}
    for parent, folders, files in os.walk(root):
        for name in (*folders, *files):
            path = Path(parent, name)
            mode, content = path.lstat().st_mode, b""
            if stat.S_ISLNK(mode):
                content = os.fsencode(os.readlink(path))
            elif stat.S_ISREG(mode):
                content = path.read_bytes()
            found[str(path.relative_to(root))] = (mode, content)
    return found


def differing(one: Picture, other: Picture) -> set[str]:
    return {path for path in one.keys() | other.keys() if one.get(path) != other.get(path)}


def lost_events(
    heard: Sequence[Json], answered: Mapping[str, str], log: Sequence[Json]
) -> list[str]:
    faults = []
    if [event["seq"] for event in log] != list(range(1, len(log) + 1)):
        faults.append("The log's numbers have a gap or a repeat.")
    stored = {event["seq"]: event for event in log}
    faults += [f"Event {e['seq']} is lost or changed." for e in heard if stored.get(e["seq"]) != e]
    ended = [event["data"] for event in log if event["type"] == "action.ended"]
    ends = Counter((action["id"], action["intent"]) for action in ended)
    faults += [f"{a[0]} has {ends[a]} ends in the log." for a in answered.items() if ends[a] != 1]
    return faults


def torn(now: Picture, wholes: Sequence[Picture], edits: Picture) -> list[str]:
    """`now` has to be one of `wholes`, with a bystander's `edits` on top."""
    faults = [f"A bystander's edit of {p} is lost." for p in edits if now.get(p) != edits[p]]
    nearest = min((differing(now, whole) - edits.keys() for whole in wholes), key=len)
    if nearest:
        faults.append(f"The workspace is neither before nor after: {_some(nearest)}.")
    return faults


def misblamed(
    events: Sequence[Json],
    owners: Mapping[str, Collection[str]],
    edits: Collection[str],
    taken: Collection[str] = (),
) -> list[str]:
    """`owners` has the files that each intent's one action changed; `edits` are the bystander's.

    Those that were `taken` from under a half-done write may be the bystander's alone.
    """
    faults, blamed = [], dict[str, list[set[str]]]()
    for event in events:
        if event["type"] == "action.ended" and (action := event["data"])["changed"]:
            who = "external" if action["tool"] == "external" else action["intent"]
            blamed.setdefault(who, []).append({path.rstrip("/") for path in action["changed"]})
    outside = set().union(*blamed.pop("external", []))
    if wrong := outside ^ {*edits, *owners.get("external", ())}:
        faults.append(f"`external` is wrongly blamed or cleared for {_some(wrong)}.")
    for who in (blamed.keys() | owners.keys()) - {"external"}:
        found = blamed.get(who, [])
        if len(found) != (who in owners):
            faults.append(f"{len(found)} actions changed files for `{who}`.")
        elif wrong := (found[0] - set(owners[who])) | (set(owners[who]) - found[0] - set(taken)):
            faults.append(f"`{who}` is wrongly blamed or cleared for {_some(wrong)}.")
    return faults


def survivors(processes: Iterable[psutil.Process]) -> list[str]:
    faults = []
    for process in filter(lives, processes):
        with contextlib.suppress(psutil.Error):
            faults.append(f"`{' '.join(process.cmdline())[:100]}` lives on.")
    return faults


def tag_copies(state: Path) -> None:
    """The next daemon makes mirrors with the same names, so the old ones need telling apart."""
    for copy in list(state.glob("mirrors/*")):
        with contextlib.suppress(FileNotFoundError):
            (copy / _CANARY).touch()


def temporaries(state: Path, tmp: Path) -> list[Path]:
    return [*tmp.iterdir(), *state.glob("scratch/processes/*")]


def stale_copies(state: Path, earlier: Iterable[Path]) -> list[str]:
    """Large ones are deleted in the background, which is waited for."""
    deadline = time.monotonic() + _DELETION_S
    while (copies := list(state.glob("discarded/*"))) and time.monotonic() < deadline:
        time.sleep(0.05)
    copies += [canary.parent for canary in state.glob(f"mirrors/*/{_CANARY}")]
    return [f"{path} is left." for path in (*copies, *earlier) if os.path.lexists(path)]


def stale_drafts(state: Path) -> list[str]:
    """For a daemon that has started and has nothing to write."""
    drafts = [*state.glob("undo.journal*"), *state.glob("blobs/incoming/*")]
    return [f"{path} is left." for path in drafts]


def _some(paths: Collection[str]) -> str:
    return ", ".join(sorted(paths)[:3]) + f" and {len(paths) - 3} more" * (len(paths) > 3)
