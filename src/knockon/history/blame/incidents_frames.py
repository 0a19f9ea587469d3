"""Finds who wrote each line that a traceback passes through."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from knockon.history.blame.authorship import Annal, Annals
from knockon.history.blame.authorship_provenance import Lineage
from knockon.history.blame.blame import Blamer, Credit, lineage_of
from knockon.history.blame.lines import Text, line_hash, substance
from knockon.project.tracebacks import Frame, PathMatcher
from knockon.schemas.authorship import Authorship
from knockon.workspace.git.commits import Commit, Revisions, repository_name

_MAX_SPOTS = 20
_MAX_FRAMES = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class Spot:
    """A frame in a file that is known. With no `commit`, it was found by its source line."""

    path: str
    """From the top of the repository."""
    folder: str
    line: int
    function: str = ""
    commit: Commit | None = None
    """The one that brought the line."""
    credits: tuple[Credit, ...] = ()
    """With several, it could be any of them."""
    differs: bool = False
    """The revision has another line there than the traceback quotes."""

    @property
    def shown(self) -> str:
        return self.path.removeprefix(self.folder)


class Locator:
    """`folder` is the asking workspace's place in its repository; `repository` narrows a fleet."""

    def __init__(
        self,
        annals: Annals,
        git: Revisions | None,
        revision: Commit | None,
        *,
        folder: str = "",
        repository: str = "",
    ) -> None:
        self._annals = annals
        self._folder = folder
        self._repository = repository_name(repository)
        self._revision = revision
        self.blamer = Blamer(annals, git) if git and revision else None
        self._files = git.files(revision.id) if git and revision else {}
        self._matcher = PathMatcher(p[len(folder) :] for p in self._files if p.startswith(folder))
        self._recorded = cache(self._find_recorded)
        self._lineage = cache(partial(lineage_of, wanted=self._is_wanted))

    def spots(self, frames: Sequence[Frame]) -> list[Spot]:
        """Innermost first. A frame in somebody else's code has none."""
        found = []
        for frame in list(dict.fromkeys(reversed(frames)))[:_MAX_FRAMES]:
            if spot := self._spot(frame):
                found.append(spot)
            if len(found) == _MAX_SPOTS:
                break
        return found

    def place(self, foreign: str) -> tuple[str, str] | None:
        """The workspace's folder and the path of the file that `foreign` is a copy of."""
        recorded = sorted({(folder, path) for _, folder, path in self._recorded(foreign)})
        if inside := self._matcher.match(foreign):
            path = self._folder + inside
            return next((each for each in recorded if each[1] == path), (self._folder, path))
        present = [each for each in recorded if each[1] in self._files]
        return (present or recorded)[0] if len(present or recorded) == 1 else None

    def _spot(self, frame: Frame) -> Spot | None:
        place = self.place(frame.path)
        spot = partial(Spot, line=frame.line, function=frame.function)
        differs = False
        if self.blamer and self._revision and place and place[1] in self._files:
            folder, path = place
            text = self.blamer.text_of(self._files[path])
            differs = text is not None and not _agrees(text, frame)
            if text and not differs:
                commit, credit = self.blamer.line(self._revision, path, frame.line)
                return spot(
                    path=path, folder=folder, commit=commit, credits=(credit,) if credit else ()
                )
        credits = self._by_source(frame)
        if credits:
            record = credits[0].author.record
            place = place or (record.folder, self._path_in(credits[0].annal, frame))
        return place and spot(path=place[1], folder=place[0], credits=credits, differs=differs)

    def _path_in(self, annal: Annal, frame: Frame) -> str:
        return next(path for each, _, path in self._recorded(frame.path) if each == annal)

    def _by_source(self, frame: Frame) -> tuple[Credit, ...]:
        """With no neighbours to go by, only a line that its file has once will do."""
        quoted = frame.source.encode(errors="replace")
        if not substance(quoted):
            return ()
        found: dict[object, Credit] = {}
        for annal, _, path in self._recorded(frame.path):
            for credit in _writers(annal, self._lineage(annal, path), line_hash(quoted)):
                found.setdefault((annal.source.store, credit.actions), credit)
        acted = {c.annal.source for c in found.values() if c.author.record.manner != "external"}
        credits = (c for c in found.values() if c.annal.source in acted or not acted)
        return tuple(sorted(credits, key=lambda credit: credit.precedence, reverse=True))

    def _find_recorded(self, foreign: str) -> list[tuple[Annal, str, str]]:
        found = []
        for annal in self._annals.knowing(foreign):
            names = {(folder, path[len(folder) :]) for folder, path in annal.namesakes(foreign)}
            inside = PathMatcher({name for _, name in names}).match(foreign)
            for folder, name in sorted(names):
                if name == inside and annal.edits(folder + name, self._is_wanted, limit=1):
                    found.append((annal, folder, folder + name))
        return found

    def _is_wanted(self, record: Authorship) -> bool:
        return self._repository in ("", repository_name(record.repository))


def _agrees(text: Text, frame: Frame) -> bool:
    if frame.line not in text.numbers:
        return False
    held = text.lines[text.numbers.index(frame.line)]
    quoted = frame.source.encode(errors="replace")
    # A reporter may have hidden a secret in the line, or have decoded it in its own way.
    is_plain = quoted and held.isascii() and b"[redacted]" not in quoted
    return not is_plain or line_hash(quoted) == line_hash(held)


def _writers(annal: Annal, lineage: Lineage, wanted: str) -> list[Credit]:
    if wanted in lineage.repeated:
        return []
    authors = (
        lineage.author_in(version, at)
        for version in lineage.versions()
        for at, line in enumerate(version.lines)
        if line.hash == wanted
    )
    return [Credit(annal, author) for author in authors if author]
