"""What in the workspace a snapshot cannot bring back."""

import os
from contextlib import suppress
from functools import cached_property
from itertools import islice

from knockon.gate.effects import Concern, Touch
from knockon.gate.programs.git_selection import picks
from knockon.gate.programs.unpushed_commits import has_unpushed
from knockon.gate.ruling import GateContext
from knockon.gate.targets import Lister, Target, exists, name_matches, within
from knockon.shell.model_marks import SOME
from knockon.workspace.build_output import Folder
from knockon.workspace.exclusions import may_hold_handwritten

_REGENERABLE = ("dependency folder", "cache folder", "build output", "a socket, pipe or device")
_CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"})
_GIT_NAMES = (".git", "HEAD", "index", "objects", "refs", "pack-0.pack", "pack-0.idx")
_MAX_HANDWRITTEN = 200


def disposable(target: Target) -> bool:
    return target.path.endswith(".pyc") or not _CACHES.isdisjoint(target.path.split("/"))


def _is_only_copy(path: str) -> bool:
    return not path.endswith("/.git") or has_unpushed(os.path.dirname(path))


class Inside:
    def __init__(self, ground: GateContext, lister: Lister) -> None:
        self._ground = ground
        self._lister = lister
        self._output_lister = Lister()
        self._handwritten: dict[str, list[str]] = {}

    def concern(self, touch: Touch, target: Target, what: str) -> Concern | None:
        if touch.how == "chmod" or disposable(target):
            return None
        if touch.only == "all" and (found := self._history(touch, target, what)):
            return found
        if touch.how == "append" or (touch.how == "overwrite" and not exists(target.path)):
            return None
        if touch.how == "move" and self._stays_inside(touch):
            return None
        for path, reason in self._precious.items():
            if self._hits(touch, target, path):
                name = Target(path).shown(self._ground.workspace)
                subject = "It" if path == target.path else name
                return Concern("ask", f"{what}. {subject} is in no snapshot: {reason}")
        if path := self._handwritten_hit(touch, target):
            subject = "It" if path == target.path else Target(path).shown(self._ground.workspace)
            why = "holds unpushed commits" if path.endswith("/.git") else "looks hand-written"
            return Concern(
                "ask",
                f"{what}. {subject} {why}, and lies among a tool's files, which are in no "
                "snapshot. Move it out of that folder to protect it",
            )
        return None

    def _handwritten_hit(self, touch: Touch, target: Target) -> str:
        """A person's file that would go, in a folder that is left out as a tool's."""
        if touch.how == "edit":
            return ""
        for folder in sorted(self._regenerable):
            is_searched = target.deep and within(folder, target.base)
            is_reached = target.enters(folder) or target.reaches(folder, recursive=touch.recursive)
            if not (is_searched or is_reached):
                continue
            if folder not in self._handwritten:
                self._handwritten[folder] = self._handwritten_in(folder)
            for path in self._handwritten[folder]:
                is_hit = target.reaches(path, recursive=touch.recursive)
                if is_hit and picks(touch, path, self._ground) and _is_only_copy(path):
                    return path
        return ""

    def _handwritten_in(self, folder: str) -> list[str]:
        found = []
        for name, written_ns in self._ground.hand_edits.items():
            path = f"{self._ground.workspace}/{name}"
            with suppress(OSError):
                if within(path, folder) and os.lstat(path).st_mtime_ns == written_ns:
                    found.append(path)
        if may_hold_handwritten(folder):
            suspects = Folder(folder, self._output_lister.entries).handwritten()
            found += islice(suspects, _MAX_HANDWRITTEN)
        return found

    @cached_property
    def _precious(self) -> dict[str, str]:
        return {
            f"{self._ground.workspace}/{item.path}": item.reason
            for item in self._ground.unprotected
            if not item.reason.startswith(_REGENERABLE)
        }

    @cached_property
    def _regenerable(self) -> set[str]:
        every = {f"{self._ground.workspace}/{item.path}" for item in self._ground.unprotected}
        return every - self._precious.keys()

    def _stays_inside(self, touch: Touch) -> bool:
        destination = touch.draft.moved_to if touch.draft else ""
        return within(os.path.normpath(destination), self._ground.workspace)

    def _hits(self, touch: Touch, target: Target, path: str) -> bool:
        if touch.how == "edit" and target.pattern[-1:] == (SOME,):
            return False
        if target.enters(path) or target.reaches(path, recursive=touch.recursive):
            return picks(touch, path, self._ground)
        searched = target.deep and within(path, target.base)
        return searched and any(self._lister.search(path, target.pattern[-1]))

    def _history(self, touch: Touch, target: Target, what: str) -> Concern | None:
        workspace = self._ground.workspace
        own = f"{workspace}/.git"
        parts = target.path[len(workspace) :].split("/")
        if ".git" in parts:
            stale_lock = touch.how == "delete" and parts[-1].endswith(".lock")
            if stale_lock or parts[-3:] == [".git", "info", "exclude"]:
                return None
            if any(within(target.base, folder) for folder in self._regenerable):
                return None
            return Concern("ask", f"{what}. Git's own data is in no snapshot")
        if touch.how in ("append", "overwrite") or not (touch.recursive or target.pattern):
            return None
        found = ""
        if target.deep:
            last = target.pattern[-1]
            if SOME not in last and any(name_matches(n, last, hidden=True) for n in _GIT_NAMES):
                found = own if target.base == workspace else self._nested(target.base)
        elif touch.recursive and target.reaches(own, recursive=True):
            found = own
        elif touch.recursive and not target.pattern and not self._stays_inside(touch):
            found = self._nested(target.base)
        if not found:
            return None
        name = Target(found).shown(workspace)
        return Concern("ask", f"{what}, and with it {name}. Git's own data is in no snapshot")

    def _nested(self, folder: str) -> str:
        if os.path.islink(folder) or any(within(folder, each) for each in self._regenerable):
            return ""
        return next(self._lister.search(folder, ".git", self._regenerable), "")
