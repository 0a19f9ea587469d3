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
        foreign = foreign.replace("\\", "/")
        library = list(_LIBRARY.finditer(foreign))
        parts = [
            p
            for p in foreign[library[-1].end() if library else 0 :].split("/")
            if p not in ("", ".")
        ]
        scored = []
        for ours in self._by_name.get(parts[-1], ()) if parts else ():
            pairs = zip(reversed(ours), reversed(parts), strict=False)
            shared = next(
                (n for n, (a, b) in enumerate(pairs) if a != b), min(len(ours), len(parts))
            )
            # An installed file is ours only if its whole import path is; else `json/decoder.py`
            # would be taken for any decoder.py.
            whole = shared == len(parts) and (shared > 1 or ours[:-1] in ([], ["src"]))
            if (
                whole
                if library
                else shared > 1 or shared in (len(ours), len(parts)) or ours[:-1] == ["src"]
            ):
                scored.append(((shared, shared == len(ours)), "/".join(ours)))
        scored.sort(reverse=True)
        tied = len(scored) > 1 and scored[0][0] == scored[1][0]
        return scored[0][1] if scored and not tied else None


def frames_in(text: str, matcher: PathMatcher) -> list[Frame]:
    """The frames that lie in the tree, outermost first."""
    frames = []
    for found in _FRAME.finditer(text):
        if path := matcher.match(found["path"] or found["path2"]):
            function = found["name"] or found["name2"] or ""
            frames.append(Frame(path, int(found["line"] or found["line2"]), function))
    return frames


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
        return errors[-1][1], errors[-1][0][errors[-1].start(1) - errors[-1].start() :].strip()
    return "", text.strip().rpartition("\n")[2].strip()
