"""Which recorded actions wrote the lines of a commit, whatever became of their own commits.

Blame's answers, as `knockon blame --json` prints them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

from knockon.errors import KnockonError
from knockon.history.blame.authorship import Annal, Annals, Author, Lineage, replay
from knockon.history.blame.lines import MAX_FILE_BYTES, Text, counterparts, differences, substance
from knockon.schemas.authorship import Authorship
from knockon.schemas.records import EXTERNAL
from knockon.workspace.diff.hunks import is_text
from knockon.workspace.git.commits import Commit, FileChange, Revisions, repository_name

_MAX_SOURCE_FILES = 30
_FILES_AT_ONCE = 100

Json = dict[str, Any]
_MAX_NAMED = 5


@dataclass(frozen=True, slots=True)
class Credit:
    """With several actions, it is ambiguous."""

    annal: Annal
    author: Author
    is_exact: bool = False
    """The whole file is just as it was recorded."""

    @property
    def actions(self) -> tuple[str, ...]:
        return self.author.record.actions

    @property
    def precedence(self) -> tuple[bool, bool, float]:
        """Among stores. What is external to one clone is often the work of an action in another."""
        record = self.author.record
        return record.manner != "external", self.is_exact, record.began


@dataclass(frozen=True, slots=True)
class Stretch:
    """Lines of one commit's file that have the same answer. Blank ones between them count in."""

    commit: str
    path: str
    first: int
    last: int
    credit: Credit | None


@dataclass(slots=True)
class Blamer:
    annals: Annals
    git: Revisions
    other_repositories: set[str] = field(default_factory=set)
    """Those that have a record of one of the paths, and were passed over."""
    unread: set[str] = field(default_factory=set)
    """Files that are binary, too large, or missing from the clone."""

    def commits(
        self, commits: Sequence[Commit], wanted: Callable[[str], bool] = bool
    ) -> Iterator[Stretch]:
        """A merge stands for what it brought in, unless those commits are listed themselves."""
        listed = {commit.id for commit in commits}
        for commit in commits:
            first, *others = commit.parents or ("",)
            parents = [first, *(each for each in others if each in listed)]
            yield from self._commit(commit, parents, wanted)

    def _commit(
        self, commit: Commit, parents: Sequence[str], wanted: Callable[[str], bool]
    ) -> Iterator[Stretch]:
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
            text = self._texts([change.blob]).get(change.blob) if change.path == name else None
            if text and number in text.numbers:
                at = text.numbers.index(number)
                return commit, self._credits(commit, change, text, [at]).get(at)
        return commit, None

    def text_of(self, blob: str) -> Text | None:
        return self._texts([blob]).get(blob)

    def _file(
        self, commit: Commit, changes: Sequence[FileChange], texts: dict[str, Text]
    ) -> list[Stretch]:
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
        stretches: list[Stretch] = []
        for at in sorted(added):
            first, credit = text.numbers[at], credits.get(at)
            if at - 1 in added and _credit_key(stretches[-1].credit) == _credit_key(credit):
                first = stretches.pop().first
            stretches.append(Stretch(commit.id, change.path, first, text.numbers[at], credit))
        return stretches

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
            for annal in self.annals.knowing(path):
                lineage = lineage_of(annal, path, partial(self._may_be_in, commit, annal))
                for at, (author, is_exact) in _authors(lineage, text, weights).items():
                    rivals[at].append(Credit(annal, author, is_exact))
        return {at: max(found, key=lambda c: c.precedence) for at, found in rivals.items()}

    def _may_be_in(self, commit: Commit, annal: Annal, record: Authorship) -> bool:
        if not is_of(self.git, annal, record):
            self.other_repositories.add(record.repository)
            return False
        if record.commit == commit.id or record.began >= commit.time + 1:
            return False
        # Git's clock has whole seconds; within that one, only ancestry can tell the order.
        return record.began < commit.time or not self.git.descends(record.commit, commit.id)


def is_of(git: Revisions, annal: Annal, record: Authorship) -> bool:
    """A workspace's own work from before `git init` belongs to its repository too."""
    return repository_name(record.repository) in git.names if record.repository else annal.is_own


def lineage_of(annal: Annal, path: str, wanted: Callable[[Authorship], bool]) -> Lineage:
    """Files that lines were moved in from are replayed along with it."""
    edits: list[Authorship] = []
    paths = [path]
    for each in paths:
        found = annal.edits(each, wanted)
        edits += found
        sources = (carry.path for edit in reversed(found) for carry in edit.files[0].carries)
        unseen = [source for source in dict.fromkeys(sources) if source and source not in paths]
        paths += unseen[: _MAX_SOURCE_FILES - len(paths)]
    return replay(edits).get(path) or Lineage()


def _authors(
    lineage: Lineage, text: Text, weights: dict[int, int]
) -> dict[int, tuple[Author, bool]]:
    """A version that is the very file speaks first; then the others, newest first."""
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
    return credit and (credit.annal.source.store, credit.actions, credit.author.moved_by)


def blame_commits(annals: Annals, git: Revisions, commits: Sequence[Commit]) -> Json:
    blamer = Blamer(annals, git)
    return _answer(blamer, commits, blamer.commits(commits))


def blame_line(
    annals: Annals,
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
    blamer, files = Blamer(annals, git), git.files(tip.id)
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
    return _answer(blamer, [origin], [Stretch(origin.id, path, line, line, credit)], notes)


def action_row(annal: Annal, action_id: str) -> Json:
    """Who an action was, for a reader who has no other access to its history."""
    catalog, source = annal.catalog, annal.source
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
        "time": datetime.fromtimestamp(action.started, UTC).isoformat(timespec="milliseconds"),
    }


def _answer(
    blamer: Blamer,
    commits: Sequence[Commit],
    stretches: Iterable[Stretch],
    notes: Sequence[str] = (),
) -> Json:
    actions: dict[str, Json] = {}
    unattributed = []
    for each in stretches:
        lines = {"commit": each.commit, "path": each.path, "first": each.first, "last": each.last}
        if each.credit is None:
            unattributed.append(lines)
            continue
        annal, name = each.credit.annal, each.credit.annal.source.global_id
        for action in each.credit.actions:
            if name(action) not in actions:
                actions[name(action)] = action_row(annal, action) | {"lines": []}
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
    if not (blamer.annals.own or blamer.annals.fleet):
        yield "This machine has no history. Add one with `knockon import FILE`, or use --fdb."
    if cut := blamer.git.shallow.intersection(commit.id for commit in commits):
        yield (
            f"This clone's history ends at {min(cut)[:12]}, so every line there counts as that "
            "commit's. `git fetch --unshallow` gets the rest."
        )
    if blamer.unread:
        yield f"Not read, being binary, over 1 MB or not fetched: {_some(blamer.unread)}."
    if not found and (others := blamer.other_repositories - {""}):
        yield (
            f"Files of these names were recorded in {_some(others)}. If this is a clone of that, "
            "say so with `git remote add`."
        )


def _some(names: set[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" * (len(names) > _MAX_NAMED)
    return ", ".join(sorted(names)[:_MAX_NAMED]) + more
