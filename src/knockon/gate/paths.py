"""Judges a change to a path by where the path is."""

import os
import re
from dataclasses import replace

from knockon.gate.effects import Concern, Touch
from knockon.gate.paths_inside import Inside, disposable
from knockon.gate.ruling import GateContext
from knockon.gate.self_protection import guard_path
from knockon.gate.targets import Lister, Target, exists, resolve, within
from knockon.shell.model import Call, Elsewhere, locate
from knockon.shell.model_marks import SOME, TEMPORARY, legible
from knockon.shell.reader_dispatch import REMOTE_HOME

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
_VERBS = {"move": "move away", "chmod": "change the permissions of", "append": "write to"}


class PathJudge:
    """Serves one ruling."""

    def __init__(self, ground: GateContext, command: str) -> None:
        self._ground = ground
        self._command = command
        self._lister = Lister()
        self._inside = Inside(ground, self._lister)
        self._made: set[str] = set()

    def judge(self, touch: Touch, call: Call) -> tuple[list[Target], list[Concern]]:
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
            matches = self._lister.expand(target) or ()
            targets += filter(None, (resolve("/", p + ending, follow=follow) for p in matches))
        concerns = [concern for each in targets if (concern := self._concern(touch, each))]
        if target.vague and (concerns or (target.sweeps and target.base == self._ground.workspace)):
            return targets, _vague(touch, concerns)
        creates = call.redirect or call.program in ("mkdir", "touch", "tee")
        if creates and not (target.pattern or exists(target.path) or "mount" in self._command):
            self._made.add(target.path)
        return targets[1:] or targets, concerns

    def _concern(self, touch: Touch, target: Target) -> Concern | None:
        ground = self._ground
        what = f"{_VERBS.get(touch.how, touch.how)} {target.shown(ground.workspace)}"
        if touch.only != "all":
            what = f"discard files in {target.shown(ground.workspace)}"
        found = _catastrophe(touch, target, ground.home, what) or guard_path(
            touch, target, ground, self._command, what
        )
        if found is None and within(target.base, ground.workspace):
            found = self._inside.concern(touch, target, what)
        elif found is None:
            found = self._outside(touch, target, what)
        return found and replace(found, path=target.path)

    def _outside(self, touch: Touch, target: Target, what: str) -> Concern | None:
        ground, path = self._ground, target.path
        if touch.how == "append" or TEMPORARY in target.base or disposable(target):
            return None
        if touch.how == "chmod" and not touch.recursive:
            vital = path in _SYSTEM or path.startswith(("/etc/", "/bin/", "/usr/bin/", "/boot/"))
            return Concern("ask", f"{what}, which the system depends on") if vital else None
        if target.reaches(ground.workspace, recursive=touch.recursive) and touch.how != "overwrite":
            return Concern("ask", f"{what}, which holds the whole workspace")
        if self._is_scratch(target) or self._is_new(target) or _refetched(target, ground.home):
            return None
        if touch.how in ("overwrite", "empty") and path.startswith(_NO_DATA):
            return None
        if touch.how == "overwrite" and not exists(path):
            return None
        if touch.how in ("overwrite", "edit") and _agents_own(path, ground.home):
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
        home = self._ground.home
        for root in self._ground.scratch:
            if not within(target.base, root) or (within(home, root) and target.enters(home)):
                continue
            if target.base != root or (target.pattern and not target.sweeps):
                return True
        return False

    def _elsewhere(
        self, touch: Touch, call: Call, place: Elsewhere
    ) -> tuple[list[Target], list[Concern]]:
        target = resolve(call.cwd, touch.path, follow=False, local=False)
        if target is None:
            return [], [] if place.mounts == () else _unknown(touch)
        for inside, outside in place.mounts or ():
            reached = touch.recursive and target.reaches(inside, recursive=True)
            if reached or within(target.base, inside):
                rest = "/*" if reached else target.path[len(inside.rstrip("/")) :]
                if outside.startswith("/"):
                    moved = replace(touch, path=outside + rest, draft=None)
                    return self.judge(moved, replace(call, elsewhere=None))
                break
        else:
            if place.mounts is not None:
                return [], []
        shown = target.shown("/~").replace(REMOTE_HOME, "~")
        what = f"{_VERBS.get(touch.how, touch.how)} {shown} on {legible(place.name[:60])}"
        if found := _catastrophe(touch, target, REMOTE_HOME, what):
            return [], [found]
        harmless = (
            touch.how == "append"
            or (touch.how == "chmod" and not touch.recursive)
            or (touch.how == "overwrite" and not within(target.base, "/etc"))
            or (locate("/", target.path).startswith(("/tmp/", "/dev/null")) and not target.sweeps)
            or disposable(target)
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


def _agents_own(path: str, home: str) -> bool:
    folders = (".claude/plans", ".claude/projects", ".claude/todos", ".gemini/tmp")
    return any(within(path, os.path.join(home, folder)) for folder in folders)
