"""Tells an old problem that was mended, and is new if it comes back, from one that is only away."""

from knockon.schemas.observations import UNHANDLED, Observation, Sighting, fingerprint
from knockon.text import as_text
from knockon.workspace.blobs.blobs import MissingBlobError
from knockon.workspace.mirror.mirror import Mirror

_OF_RUNS = ("failed", "collection", "exit", UNHANDLED)
_COMMENT_MARKS = "#/-;% \t"


class Mending:
    """Judges the old sightings that one run covered, and did not see."""

    def __init__(self, observation: Observation, mirror: Mirror) -> None:
        self._observation = observation
        self._mirror = mirror
        self._passes = not any(map(_is_error, observation.sightings))
        self._files: dict[str, tuple[str, set[str]]] = {}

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
        return self._passes and _is_error(old) and not self._is_put_aside(old)

    def _is_put_aside(self, old: Sighting) -> bool:
        """Whether its line is commented out, or its function or all of its file's code is gone."""
        if not old.path:
            return False
        if old.path not in self._files:
            self._files[old.path] = self._read(old.path)
        text, comments = self._files[old.path]
        return not text or old.symbol.rpartition(".")[2] not in text or old.source in comments

    def _read(self, path: str) -> tuple[str, set[str]]:
        """The file's text, and the fingerprint of what each comment holds."""
        try:
            is_file = self._mirror.tree[path].kind == "file"
            text = as_text(self._mirror.read(path)).strip() if is_file else ""
        except MissingBlobError:
            text = ""
        lines = map(str.strip, text.splitlines())
        comments = (line for line in lines if line[:1] in _COMMENT_MARKS)
        return text, {fingerprint(line.lstrip(_COMMENT_MARKS)) for line in comments}


def _is_error(sighting: Sighting) -> bool:
    return sighting.severity != "low" and not sighting.advice
