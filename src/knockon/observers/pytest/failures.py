"""Turns what a run reported about a failure into a sighting."""

import re
import signal
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from knockon.codemap.parsing import decode
from knockon.processes.runner import excess
from knockon.project.copy.withheld import ATTEMPT, SKIPPED
from knockon.project.tracebacks import Frame
from knockon.schemas.observations import SETUP, UNHANDLED, Sighting, fingerprint
from knockon.text import plain_text
from knockon.workspace.mirror.mirror import Mirror

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")
_MAX_MESSAGE = 300
_MAX_FRAMES = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    """An exception, or the end of a process, in terms of the tree."""

    text: str
    frames: tuple[Frame, ...] = ()
    """Those in the tree, outermost first."""
    files: tuple[str, ...] = ()
    """Other paths in the tree that the exception names."""
    hung: bool = False
    clues: tuple[str, ...] = ()
    """Lines on what it may have been refused."""

    @property
    def message(self) -> str:
        return (self.text.strip().splitlines() or ["failed"])[0][:_MAX_MESSAGE]


class FailureReader:
    """Reads reports about one mirror, and keeps its path out of all that it returns."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._root = str(mirror.view)
        self._source = cache(self._read_lines)

    def scrub(self, text: str) -> str:
        for root in (self._root, str(self._mirror.root)):
            text = text.replace(root + "/", "").replace(root, str(self._mirror.workspace))
        return plain_text(text)

    def raised(self, report: Mapping[str, Any]) -> Failure:
        frames = ((self._in_tree(file), line, name) for file, line, name in report["frames"])
        return Failure(
            text=self.scrub(report["text"]),
            frames=tuple(Frame(path, line, name) for path, line, name in frames if path),
            files=tuple(filter(None, map(self._in_tree, report["files"]))),
            clues=(
                *_attempts(report.get("tried", ())),
                *map(self.scrub, report.get("refusals", ())),
            ),
        )

    def skipped(self, path: str, gist: str, name: str, tried: Iterable[str]) -> Sighting:
        """A test, or a file, that skipped itself after it had tried to connect somewhere."""
        return Sighting(
            rule=SKIPPED,
            path=path,
            gist=gist,
            subject=f"{path}::{plain_text(name)}" if name else path,
            message="It was skipped",
            detail="\n".join(_attempts(tried)),
            severity="low",
        )

    def ended(self, ending: Mapping[str, Any], limit_s: float) -> Failure:
        """Why a process stopped without saying so, from its exit and the stack that it left."""
        frames = [
            (_ESCAPE.sub(lambda found: chr(int(found[0][2:], 16)), file), int(line), name)
            for file, line, name in reversed(_FRAME.findall(ending.get("stack", "")))
        ]
        stack = self.raised({"text": "", "frames": frames, "files": []}).frames
        where = f" at {stack[-1].path}:{stack[-1].line}" if stack else ""
        code = ending["code"]
        if ending["stopped"] == "hung":
            text = (
                f"Still running after {limit_s:g} s{where}. If it is only slow, raise "
                "test_timeout_s under [observers.pytest] in knockon.toml."
            )
        elif ending["stopped"] == "memory":
            text = f"Stopped{where} for {excess(ending['max_memory_mb'])}"
        elif ending["stopped"]:
            text = f"Stopped{where} after printing more than 512 MB."
        elif code < 0:
            text = f"The interpreter was killed{where}: {signal.strsignal(-code)}."
        else:
            text = f"The interpreter exited with code {code}."
        return Failure(text=text, frames=stack, hung=ending["stopped"] == "hung")

    def failed_test(self, test: Mapping[str, Any], failure: Failure, part: str) -> Sighting:
        path, name = test["path"], plain_text(test["name"])
        sighting = self.failed_import(path, failure)
        if part:
            sighting = replace(sighting, detail=f"In {self.scrub(part)}:\n{sighting.detail}")
        return replace(
            sighting,
            # A subtest's label may hold a secret.
            part=part if part in ("", SETUP) else fingerprint(part),
            rule="failed",
            symbol=symbol(name),
            gist=test["gist"],
            subject=f"{path}::{name}" if name else path,
            line=_last_line(failure, path) or self._definition(path, test["line"]),
        )

    def unhandled(self, failure: Failure) -> Sighting:
        """What went wrong after the last test. It is known by the kind of error."""
        return replace(
            self.failed_import("", failure),
            rule=UNHANDLED,
            gist=fingerprint(
                f"{UNHANDLED} {failure.message.partition(':')[0].partition(' at ')[0]}"
            ),
            subject="pytest, outside any test",
        )

    def failed_import(self, path: str, failure: Failure) -> Sighting:
        named = [*failure.files, *(frame.path for frame in reversed(failure.frames))]
        return Sighting(
            rule="collection",
            path=path,
            gist=fingerprint(""),
            subject=path,
            line=_last_line(failure, path),
            message=failure.message,
            detail=self._detail(failure),
            severity="high",
            related=tuple(other for other in dict.fromkeys(named) if other != path),
            hung=failure.hung,
        )

    def _in_tree(self, file: str) -> str | None:
        path = self._mirror.relative(file.removeprefix(self._root + "/"))
        return path if path in self._mirror.tree else None

    def _read_lines(self, path: str) -> list[str]:
        entry = self._mirror.tree.get(path)
        return decode(self._mirror.read(path)).split("\n") if entry and entry.kind == "file" else []

    def _definition(self, path: str, line: int | None) -> int | None:
        """The line of its `def`, since pytest gives that of its first decorator."""
        lines = self._source(path)[line - 1 :] if line else []
        if line and lines and lines[0].lstrip().startswith("@"):
            for number, text in enumerate(lines, line):
                if text.lstrip().startswith(("def ", "async def ")):
                    return number
        return line

    def _detail(self, failure: Failure) -> str:
        frames = failure.frames
        if len(frames) > _MAX_FRAMES:
            frames = frames[:2] + frames[2 - _MAX_FRAMES :]
        lines = []
        for frame in frames:
            lines.append(f"{frame.path}:{frame.line}: in {frame.function}")
            for source in self._source(frame.path)[frame.line - 1 : frame.line]:
                lines.append("    " + source.strip()[:160])
        return "\n".join([*lines, failure.text, *failure.clues])


def _attempts(addresses: Iterable[str]) -> list[str]:
    return [ATTEMPT + plain_text(address) for address in addresses]


def _last_line(failure: Failure, path: str) -> int | None:
    return next((frame.line for frame in reversed(failure.frames) if frame.path == path), None)


def symbol(name: str) -> str:
    """The dotted function behind a test's name."""
    return name.partition("[")[0].replace("::", ".")
