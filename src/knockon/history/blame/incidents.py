"""Estimates which actions caused a failure in deployed code, by who wrote its traceback's lines."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice

from knockon.errors import KnockonError
from knockon.history.blame.authorship import EditLog, EditLogs, Lineage
from knockon.history.blame.blame import Blamer, Credit, lineage_of
from knockon.history.blame.lines import Text, line_hash, substance
from knockon.observers.reported import NAME
from knockon.project.tracebacks import Frame, PathMatcher, foreign_frames, last_error
from knockon.schemas.authorship import Authorship, name_key
from knockon.schemas.observations import Sighting, fingerprint, gist
from knockon.schemas.records import MAX_CAUSES, Cause, Finding
from knockon.schemas.reports import Report
from knockon.schemas.sources import Source
from knockon.store.redact import MARK, Redactor
from knockon.workspace.git.commits import Commit, Revisions, check_revision, repository_name

_DETAIL_CHARS = 4000
_MAX_PATHS = 50
# How much the failing line's author is suspected, by what is known of the line's age.
_NEW, _UNDATED, _BY_SOURCE, _OLD = 0.9, 0.75, 0.6, 0.2
_SAME_FILE = 0.3
_MOVED = 0.4
_MAX_SITES = 20
_MAX_FRAMES = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class LocatedFrame:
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
    """Finds frames' files and authors. `folder` is the asking workspace's, in its repository."""

    def __init__(
        self,
        logs: EditLogs,
        git: Revisions | None,
        revision: Commit | None,
        *,
        folder: str = "",
        repository: str = "",
    ) -> None:
        self._logs = logs
        self._folder = folder
        self._repository = repository_name(repository)
        self._revision = revision
        self.blamer = Blamer(logs, git) if git and revision else None
        self._files = git.files(revision.id) if git and revision else {}
        self._matcher = PathMatcher(p[len(folder) :] for p in self._files if p.startswith(folder))
        self._recorded = cache(self._find_recorded)
        self._lineage = cache(partial(lineage_of, wanted=self._is_wanted))

    def sites(self, frames: Sequence[Frame]) -> list[LocatedFrame]:
        """Innermost first. A frame in somebody else's code has none."""
        innermost = list(dict.fromkeys(reversed(frames)))[:_MAX_FRAMES]
        return list(islice(filter(None, map(self._site, innermost)), _MAX_SITES))

    def file_of(self, foreign: str) -> tuple[str, str] | None:
        """The workspace's folder and the path of the file that `foreign` is a copy of."""
        recorded = sorted({(folder, path) for _, folder, path in self._recorded(foreign)})
        if inside := self._matcher.match(foreign):
            path = self._folder + inside
            return next((each for each in recorded if each[1] == path), (self._folder, path))
        candidates = [each for each in recorded if each[1] in self._files] or recorded
        return candidates[0] if len(candidates) == 1 else None

    def _site(self, frame: Frame) -> LocatedFrame | None:
        file = self.file_of(frame.path)
        site = partial(LocatedFrame, line=frame.line, function=frame.function)
        differs = False
        if self.blamer and self._revision and file and file[1] in self._files:
            folder, path = file
            text = self.blamer.text_of(self._files[path])
            differs = text is not None and not _agrees(text, frame)
            if text and not differs:
                commit, credit = self.blamer.line(self._revision, path, frame.line)
                credits = (credit,) if credit else ()
                return site(path=path, folder=folder, commit=commit, credits=credits)
        quoted = self._by_source(frame)
        if quoted and not file:
            recorded = self._recorded(frame.path)
            path = next(path for log, _, path in recorded if log == quoted[0].log)
            file = quoted[0].author.record.folder, path
        return site(path=file[1], folder=file[0], credits=quoted, differs=differs) if file else None

    def _by_source(self, frame: Frame) -> tuple[Credit, ...]:
        """With no neighbours to go by, only a line that its file has once will do."""
        quoted = frame.source.encode(errors="replace")
        if not substance(quoted):
            return ()
        found: dict[object, Credit] = {}
        for log, _, path in self._recorded(frame.path):
            for credit in _writers(log, self._lineage(log, path), line_hash(quoted)):
                found.setdefault((log.source.store, credit.actions), credit)
        acted = {c.log.source for c in found.values() if c.author.record.manner != "external"}
        credits = (c for c in found.values() if c.log.source in acted or not acted)
        return tuple(sorted(credits, key=lambda credit: credit.precedence, reverse=True))

    def _find_recorded(self, foreign: str) -> list[tuple[EditLog, str, str]]:
        found = []
        for log in self._logs.knowing(foreign):
            names = {(folder, path[len(folder) :]) for folder, path in log.namesakes(foreign)}
            inside = PathMatcher({name for _, name in names}).match(foreign)
            for folder, name in sorted(names):
                if name == inside and log.edits(folder + name, self._is_wanted, limit=1):
                    found.append((log, folder, folder + name))
        return found

    def _is_wanted(self, record: Authorship) -> bool:
        return self._repository in ("", repository_name(record.repository))


def _agrees(text: Text, frame: Frame) -> bool:
    if frame.line not in text.numbers:
        return False
    held = text.lines[text.numbers.index(frame.line)]
    quoted = frame.source.encode(errors="replace")
    # A reporter may have hidden a secret in the line, or have decoded it in its own way.
    is_plain = quoted and held.isascii() and MARK not in frame.source
    return not is_plain or line_hash(quoted) == line_hash(held)


def _writers(log: EditLog, lineage: Lineage, wanted: str) -> list[Credit]:
    if wanted in lineage.repeated:
        return []
    authors = (
        lineage.author_in(version, at)
        for version in lineage.versions()
        for at, line in enumerate(version.lines)
        if line.hash == wanted
    )
    return [Credit(log, author) for author in authors if author]


@dataclass(frozen=True, slots=True)
class IncidentSuspect:
    """A possible cause, whose `action` is a short id in the store `source`."""

    source: Source
    cause: Cause


@dataclass(frozen=True, slots=True, kw_only=True)
class Incident:
    """A reported failure and its suspects, the most likely first."""

    sighting: Sighting
    suspects: tuple[IncidentSuspect, ...]
    note: str
    sources: tuple[Source, ...]
    """The stores that know the file in which it failed."""

    def finding(self, owner: Source, now: float) -> Finding:
        """Unnumbered, for the store `owner`. A cause in any other store has its global id."""
        causes = []
        for each in self.suspects:
            is_own = each.source.store == owner.store
            action = each.cause.action if is_own else each.source.global_id(each.cause.action)
            causes.append(replace(each.cause, action=action))
        return Finding(
            id="",
            observer=NAME,
            layer="short-term",
            sighting=self.sighting,
            absent_at=0,
            seen_at=0,
            opened=now,
            replayed=True,
            verdict="estimated" if self.suspects else "unresolved",
            causes=tuple(causes),
            note=self.note,
        )

    def revising(self, known: Finding, owner: Source) -> Finding | None:
        """The same failure's finding, if more history has come since and changes its causes."""
        now = self.finding(owner, known.opened)
        if not now.causes or now.causes == known.causes:
            return None
        return replace(known, verdict=now.verdict, causes=now.causes, note=now.note)


def trace(
    report: Report,
    logs: EditLogs,
    git: Revisions | None,
    redactor: Redactor,
    *,
    folder: str = "",
    repository: str = "",
) -> Incident | None:
    """`None` if no reported file is at the revision or on record. Blocks."""
    for revision in filter(None, (report.revision, report.last_good)):
        check_revision(revision)
    if git and repository and repository_name(repository) not in git.names:
        git = None
    bad = git.commit(report.revision) if git and report.revision else None
    good = git.commit(report.last_good) if git and bad and report.last_good else None
    if git and bad and good and git.descends(good.id, bad.id):
        raise KnockonError(
            f"The last good revision, {report.last_good}, already has all of {report.revision}. "
            "Name an earlier one, or leave it out."
        )
    locator = Locator(logs, git, bad, folder=folder, repository=repository)
    frames = foreign_frames(report.traceback)
    if report.path and report.line and not frames:
        frames = [Frame(report.path, report.line, "")]
    sites = locator.sites(frames)
    given = filter(None, map(locator.file_of, filter(None, (report.path, *report.paths))))
    known = list(dict.fromkeys([*((site.folder, site.path) for site in sites), *given]))
    files = {path: path.removeprefix(inside) for inside, path in known[:_MAX_PATHS]}
    if not files:
        return None
    age = partial(_age, git, good)
    suspects = list(_of_lines(sites, age))
    if locator.blamer and bad and _NEW not in map(age, sites) and (good or not sites):
        commits = locator.blamer.git.between(good.id, bad.id, list(files)) if good else [bad]
        ranges = list(locator.blamer.commits(commits, files.__contains__))
        nearby = {(s.credit.log.source, s.credit.actions): s for s in ranges if s.credit}
        for each in nearby.values():
            assert each.credit
            what = f"Wrote {files[each.path]}:{each.first} in {each.commit[:12]}, near the failure"
            share = _SAME_FILE / len(nearby)
            suspects += _named(each.credit, each.credit.actions, share, what, files[each.path])
    ranked: dict[tuple[Source, str], IncidentSuspect] = {}
    for suspect in sorted(suspects, key=lambda each: -each.cause.confidence):
        ranked.setdefault((suspect.source, suspect.cause.action), suspect)
    revisions = (bad.id if bad else report.revision, good.id if good else report.last_good)
    first = next(iter(files))
    return Incident(
        sighting=_sighting(report, frames, sites, list(files.values()), revisions, redactor),
        suspects=tuple(ranked.values())[:MAX_CAUSES],
        note=redactor.summary(_note(report, sites, bad, good, found=bool(ranked)), 1000),
        sources=tuple(a.source for a in logs.knowing(first) if a.edits(first, bool, limit=1)),
    )


def _age(git: Revisions | None, good: Commit | None, site: LocatedFrame) -> float:
    if not (git and site.commit):
        return _BY_SOURCE
    if good is None:
        return _UNDATED
    return _OLD if git.descends(good.id, site.commit.id) else _NEW


def _of_lines(
    sites: Sequence[LocatedFrame], age: Callable[[LocatedFrame], float]
) -> Iterator[IncidentSuspect]:
    """A line that came since the last good revision ranks above any that was there before."""
    new = [depth for depth, site in enumerate(sites) if age(site) == _NEW]
    for depth, site in enumerate(sites):
        weight = age(site) / (1 + depth)
        if new and age(site) == _OLD:
            if not any(sites[each].credits for each in new):
                continue  # What changed is nobody's on record, and this worked before.
            weight /= 1 + new[-1]
        where = f"{site.shown}:{site.line}"
        role = "where it failed" if depth == 0 else "on the way to the failure"
        since = f" (commit {site.commit.id[:12]})" if site.commit else ""
        for credit in site.credits:
            share = weight / len(site.credits)
            what = f"Wrote {where}, {role}{since}"
            yield from _named(credit, credit.actions, share, what, site.shown)
            if movers := credit.author.moved_by:
                what = f"Moved or reindented {where}, {role}"
                yield from _named(credit, movers, share * _MOVED, what, site.shown)


def _named(
    credit: Credit, actions: Sequence[str], weight: float, mechanism: str, path: str
) -> Iterator[IncidentSuspect]:
    for action in actions:
        confidence = round(weight / len(actions), 3)
        cause = Cause(action=action, confidence=confidence, mechanism=mechanism, chain=(path,))
        yield IncidentSuspect(credit.log.source, cause)


def _note(
    report: Report,
    sites: Sequence[LocatedFrame],
    bad: Commit | None,
    good: Commit | None,
    *,
    found: bool,
) -> str:
    if not (found or bad or report.traceback):
        return (
            "Nothing shows what these lines are, so no action was looked for. Send a traceback, "
            "or a revision that git has here."
        )
    said = []
    if not found:
        said.append("No recorded action wrote these lines.")
    elif sites and not sites[0].credits:
        said.append(f"No recorded action wrote {sites[0].shown}:{sites[0].line}, where it failed.")
    for site in sites[:1]:
        if sum(len(credit.actions) for credit in site.credits) > 1:
            said.append(f"It is ambiguous which action wrote {site.shown}:{site.line}.")
    if bad:
        said.append(f"This is an estimate, from the lines at {bad.id[:12]}.")
        if report.last_good and not good:
            said.append(f"Git does not have {report.last_good}, so the lines' age did not count.")
        if any(site.differs for site in sites):
            said.append("The traceback does not fit that revision; its own source lines stood in.")
    else:
        said.append("This is an estimate, from the traceback's own source lines.")
        if report.revision:
            said.append(f"Git does not have {report.revision} here.")
    return " ".join(said)


def _sighting(
    report: Report,
    frames: Sequence[Frame],
    sites: Sequence[LocatedFrame],
    paths: Sequence[str],
    revisions: tuple[str, str],
    redactor: Redactor,
) -> Sighting:
    kind, last_line = last_error(report.traceback)
    message = report.message or last_line or "A failure was reported"
    inner = sites[0] if sites else None
    subject = f"{inner.shown}:{inner.line}" if inner else ", ".join(paths[:3])
    rule = "traceback" if inner and report.traceback else "paths"
    if report.observer or report.rule:
        rule = redactor.text(f"{report.observer or NAME}/{report.rule or rule}")
    # It is the same failure whatever value its message quotes, and wherever it is deployed.
    lines = [(name_key(frame.path), frame.line) for frame in dict.fromkeys(frames)]
    same = (kind or gist(message), lines, [] if lines else sorted(paths), revisions)
    return Sighting(
        rule=rule,
        path=paths[0],
        symbol=redactor.summary(inner.function, 200) if inner else "",
        gist=fingerprint(repr(same)),
        subject=redactor.summary(subject, 300),
        line=inner.line if inner else None,
        message=redactor.summary(message, 500),
        detail=redactor.text(report.traceback[-3 * _DETAIL_CHARS :])[-_DETAIL_CHARS:],
        severity=report.severity,
        related=tuple(paths[1:]),
    )
