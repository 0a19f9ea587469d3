"""Finds the recorded actions that wrote a commit's lines, as `knockon blame --json` prints them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from knockon.errors import KnockonError
from knockon.history.blame.authorship import Author, EditLog, EditLogs, Lineage, replay
from knockon.history.blame.lines import MAX_FILE_BYTES, Text, counterparts, differences, substance
from knockon.history.views import Json, timestamp
from knockon.schemas.authorship import Authorship
from knockon.schemas.records import EXTERNAL
from knockon.store.catalog import Catalog
from knockon.text import listed
from knockon.workspace.diff.hunks import is_text
from knockon.workspace.git.commits import Commit, FileChange, Revisions, repository_name

_MAX_SOURCE_FILES = 30
_FILES_AT_ONCE = 100
_MAX_NAMED = 5


@dataclass(frozen=True, slots=True)
class Credit:
    """A line's author, and the store that says so. With several actions, it is ambiguous."""

    log: EditLog
    author: Author
    is_exact: bool = False
    """The whole file is just as it was recorded."""

    @property
    def actions(self) -> tuple[str, ...]:
        return self.author.record.actions

    @property
    def precedence(self) -> tuple[bool, bool, float]:
        """Its rank. What is external to one clone is often the work of an action in another."""
        record = self.author.record
        return record.manner != "external", self.is_exact, record.began


@dataclass(frozen=True, slots=True)
class BlamedRange:
    """Lines of one commit's file that have the same answer. Blank ones between them count in."""

    commit: str
    path: str
    first: int
    last: int
    credit: Credit | None


@dataclass(slots=True)
class Blamer:
    """Matches lines in git with recorded edits, for one question, and notes what it left out."""

    logs: EditLogs
    git: Revisions
    other_repositories: set[str] = field(default_factory=set)
    """Those that have a record of one of the paths, and were passed over."""
    unread: set[str] = field(default_factory=set)
    """Files that are binary, too large, or missing from the clone."""

    def commits(
        self, commits: Sequence[Commit], wanted: Callable[[str], bool] = bool
    ) -> Iterator[BlamedRange]:
        """A merge stands for what it brought in, unless those commits are listed themselves."""
        given = {commit.id for commit in commits}
        for commit in commits:
            first, *others = commit.parents or ("",)
            parents = [first, *(each for each in others if each in given)]
            yield from self._commit(commit, parents, wanted)

    def _commit(
        self, commit: Commit, parents: Sequence[str], wanted: Callable[[str], bool]
    ) -> Iterator[BlamedRange]:
        """The lines that none of `parents` has, in the files that are `wanted`."""
        sides = [{c.path: c for c in self.git.changes(parent, commit.id)} for parent in parents]
        paths = [p for p in sides[0] if wanted(p) and all(p in side for side in sides)]
        for start in range(0, len(paths), _FILES_AT_ONCE):
            files = [[side[p] for side in sides] for p in paths[start : start + _FILES_AT_ONCE]]
            texts = self._texts(b for each in files for c in each for b in (c.blob, c.old_blob))
            for changes in files:
                yield from self._file(commit, changes, texts)

    def line(self, tip: Commit, path: str, line: int) -> tuple[Commit, Credit | None]:
        """The commit that brought that line of `tip`, and who wrote it."""
        found = self.git.origin_of(tip.id, path, line)
        if found is None:
            raise KnockonError(
                f"`git blame` cannot trace {path}:{line} at {tip.id[:12]}. Check the repository "
                "with `git fsck`; a partial clone has to fetch the file's history first."
            )
        commit, name, number = found
        for change in self.git.changes(commit.parents[0] if commit.parents else "", commit.id):
            text = self.text_of(change.blob) if change.path == name else None
            if text and number in text.numbers:
                at = text.numbers.index(number)
                return commit, self._credits(commit, change, text, [at]).get(at)
        return commit, None

    def text_of(self, blob: str) -> Text | None:
        return self._texts([blob]).get(blob)

    def _file(
        self, commit: Commit, changes: Sequence[FileChange], texts: dict[str, Text]
    ) -> list[BlamedRange]:
        change = changes[0]
        if change.blob not in texts or any(each.old_blob not in texts for each in changes):
            self.unread.add(change.path)
            return []
        text = texts[change.blob]
        added = set(range(len(text.lines)))
        for each in changes:
            hunks = differences(texts[each.old_blob], text)
            added &= {at for hunk in hunks for at in range(hunk.new_start, hunk.new_stop)}
        credits = self._credits(commit, change, text, added) if added else {}
        ranges: list[BlamedRange] = []
        for at in sorted(added):
            first = text.numbers[at]
            credit = credits.get(at)
            if at - 1 in added and _credit_key(ranges[-1].credit) == _credit_key(credit):
                first = ranges.pop().first
            ranges.append(BlamedRange(commit.id, change.path, first, text.numbers[at], credit))
        return ranges

    def _texts(self, blobs: Iterable[str]) -> dict[str, Text]:
        contents = self.git.read(blobs, max_bytes=MAX_FILE_BYTES) | {"": b""}
        return {blob: Text(content) for blob, content in contents.items() if is_text(content)}

    def _credits(
        self, commit: Commit, change: FileChange, text: Text, positions: Iterable[int]
    ) -> dict[int, Credit]:
        weights = {at: substance(text.lines[at]) for at in positions}
        rivals: defaultdict[int, list[Credit]] = defaultdict(list)
        # The file may have been renamed where nothing was recording.
        for path in dict.fromkeys([change.path, change.old_path]):
            for log in self.logs.knowing(path):
                lineage = lineage_of(log, path, partial(self._may_be_in, commit, log))
                for at, (author, is_exact) in _authors(lineage, text, weights).items():
                    rivals[at].append(Credit(log, author, is_exact))
        return {at: max(found, key=lambda c: c.precedence) for at, found in rivals.items()}

    def _may_be_in(self, commit: Commit, log: EditLog, record: Authorship) -> bool:
        is_ours = log.is_own  # Its work from before `git init` belongs to its repository too.
        if record.repository:
            is_ours = repository_name(record.repository) in self.git.names
        if not is_ours:
            self.other_repositories.add(record.repository)
            return False
        if record.commit == commit.id or record.began >= commit.time + 1:
            return False
        # Git's clock has whole seconds; within that one, only ancestry can tell the order.
        return record.began < commit.time or not self.git.descends(record.commit, commit.id)


def lineage_of(log: EditLog, path: str, wanted: Callable[[Authorship], bool]) -> Lineage:
    """Files that lines were moved in from are replayed along with it."""
    edits: list[Authorship] = []
    paths = [path]
    for each in paths:
        found = log.edits(each, wanted)
        edits += found
        sources = (carry.path for edit in reversed(found) for carry in edit.files[0].carries)
        unseen = [source for source in dict.fromkeys(sources) if source and source not in paths]
        paths += unseen[: _MAX_SOURCE_FILES - len(paths)]
    return replay(edits).get(path) or Lineage()


def _authors(
    lineage: Lineage, text: Text, weights: dict[int, int]
) -> dict[int, tuple[Author, bool]]:
    """Each line's author, from a version that equals the file, or else from the newest."""
    found: dict[int, tuple[Author, bool]] = {}
    open_lines = dict(weights)
    for version in sorted(lineage.versions(), key=lambda version: version.digest != text.digest):
        if not open_lines:
            break
        is_exact = version.digest == text.digest and len(version.lines) == len(text.lines)
        if is_exact:
            pairs = {at: at for at in open_lines}
        else:
            pairs = counterparts(version.hashes, text.hashes, open_lines)
        for at, twin in pairs.items():
            if author := lineage.author_in(version, twin):
                found[at] = (author, is_exact)
                del open_lines[at]
    return found


def _credit_key(credit: Credit | None) -> object:
    return credit and (credit.log.source.store, credit.actions, credit.author.moved_by)


def blame_commits(logs: EditLogs, git: Revisions, commits: Sequence[Commit]) -> Json:
    blamer = Blamer(logs, git)
    return _answer(blamer, commits, blamer.commits(commits))


def blame_line(
    logs: EditLogs,
    git: Revisions,
    commits: Sequence[Commit],
    paths: Sequence[str],
    line: int,
    *,
    is_range: bool,
) -> Json:
    """That line of the newest commit, in the first of `paths` that it has.

    In a range, a line that none of the commits brought is not theirs to answer for.
    """
    earlier = {parent for commit in commits for parent in commit.parents}
    tip = max((each for each in commits if each.id not in earlier), key=lambda each: each.time)
    blamer = Blamer(logs, git)
    files = git.files(tip.id)
    path = next((each for each in paths if each in files), None)
    if path is None:
        raise KnockonError(
            f"Commit {tip.id[:12]} has no file {paths[-1]}. Give its path in that revision."
        )
    text = blamer.text_of(files[path])
    if text is None:
        raise KnockonError(f"{path} is binary, over 1 MB or not fetched, so it has no lines here.")
    if not 1 <= line <= text.length:
        raise KnockonError(
            f"{path} has no line {line} at {tip.id[:12]}: its lines are 1 to {text.length}."
        )
    origin, credit = blamer.line(tip, path, line)
    notes = [] if line in text.numbers else ["That line is blank, and blank lines have no author."]
    if is_range and origin not in commits:
        credit = None
        notes.append(f"That line is older than these commits: it came with {origin.id[:12]}.")
    return _answer(blamer, [origin], [BlamedRange(origin.id, path, line, line, credit)], notes)


def action_row(log: EditLog, action_id: str) -> Json:
    """Who an action was, for a reader who has no other access to its history."""
    catalog, source = Catalog(log.driver), log.source
    action = catalog.action(action_id)
    session = catalog.session(action.session) if action.session else None
    return {
        "global_id": source.global_id(action.id),
        "id": action.id,
        "store": source.store,
        "workspace": source.workspace,
        "tool": action.tool,
        "external": action.tool == EXTERNAL,
        "intent": action.intent,
        "session": action.session,
        "host": session.host if session else "",
        "agent": action.agent,
        "model": session.model if session else "",
        "time": timestamp(action.started),
    }


def _answer(
    blamer: Blamer,
    commits: Sequence[Commit],
    ranges: Iterable[BlamedRange],
    notes: Sequence[str] = (),
) -> Json:
    actions: dict[str, Json] = {}
    unattributed = []
    for each in ranges:
        lines = {"commit": each.commit, "path": each.path, "first": each.first, "last": each.last}
        if each.credit is None:
            unattributed.append(lines)
            continue
        name = each.credit.log.source.global_id
        for action in each.credit.actions:
            if name(action) not in actions:
                actions[name(action)] = action_row(each.credit.log, action) | {"lines": []}
            doubts = {
                "ambiguous_with": [name(other) for other in each.credit.actions if other != action],
                "moved_by": list(map(name, each.credit.author.moved_by)),
            }
            actions[name(action)]["lines"].append(lines | doubts)
    return {
        "commits": [commit.id for commit in commits],
        "actions": sorted(actions.values(), key=lambda action: action["time"]),
        "unattributed": unattributed,
        "notes": [*notes, *_notes(blamer, commits, found=bool(actions))],
    }


def _notes(blamer: Blamer, commits: Sequence[Commit], *, found: bool) -> Iterable[str]:
    if not (blamer.logs.own or blamer.logs.fleet):
        yield "This machine has no history. Add one with `knockon import FILE`, or use --fdb."
    if cut := blamer.git.shallow.intersection(commit.id for commit in commits):
        yield (
            f"This clone's history ends at {min(cut)[:12]}, so every line there counts as that "
            "commit's. `git fetch --unshallow` gets the rest."
        )
    if blamer.unread:
        names = listed(sorted(blamer.unread), _MAX_NAMED)
        yield f"Not read, being binary, over 1 MB or not fetched: {names}."
    others = listed(sorted(blamer.other_repositories - {""}), _MAX_NAMED)
    if others and not found:
        yield (
            f"Files of these names were recorded in {others}. If this is a clone of that, "
            "say so with `git remote add`."
        )
