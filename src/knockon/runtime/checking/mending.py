"""Tells an old problem that was mended, and is new if it comes back, from one that is only away."""

from functools import cache

from knockon.schemas.observations import UNHANDLED, Observation, Sighting, fingerprint
from knockon.text import as_text
from knockon.workspace.blobs.blobs import MissingBlobError
from knockon.workspace.mirror.mirror import Mirror

_OF_RUNS = ("failed", "collection", "exit", UNHANDLED)
_COMMENT_MARKS = "#/-;% \t"


class Mending:
    """Judges the old sightings that one run covered, and did not see."""

    def __init__(self, observation: Observation, mirror: Mirror, *, is_command: bool) -> None:
        self._is_command = is_command
        self._observation = observation
        self._mirror = mirror
        self._passes = not any(map(_is_error, observation.sightings))
        self._read = cache(self._read_file)

    def is_mended(self, old: Sighting) -> bool:
        """A lint or type error counts only once the check passes, since one can hide another."""
        if self._observation.status == "skipped":
            return False
        if old.path and old.path not in self._mirror.tree:
            return False
        if old.rule == "failed" and not old.path:
            return (old.path, old.gist) in self._observation.passed
        if old.rule in _OF_RUNS or old.severity in ("high", "critical"):
            return True
        if not (self._passes and _is_error(old)):
            return False
        if not old.path:
            return self._is_command
        text, lines, comments = self._read(old.path)
        if old.source in lines:
            return True
        # A line that was rewritten may well be put back. Only a command's pass outweighs that.
        has_code = bool(text) and old.symbol.rpartition(".")[2] in text
        return self._is_command and has_code and old.source not in comments

    def _read_file(self, path: str) -> tuple[str, set[str], set[str]]:
        """The file's text, and the fingerprints of its lines and of what its comments hold."""
        try:
            is_file = self._mirror.tree[path].kind == "file"
            text = as_text(self._mirror.read(path)).strip() if is_file else ""
        except MissingBlobError:
            text = ""
        lines = [line.strip() for line in text.splitlines()]
        comments = (line.lstrip(_COMMENT_MARKS) for line in lines if line[:1] in _COMMENT_MARKS)
        return text, set(map(fingerprint, lines)), set(map(fingerprint, comments))


def _is_error(sighting: Sighting) -> bool:
    return sighting.severity != "low" and not sighting.advice
