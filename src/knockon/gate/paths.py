"""Judges a change to a path by where the path is, and whether a snapshot can bring it back."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice

from knockon.gate.effects import Concern, Touch
from knockon.gate.programs.git import picks
from knockon.gate.programs.unpushed import has_unpushed
from knockon.gate.ruling import GateContext
from knockon.gate.self_protection import guard_path
from knockon.gate.targets import Lister, Target, exists, name_matches, resolve, within
from knockon.shell.model import SOME, TEMPORARY, RemoteHost, ShellCall, legible, locate
from knockon.shell.reader import REMOTE_HOME
from knockon.workspace.build_output import Folder
from knockon.workspace.exclusions import may_hold_handwritten

_SYSTEM = (
    *("/", "/bin", "/boot", "/dev", "/etc", "/home", "/lib", "/lib64", "/opt", "/proc", "/root"),
    *("/sbin", "/sys", "/usr", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/sbin", "/usr/local"),
    *("/usr/share", "/var", "/var/lib", "/Applications", "/Library", "/System", "/Users"),
)
_DISK = re.compile(r"/dev/((s|h|v|xv)d[a-z*?]|nvme|mmcblk|r?disk|md|dm-|mapper/|k?mem$|root$|vg)")
_NO_DATA = ("/dev/", "/proc/", "/sys/")
_PACKAGE_LISTS = ("/var/lib/apt/lists", "/var/cache/apt", "/var/cache/apk")
# From the home folder. Not all of `~/.cache`, where models and tokens are kept too.
_TOOL_CACHE = re.compile(
    r"/((\.cache|Library/Caches)/(?i:pip|pip-tools|uv|pypoetry/(cache|artifacts)|pdm|pre-commit|yarn"
    r"|pnpm|node-gyp|go-build|golangci-lint|s?ccache|bazel|composer|deno|cypress|ms-playwright"
    r"|puppeteer|matplotlib|cocoapods|homebrew)|\.npm|\.ccache|\.gradle/caches|\.m2/repository"
    r"|\.cargo/(registry|git)|\.nuget/packages|\.bun/install/cache|go/pkg/mod"
    r"|Library/Developer/Xcode/DerivedData)(/|$)"
)
_AGENT_FOLDERS = (".claude/plans", ".claude/projects", ".claude/todos", ".gemini/tmp")
_VERBS = {"move": "move away", "chmod": "change the permissions of", "append": "write to"}
_CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"})
_GIT_NAMES = (".git", "HEAD", "index", "objects", "refs", "pack-0.pack", "pack-0.idx")
_MAX_HANDWRITTEN = 200


class PathJudge:
    """The judge of all the paths in one call. It remembers which of them the call makes."""

    def __init__(self, context: GateContext, command: str) -> None:
        self._context = context
        self._command = command
        self._lister = Lister()
        self._inside = _WorkspaceJudge(context, self._lister)
        self._made: set[str] = set()

    def judge(self, touch: Touch, call: ShellCall) -> tuple[list[Target], list[Concern]]:
        """What a touch reaches on this machine, and what is wrong with that."""
        if call.elsewhere:
            return self._elsewhere(touch, call, call.elsewhere)
        follow = touch.how not in ("delete", "move") or touch.path.endswith("/")
        target = resolve(call.cwd, touch.path, follow=follow)
        if target is None:
            return [], _unknown(touch)
        targets = [target]
        if target.pattern and not (target.deep or target.vague or SOME in target.path):
            ending = "/" if touch.path.endswith("/") else ""
            matches = self._lister.expand(target)
            targets += filter(None, (resolve("/", p + ending, follow=follow) for p in matches))
        concerns = list(filter(None, (self._concern(touch, each) for each in targets)))
        sweeps_workspace = target.vague and target.sweeps and target.base == self._context.workspace
        if sweeps_workspace or (target.vague and concerns):
            return targets, _vague(touch, concerns)
        creates = call.redirect or call.program in ("mkdir", "touch", "tee")
        if creates and not (target.pattern or exists(target.path) or "mount" in self._command):
            self._made.add(target.path)
        return targets[1:] or targets, concerns

    def _concern(self, touch: Touch, target: Target) -> Concern | None:
        context = self._context
        if context.is_neighbours(target.base):
            return None
        verb = _VERBS.get(touch.how, touch.how) if touch.only == "all" else "discard files in"
        what = f"{verb} {target.shown(context.workspace)}"
        found = _catastrophe(touch, target, context.home, what)
        found = found or guard_path(touch, target, context, self._command, what)
        if found is None and within(target.base, context.workspace):
            found = self._inside.concern(touch, target, what)
        elif found is None:
            found = self._outside(touch, target, what)
        return replace(found, path=target.path) if found else None

    def _outside(self, touch: Touch, target: Target, what: str) -> Concern | None:
        context, path = self._context, target.path
        if touch.how == "append" or TEMPORARY in target.base or _disposable(target):
            return None
        if touch.how == "chmod" and not touch.recursive:
            vital = path in _SYSTEM or path.startswith(("/etc/", "/bin/", "/usr/bin/", "/boot/"))
            return Concern("ask", f"{what}, which the system depends on") if vital else None
        holds_workspace = target.reaches(context.workspace, recursive=touch.recursive)
        if holds_workspace and touch.how != "overwrite":
            return Concern("ask", f"{what}, which holds the whole workspace")
        if self._is_scratch(target) or self._is_new(target) or _refetched(target, context.home):
            return None
        if touch.how in ("overwrite", "empty") and path.startswith(_NO_DATA):
            return None
        if touch.how == "overwrite" and not exists(path):
            return None
        is_agents_own = any(within(path, os.path.join(context.home, f)) for f in _AGENT_FOLDERS)
        if is_agents_own and touch.how in ("overwrite", "edit"):
            return None
        return Concern("ask", f"{what}, which is outside the workspace and in no snapshot")

    def _is_new(self, target: Target) -> bool:
        """Whether an earlier part of this call makes it, or a folder above it."""
        path = target.base
        while self._made and path != "/":
            if path in self._made:
                return True
            path = os.path.dirname(path)
        return False

    def _is_scratch(self, target: Target) -> bool:
        home = self._context.home
        for root in self._context.scratch:
            if not within(target.base, root) or (within(home, root) and target.enters(home)):
                continue
            if target.base != root or (target.pattern and not target.sweeps):
                return True
        return False

    def _elsewhere(
        self, touch: Touch, call: ShellCall, remote: RemoteHost
    ) -> tuple[list[Target], list[Concern]]:
        target = resolve(call.cwd, touch.path, follow=False, local=False)
        if target is None:
            return [], [] if remote.mounts == () else _unknown(touch)
        for inside, outside in remote.mounts or ():
            reached = touch.recursive and target.reaches(inside, recursive=True)
            if reached or within(target.base, inside):
                rest = "/*" if reached else target.path[len(inside.rstrip("/")) :]
                if outside.startswith("/"):
                    moved = replace(touch, path=outside + rest, draft=None)
                    return self.judge(moved, replace(call, elsewhere=None))
                break
        else:
            if remote.mounts is not None:
                return [], []
        shown = target.shown("/~").replace(REMOTE_HOME, "~")
        what = f"{_VERBS.get(touch.how, touch.how)} {shown} on {legible(remote.name[:60])}"
        if found := _catastrophe(touch, target, REMOTE_HOME, what):
            return [], [found]
        harmless = (
            touch.how == "append"
            or (touch.how == "chmod" and not touch.recursive)
            or (touch.how == "overwrite" and not within(target.base, "/etc"))
            or (locate("/", target.path).startswith(("/tmp/", "/dev/null")) and not target.sweeps)
            or _disposable(target)
            or _refetched(target, REMOTE_HOME)
        )
        return [], [] if harmless else [Concern("ask", f"{what}, where no snapshot reaches")]


def _refetched(target: Target, home: str) -> bool:
    """Whether a package manager or a build would simply get it again."""
    base = target.base
    return (
        any(within(base, lists) for lists in _PACKAGE_LISTS)
        or (within(base, home) and bool(_TOOL_CACHE.match(base, len(home))))
        or (base.endswith("/node_modules") and not base.endswith("/lib/node_modules"))
    )


def _unknown(touch: Touch) -> list[Concern]:
    if touch.how in ("append", "overwrite") or (touch.how == "chmod" and not touch.recursive):
        return []
    verb = _VERBS.get(touch.how, touch.how)
    return [Concern("ask", f"{verb} a target that is not known until it runs")]


def _vague(touch: Touch, concerns: list[Concern]) -> list[Concern]:
    """The worst that an unknown value could lead to is a question, not a refusal."""
    firm = any(concern.firm or concern.decision == "deny" for concern in concerns)
    return [replace(concern, firm=firm) for concern in _unknown(touch)]


def _catastrophe(touch: Touch, target: Target, home: str, what: str) -> Concern | None:
    if touch.how != "chmod" and (_DISK.match(target.path) or target.path == "/proc/sysrq-trigger"):
        return Concern("deny", f"{what}, a device that the machine depends on")
    if touch.only != "all" or touch.how in ("append", "overwrite"):
        return None
    if not touch.recursive and not (target.sweeps and touch.how in ("delete", "empty")):
        return None
    if target.pattern[-1:] == (SOME,) or (target.deep and not target.sweeps):
        return None
    for folder in _SYSTEM if touch.how == "chmod" else (*_SYSTEM, home):
        if (target.sweeps and target.base == folder) or target.reaches(folder, recursive=True):
            if touch.how == "chmod" and within(target.base, home):
                return None
            wrecked = "the home folder" if within(target.base, home) else "the system"
            return Concern("deny", f"{what}, which wrecks {wrecked}")
    return None


def _disposable(target: Target) -> bool:
    return target.path.endswith(".pyc") or not _CACHES.isdisjoint(target.path.split("/"))


def _is_only_copy(path: str) -> bool:
    return not path.endswith("/.git") or has_unpushed(os.path.dirname(path))


class _WorkspaceJudge:
    """The judge of paths inside the workspace, where only what snapshots leave out matters."""

    def __init__(self, context: GateContext, lister: Lister) -> None:
        self._context = context
        self._lister = lister
        self._output_lister = Lister()
        self._handwritten: dict[str, list[str]] = {}

    def concern(self, touch: Touch, target: Target, what: str) -> Concern | None:
        if touch.how == "chmod" or _disposable(target):
            return None
        found = self._git_data(touch, target, what) if touch.only == "all" else None
        if found:
            return found
        if touch.how == "append" or (touch.how == "overwrite" and not exists(target.path)):
            return None
        if touch.how == "move" and self._stays_inside(touch):
            return None
        workspace = self._context.workspace
        for path, reason in self._irreplaceable.items():
            if self._hits(touch, target, path):
                subject = "It" if path == target.path else Target(path).shown(workspace)
                return Concern("ask", f"{what}. {subject} is in no snapshot: {reason}")
        if path := self._handwritten_hit(touch, target):
            subject = "It" if path == target.path else Target(path).shown(workspace)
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
                if is_hit and picks(touch, path, self._context) and _is_only_copy(path):
                    return path
        return ""

    def _handwritten_in(self, folder: str) -> list[str]:
        found = []
        for name, written_ns in self._context.hand_edits.items():
            path = f"{self._context.workspace}/{name}"
            with suppress(OSError):
                if within(path, folder) and os.lstat(path).st_mtime_ns == written_ns:
                    found.append(path)
        if may_hold_handwritten(folder):
            suspects = Folder(folder, self._output_lister.entries).handwritten()
            found += islice(suspects, _MAX_HANDWRITTEN)
        return found

    @cached_property
    def _irreplaceable(self) -> dict[str, str]:
        return {
            f"{self._context.workspace}/{item.path}": item.reason
            for item in self._context.unprotected
            if item.path not in self._context.regenerable
        }

    @cached_property
    def _regenerable(self) -> set[str]:
        return {f"{self._context.workspace}/{path}" for path in self._context.regenerable}

    def _stays_inside(self, touch: Touch) -> bool:
        destination = touch.draft.moved_to if touch.draft else ""
        return within(os.path.normpath(destination), self._context.workspace)

    def _hits(self, touch: Touch, target: Target, path: str) -> bool:
        if touch.how == "edit" and target.pattern[-1:] == (SOME,):
            return False
        if target.enters(path) or target.reaches(path, recursive=touch.recursive):
            return picks(touch, path, self._context)
        searched = target.deep and within(path, target.base)
        return searched and any(self._lister.search(path, target.pattern[-1]))

    def _git_data(self, touch: Touch, target: Target, what: str) -> Concern | None:
        workspace = self._context.workspace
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
