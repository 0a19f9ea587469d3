"""Where the workspace's repository stands, and which changes came by moving it."""

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from knockon.schemas.records import HeadMove
from knockon.schemas.tree import Change
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.git.arrivals import Move, Span, divide, moves_in
from knockon.workspace.git.repository import Repository, read_text

_ORIGIN = re.compile(r'^\s*\[remote "origin"\][^\[]*?^\s*url\s*=\s*"?([^"\r\n]*)', re.MULTILINE)
_SUBMODULE = re.compile(r'^[ \t]*path\s*=\s*"?([^"\r\n\0]+)', re.MULTILINE)
_ARRIVING = re.compile(r"(checkout|clone|pull|merge|rebase|initial pull)\b")
# These commit what is in the tree already, such as a conflict's resolution.
_CONCLUDING = re.compile(r"commit\b|(pull|rebase)[^:]*\(continue\)")
_SWITCH = re.compile(r"checkout: moving from (\S+) to (\S+)")
_MAX_HEAD_MOVES = 20
_ABANDONED_LOCK_S = 60
_BETWEEN_PICKS_S = 1
_resolved = lru_cache(8)(Path.resolve)


@dataclass(frozen=True, slots=True, kw_only=True)
class GitState:
    """A repository's position at one moment."""

    repository: str = ""
    """The origin's URL without credentials, else the top folder; empty outside a repository."""
    commit: str = ""
    reflog: int = 0
    """The length of HEAD's reflog: bytes, or entries under reftable."""
    merging: str = ""
    """The commit that an unfinished merge or rebase is bringing in."""
    merged_tree: str = ""
    """What git checked out for it, conflict markers included, if git noted that."""
    submodules: str = ""
    """JSON: each submodule's path, with its own `commit`, `reflog`, `merging` and `merged_tree`."""


class _ReflogEntry(NamedTuple):
    """One move of HEAD, from one commit to another."""

    old: str
    new: str
    message: str


def read_state(root: Path) -> GitState:
    root = _resolved(root)
    repository = Repository.around(root)
    if repository is None:
        return GitState()
    nested = {}
    for path, submodule in _submodules(root):
        state = _position(submodule)
        nested[path] = (state.commit, state.reflog, state.merging, state.merged_tree)
    return replace(
        _position(repository),
        repository=_origin(repository) or str(repository.top),
        submodules=json.dumps(nested) if nested else "",
    )


def busy(root: Path) -> bool:
    """Whether git seems to be in the middle of writing the tree."""
    repository = Repository.around(_resolved(root))
    if repository is None:
        return False

    def touched_within(name: str, limit_s: float) -> bool:
        with suppress(OSError):
            return time.time() - os.stat(f"{repository.private}/{name}").st_mtime < limit_s
        return False

    is_locked = any(touched_within(name, _ABANDONED_LOCK_S) for name in ("index.lock", "HEAD.lock"))
    return is_locked or touched_within("rebase-merge", _BETWEEN_PICKS_S)


def split_arrivals(
    root: Path, blobs: Blobs, before: GitState, now: GitState, changes: Sequence[Change]
) -> tuple[tuple[Change, ...], tuple[Change, ...]]:
    """What came by checkout, pull, merge or rebase, then the rest. In turn they are `changes`.

    Whatever cannot be shown to have arrived is own, and so can be undone.
    """
    if before == now or not changes:
        return (), tuple(changes)
    root = root.resolve()
    moved = [(Repository.around(root), before, now)]
    earlier = _nested(before)
    moved += [
        (Repository.at(root / path), earlier.get(path, GitState()), state)
        for path, state in _nested(now).items()
        if state != earlier.get(path)
    ]
    moves: dict[str, list[Move]] = {}
    for repository, start, end in moved:
        if repository is not None:
            for span in _spans(repository, start, end):
                for path, move in moves_in(repository, span, root):
                    moves.setdefault(path, []).append(move)
    return divide(changes, moves, blobs) if moves else ((), tuple(changes))


def head_moves(root: Path, before: GitState, now: GitState) -> tuple[HeadMove, ...]:
    """How HEAD went from one state to the other. Moves of one kind in a row are joined."""
    if (before.commit, before.reflog) == (now.commit, now.reflog):
        return ()
    repository = Repository.around(_resolved(root))
    entries = _reflog_between(repository, before, now) if repository else []
    moves: list[HeadMove] = []
    for old, new, message in entries or [_ReflogEntry(before.commit, now.commit, "")]:
        switch = _SWITCH.match(message)
        left = switch[1] if switch and switch[1] != switch[2] else ""
        brought = bool(_ARRIVING.match(message))
        if not left and moves and (moves[-1].left, moves[-1].brought) == ("", brought):
            old = moves.pop().old
        if left or old != new:
            moves.append(HeadMove(old=old, new=new, left=left, brought=brought))
    return tuple(moves[-_MAX_HEAD_MOVES:])


def _origin(repository: Repository) -> str:
    found = _ORIGIN.search(read_text(f"{repository.common}/config"))
    url = found[1].strip() if found else ""
    if "://" in url:
        return re.sub(r"://.*@", "://", url).partition("?")[0]
    return re.sub(r"^[^/]*@(?=[^/]*:)", "", url)


def _submodules(root: Path, prefix: str = "") -> Iterator[tuple[str, Repository]]:
    for name in _SUBMODULE.findall(read_text(f"{root}/{prefix}.gitmodules")):
        path = os.path.normpath(prefix + name.strip())
        inside = path.startswith(prefix) and path.partition("/")[0] not in ("", ".", "..")
        top = root / path
        found = Repository.at(top) if inside and top == top.resolve() else None
        if found:
            yield path, found
            yield from _submodules(root, path + "/")


def _nested(state: GitState) -> dict[str, GitState]:
    return {
        path: GitState(commit=commit, reflog=reflog, merging=merging, merged_tree=tree)
        for path, (commit, reflog, merging, tree) in json.loads(state.submodules or "{}").items()
    }


def _position(repository: Repository) -> GitState:
    private = repository.private
    reflog = 0
    if repository.uses_reftable:
        reflog = int(repository.ask("rev-list", "--walk-reflogs", "--count", "HEAD", "--") or 0)
    else:
        with suppress(OSError):
            reflog = os.stat(f"{private}/logs/HEAD").st_size
    merging = repository.resolve("MERGE_HEAD")
    if not merging and any(os.path.isdir(f"{private}/rebase-{way}") for way in ("merge", "apply")):
        merging = repository.resolve("REBASE_HEAD")
    return GitState(
        commit=repository.resolve("HEAD"),
        reflog=reflog,
        merging=merging,
        merged_tree=repository.resolve("AUTO_MERGE") if merging else "",
    )


def _reflog_between(repository: Repository, before: GitState, now: GitState) -> list[_ReflogEntry]:
    """How HEAD went from one state to the other, oldest first."""
    if repository.uses_reftable:
        lines = repository.ask("reflog", "show", "--format=%H %gs", "HEAD", "--").split("\n")
        entries = []
        old = before.commit
        for line in lines[::-1][before.reflog : now.reflog]:
            new, _, message = line.partition(" ")
            entries.append(_ReflogEntry(old, new, message))
            old = new
        return entries
    try:
        log = (repository.private / "logs/HEAD").read_bytes()[: now.reflog]
    except OSError:
        return []
    entries = _parse(log[before.reflog :])
    first = entries[0].old if entries else now.commit
    if first == before.commit:
        return entries
    # The reflog was rewritten, as by the `git gc` that can follow a pull.
    entries = _parse(log)
    starts = [at for at, e in enumerate(entries) if e.old == before.commit and e.new != e.old]
    return entries[starts[-1] :] if starts and before.commit != now.commit else []


def _parse(log: bytes) -> list[_ReflogEntry]:
    lines = re.findall(r"^([0-9a-f]{40,64}) ([0-9a-f]{40,64}) .*?\t(.*)", os.fsdecode(log), re.M)
    return [_ReflogEntry(old if old.strip("0") else "", new, text) for old, new, text in lines]


def _spans(repository: Repository, before: GitState, now: GitState) -> list[Span]:
    """The differences between trees that git brought into the working tree, in order."""
    entries = [each for each in _reflog_between(repository, before, now) if each.old != each.new]
    spans: list[Span] = []
    same_merge = (before.commit, before.merging) == (now.commit, now.merging)
    concluded = bool(before.merging and entries and _CONCLUDING.match(entries[0].message))
    if concluded:
        entries = entries[1:]
    elif before.merging and not same_merge:
        old, new = _unfinished(repository, before)
        spans.append((new, old))
    for entry in entries:
        if entry.message.startswith("commit (merge)"):
            spans.append(_incoming(repository, entry.old, f"{entry.new}^2"))
        elif _ARRIVING.match(entry.message) and not _CONCLUDING.match(entry.message):
            spans.append((entry.old, entry.new))
    if now.merging and not same_merge:
        spans.append(_unfinished(repository, now))
    joined: list[Span] = []
    for old, new in spans:
        # A rebase takes one's commits away and brings them back; only its net effect counts.
        joined.append((joined.pop()[0] if joined and joined[-1][1] == old else old, new))
    return joined


def _unfinished(repository: Repository, state: GitState) -> Span:
    if state.merged_tree:
        return state.commit, state.merged_tree
    return _incoming(repository, state.commit, state.merging)


def _incoming(repository: Repository, ours: str, theirs: str) -> Span:
    return repository.ask("merge-base", ours, theirs), theirs
