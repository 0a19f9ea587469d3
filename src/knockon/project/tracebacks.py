"""Reads a traceback from anywhere, and finds its files in a tree."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_FRAME = re.compile(
    r'File "(?P<path>[^"\n]{1,1000})", line (?P<line>\d{1,9})(?:, in (?P<name>\S+))?'
    r"|(?<![^\s(\"'])(?P<path2>[^\s:()\"']{1,1000}\.\w{1,6}):(?P<line2>\d{1,9})"
    r"(?:: in (?P<name2>\S+))?"
)
_QUOTED = re.compile(r"\r?\n(?: *\|)? {4,}+([^\n]{1,2000})")
_ERROR = re.compile(
    r"^(?:E +|[ \t\r|]*+)((?:\w++\.)*\w*(?:Error|Exception|Exit|Warning))\b.*", re.M
)
_LIBRARY = re.compile(r"(?<=/)(?:(?:site|dist)-packages|lib/python3[.\d]*|node_modules)/")


@dataclass(frozen=True, slots=True)
class Frame:
    """One entry of a traceback."""

    path: str
    line: int
    function: str
    source: str = ""
    """The line itself, where the traceback quotes it."""


class PathMatcher:
    """Matches a path from another machine to the tree's file that shares its longest ending."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_name: dict[str, list[list[str]]] = {}
        for path in paths:
            parts = path.split("/")
            self._by_name.setdefault(parts[-1], []).append(parts)

    def match(self, foreign: str) -> str | None:
        """`None` where no file fits, or several fit equally."""
        *library, inner = _LIBRARY.split(foreign.replace("\\", "/"))
        parts = [part for part in inner.split("/") if part not in ("", ".")]
        scored = []
        for ours in self._by_name.get(parts[-1], ()) if parts else ():
            most = min(len(ours), len(parts))
            shared = next((n for n in range(most) if ours[-1 - n] != parts[-1 - n]), most)
            if library:
                # An installed file is ours only if its whole import path is; else `json/decoder.py`
                # would be taken for any decoder.py.
                fits = shared == len(parts) and (shared > 1 or ours[:-1] in ([], ["src"]))
            else:
                fits = shared > 1 or shared == most or ours[:-1] == ["src"]
            if fits:
                scored.append(((shared, shared == len(ours)), "/".join(ours)))
        scored.sort(reverse=True)
        tied = len(scored) > 1 and scored[0][0] == scored[1][0]
        return scored[0][1] if scored and not tied else None


def frames_in(text: str, matcher: PathMatcher) -> list[Frame]:
    """The frames that lie in the tree, outermost first."""
    matched = ((matcher.match(frame.path), frame) for frame in foreign_frames(text))
    return [Frame(path, frame.line, frame.function) for path, frame in matched if path]


def foreign_frames(text: str) -> list[Frame]:
    """Every frame, outermost first, with its path as the traceback gives it."""
    frames = []
    for found in _FRAME.finditer(text):
        function = found["name"] or found["name2"] or ""
        quoted = _QUOTED.match(text, found.end()) if found["path"] or function else None
        source = quoted[1].strip() if quoted and not quoted[1].startswith('File "') else ""
        path, line = found["path"] or found["path2"], int(found["line"] or found["line2"])
        frames.append(Frame(path, line, function, source))
    return frames


def last_error(text: str) -> tuple[str, str]:
    """The kind and the line of the last exception; failing that, no kind and the last line."""
    if errors := list(_ERROR.finditer(text)):
        return errors[-1][1], text[errors[-1].start(1) : errors[-1].end()].strip()
    return "", text.strip().rpartition("\n")[2].strip()
