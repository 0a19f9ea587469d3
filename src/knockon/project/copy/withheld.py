"""Tells a failure for want of something that confinement withheld from one that the code caused.

It reads what the failure says, and holds that against the machine: a refused port counts only if a
server outside listens on it, and a refused write only if the user could make it.
"""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from knockon.confinement.listeners import listening_ports
from knockon.confinement.outside import Outside
from knockon.confinement.permits import Level, is_within
from knockon.processes.runner import Finished
from knockon.project.copy.temporary import HOME
from knockon.schemas.observations import Sighting
from knockon.schemas.settings.confinement import Allowances
from knockon.workspace.mirror.mirror import Mirror
from knockon.workspace.secret_files import is_dotenv

ATTEMPT = "It tried to connect to "
"""Begins a line of a failure's detail, for a connection that the test itself tried."""

SKIPPED = "skipped-after-attempt"
"""The rule of a sighting that is no problem, and only shows what a skipped test had tried."""

_REFUSED = re.compile(
    r"onnection refused|ECONNREFUSED|Connect call failed|(?:Can't|Couldn't|Failed to) connect"
    r"|All connection attempts failed|Cannot connect|Error (?:111|13) connecting|connect E[A-Z]+"
)
_UNREACHABLE = re.compile(
    r"etwork is unreachable|ENETUNREACH|failure in name resolution|EAI_AGAIN"
    r"|ould not (?:resolve|translate) host"
)
_DENIED = re.compile(
    r"Read-only file system|EROFS|ermission denied|EACCES|peration not permitted|EPERM"
    r"|Value too large for defined data type|EOVERFLOW"
)
_READ_ONLY = re.compile(r"Read-only file system|EROFS|Value too large for defined data|EOVERFLOW")
_NOT_WRITTEN = re.compile(
    rf"{_READ_ONLY.pattern}|\[Errno (?:1|13)]|EACCES|EPERM|os error 13|: [Pp]ermission denied$"
)
"""As the system says it, and not as a project's own rules of access might."""
_NO_DATABASE = re.compile(r"attempt to write a readonly database|unable to open database file")
_NO_LOGIN = re.compile(r"authenticat|credential|password|unauthori[sz]ed|api.?key", re.IGNORECASE)
_INTERNAL = re.compile(r"(?:[^.:]+|(?:10|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.[\d.]+):\d+")
_MISSING = re.compile(r"o such file|ENOENT|not found|does not exist|Failed to load|Cannot find")
_PORT = re.compile(r"(?:\bport[ =]\"?|localhost:|\d\.\d+:|::1\]?:|', )(\d{2,5})\b")
_ATTEMPT = re.compile(rf"^{ATTEMPT}(.+):(\d+)$", re.MULTILINE)
_PATH = re.compile(r"""'([^'\n]*/[^'\n]*)'|"([^"\n]*/[^"\n]*)"|([\w.@~-]*/[^\s'":,()]+)""")
_QUOTED_NAME = re.compile(r"'([^'/\0\n]{1,255})'")
_PRIVATE_HOME = re.compile(rf".*/knockon-[0-9a-f]{{8}}/{HOME}/([^/]+(?:/[^/]+)?)")
_LOOPBACK = re.compile(r"localhost|127\..*|::1?|0\.0\.0\.0")
_MAX_CHARS = 20_000


@dataclass(frozen=True, slots=True)
class Want:
    """What a check went without, as the setting that would provide it."""

    key: Literal["network", "writable", "variables", "secrets", "bubblewrap"]
    value: str
    """Empty if that is not known."""
    is_certain: bool = True
    """If not, the failure may have another cause, and it counts only if it has always failed."""

    def told(self) -> str:
        return f"It lacked something that checks are confined from. {remedy([self])}"


def remedy(wants: Iterable[Want]) -> str:
    """The lines to add to the settings."""
    values: dict[str, list[str]] = {}
    for key, value in sorted({(want.key, want.value) for want in wants}):
        values.setdefault(key, [])
        if value:
            values[key].append(value)
    sentences = []
    if paths := values.pop("bubblewrap", None):
        sentences.append(
            f"Only with bubblewrap 0.11 or newer does the copy have {paths[0]} as it is."
        )
    tables: dict[str, list[str]] = {}
    for setting, listed in values.items():
        value = json.dumps(listed[:10], ensure_ascii=False) if listed else "true"
        table = "mirror" if setting == "secrets" else "confinement"
        tables.setdefault(table, []).append(f"`{setting} = {value}`")
    if tables:
        lines = (f"{' and '.join(keys)} under `[{table}]`" for table, keys in tables.items())
        sentences.append(
            f"If tests may really use that, add {', and '.join(lines)} in knockon.toml, and "
            "restart Knockon."
        )
    return " ".join(sentences)


def shows_refusal(done: Finished) -> bool:
    """Whether a command said that a connection or a write was refused."""
    output = f"{done.stdout[-_MAX_CHARS:]}\n{done.stderr[-_MAX_CHARS:]}"
    return any(sign.search(output) for sign in (_REFUSED, _UNREACHABLE, _DENIED))


class Withheld:
    """What one copy's processes go without just now. It reads the disk, so use it in a thread."""

    def __init__(
        self,
        mirror: Mirror,
        allowances: Allowances,
        level: Level,
        *,
        variables: Collection[str],
        hidden: Sequence[Path],
        outside: Outside,
    ) -> None:
        self._mirror = mirror
        self._allowances = allowances
        self._variables = sorted({*variables, *outside.variables})
        self._secrets = sorted({*mirror.secrets, *outside.secrets})
        self._hidden = hidden
        self._outside = outside
        self._is_confined = level != "off" or outside.is_closed
        self._refused_write = _READ_ONLY if level == "namespaces" else _NOT_WRITTEN

    def in_output(self, done: Finished) -> Want | None:
        output = f"{done.stdout[-_MAX_CHARS:]}\n{done.stderr[-_MAX_CHARS:]}"
        return self.in_failure(output, output)

    def in_failure(self, error: str, detail: str) -> Want | None:
        """`error` is what it failed with, and `detail` all else that is known of the failure."""
        wants = list(self._wants(error, detail))
        wants += (replace(want, is_certain=False) for want in self._wants(detail, detail))
        wants += self._possible_wants(error, detail)
        return max(wants, key=lambda want: want.is_certain, default=None)

    def in_sighting(self, sighting: Sighting) -> Want | None:
        if sighting.rule == SKIPPED:  # Only for a service of the user's own, not for the internet.
            wants = self._wants("Connection refused", sighting.detail)
            known = (w for w in wants if w.key == "writable" or _INTERNAL.fullmatch(w.value))
            return next(known, None)
        # A command's exit code says nothing. Its output does.
        error = sighting.detail if sighting.rule == "exit" else sighting.message
        return self.in_failure(error, f"{sighting.message}\n{sighting.detail}")

    def _wants(self, error: str, detail: str) -> Iterator[Want]:
        if self._is_confined:
            yield from self._of_network(error, detail)
            yield from self._of_paths(error)
            if any(sign.search(error) for sign in (_REFUSED, _MISSING, _DENIED)):
                attempts = (line for line in detail.splitlines() if line.startswith(ATTEMPT))
                yield from self._of_paths("\n".join(attempts))
        for name in self._variables:
            if re.search(rf"\b{re.escape(name)}\b", error, re.IGNORECASE):
                yield Want("variables", name)
        if _MISSING.search(error):
            for path in self._secrets:
                if re.search(rf"(?<![\w.]){re.escape(os.path.basename(path))}(?![\w.])", error):
                    yield Want("secrets", path)
            yield from self._of_layout(error)

    def _possible_wants(self, error: str, detail: str) -> Iterator[Want]:
        """Code that finds no service, or no `.env`, often carries on and fails some other way."""
        if self._is_confined and self._allowances.network is not True:
            yield from (replace(want, is_certain=False) for want in self._attempted(detail))
            is_unexplained = not (_ATTEMPT.search(detail) or _PORT.search(detail))
            if _UNREACHABLE.search(detail) or (_REFUSED.search(detail) and is_unexplained):
                yield Want("network", "", is_certain=False)
        if self._is_confined and _NO_DATABASE.search(error):
            yield Want("writable", "FOLDER OF THE DATABASE", is_certain=False)
        if self._allowances.network and _NO_LOGIN.search(error):  # A library may read it.
            yield from (Want("variables", name, is_certain=False) for name in self._variables)
        for path in filter(is_dotenv, self._secrets):
            yield Want("secrets", path, is_certain=False)

    def _of_network(self, error: str, detail: str) -> Iterator[Want]:
        if self._allowances.network is True:
            return
        if _REFUSED.search(error) or _UNREACHABLE.search(error) or _DENIED.search(error):
            yield from self._attempted(detail)
            ports = map(int, _PORT.findall(error))
            yield from (Want("network", f"localhost:{p}") for p in ports if self._is_kept_from(p))
        if _UNREACHABLE.search(error) and not _ATTEMPT.search(detail):
            yield Want("network", "", is_certain=False)

    def _attempted(self, detail: str) -> Iterator[Want]:
        allowed = self._allowances.services()
        for host, port in _ATTEMPT.findall(detail):
            if not _LOOPBACK.fullmatch(host):
                if (host.lower(), int(port)) not in allowed:
                    can_be_named = int(port) and ":" not in host
                    yield Want("network", f"{host}:{port}" if can_be_named else "")
            elif self._is_kept_from(int(port)):
                yield Want("network", f"localhost:{port}")

    def _is_kept_from(self, port: int) -> bool:
        is_allowed = any(service.port == port for service in self._allowances.services())
        return port in self._listening and not is_allowed

    @cached_property
    def _listening(self) -> frozenset[int]:
        return listening_ports().union(self._outside.ports)

    def _of_paths(self, error: str) -> Iterator[Want]:
        for line in error.splitlines():
            is_denied = self._refused_write.search(line) is not None
            if not (ATTEMPT in line or any(s.search(line) for s in (_DENIED, _MISSING, _REFUSED))):
                continue
            for path in [*_paths(line), *_QUOTED_NAME.findall(line)]:
                if private := _PRIVATE_HOME.match(path):
                    if os.path.exists(Path.home() / private[1]):
                        yield Want("writable", f"~/{private[1]}")
                elif target := self._real_path(path):
                    if self._is_socket(target):
                        yield Want("writable", _shown(target))
                    elif is_denied:
                        yield from _want_to_write(target)

    def _is_socket(self, target: Path) -> bool:
        is_here = os.path.exists(target) and target.is_socket()
        return is_here or str(target) in self._outside.sockets

    def _real_path(self, path: str) -> Path | None:
        """The real path that a printed path leads to, unless it is the copy's or Knockon's."""
        mirror = self._mirror
        target = Path(os.path.realpath(mirror.view / path))
        if mirror.mounted and target.is_relative_to(mirror.workspace):
            shared = [mirror.workspace / each for each in mirror.mounts]
            return target if is_within(target, shared) else None
        is_own = is_within(target, [mirror.view, *self._hidden]) or "/knockon-" in str(target)
        return None if is_own else target

    def _of_layout(self, error: str) -> Iterator[Want]:
        """What a copy without overlays has in another form than the real tree."""
        mirror = self._mirror
        for path in _paths(error):
            inside = mirror.relative(path) or ""
            for cache in mirror.emptied:
                if inside.startswith(f"{cache}/") and os.path.exists(mirror.workspace / inside):
                    yield Want("bubblewrap", cache)
            real = path.removeprefix("/@fs")
            is_linked = not mirror.mounted and real.startswith(f"{mirror.workspace}/")
            if is_linked and "/node_modules/" in real and os.path.exists(real):
                yield Want("bubblewrap", "node_modules", is_certain=False)


def _paths(text: str) -> list[str]:
    found = ("".join(groups) for groups in _PATH.findall(text[:_MAX_CHARS]))
    return [path for path in found if "\0" not in path and len(path) < 4000]


def _want_to_write(target: Path) -> Iterator[Want]:
    """What has to be writable for this path, if the user's own run could write there."""
    folder = target if os.path.exists(target) else target.parent
    nearest = next(each for each in (target, *target.parents) if os.path.exists(each))
    is_program = os.path.isfile(target) and os.access(target, os.X_OK)
    if os.access(nearest, os.W_OK) and folder.name and not is_program:
        yield Want("writable", _shown(folder))


def _shown(target: Path) -> str:
    home = Path.home()
    return f"~/{target.relative_to(home)}" if home in target.parents else str(target)
