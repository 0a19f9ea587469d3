"""Notes which lines each snapshot changed, by cursor, while nothing else is going on."""

import asyncio
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import structlog

from knockon.causation.provenance import manner_of
from knockon.errors import KnockonError
from knockon.history.blame.edits import edits_between
from knockon.history.blame.lines import MAX_FILE_BYTES
from knockon.runtime.state import State
from knockon.schemas.authorship import Authorship, FileEdit
from knockon.schemas.events import plain, to_json
from knockon.schemas.records import EXTERNAL, MAIN, Snapshot
from knockon.schemas.tree import Entry
from knockon.text import as_text
from knockon.threads import in_thread
from knockon.workspace.blobs.blobs import MissingBlobError
from knockon.workspace.diff.hunks import is_text
from knockon.workspace.git.commits import folder_in_repository
from knockon.workspace.ignore import Ignores
from knockon.workspace.secret_files import is_secret_file

MAX_FILES = 1000
MAX_SNAPSHOT_BYTES = 20_000_000
MAX_EDIT_BYTES = 100_000
MAX_RECORDED_BYTES = 2_000_000
_EVENT_BYTES = 30_000
_QUIET_S = 2
_LONGEST_WAIT_S = 60
_TURN_S = 0.05
_LAST_S = 10

_GENERATED_NAME = re.compile(
    r"(\.lock|[.-]lock\.(json|ya?ml)|\.min\.(js|css)|\.(js|css)\.map|_pb2(_grpc)?\.pyi?|\.pb\.go"
    r"|(^|/)(go\.sum|npm-shrinkwrap\.json))$"
)
_GENERATED_HEAD = re.compile(
    rb"^\W{1,8}(@generated\b|.{0,80}generated\b.{0,120}do not edit)", re.IGNORECASE | re.MULTILINE
)

logger = structlog.get_logger()


class AuthorshipRecorder:
    """Follows the log, and adds the line hashes that blame needs."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._lock = asyncio.Lock()
        self._cursor = state.catalog.count("authorship")

    async def run(self) -> None:
        log = self._state.log
        while True:
            while not self._is_behind():
                await self._state.bus.receive(log.last_seq, limit=0, wait_s=None)
            # Even in a thread, hashing would take the interpreter from a call that is waiting.
            deadline, seen = time.monotonic() + _LONGEST_WAIT_S, -1
            while seen != log.last_seq and time.monotonic() < deadline:
                seen = log.last_seq
                await asyncio.sleep(_QUIET_S)
            try:
                while self._is_behind() and await self._turn():
                    pass
            except (KnockonError, OSError) as error:
                logger.warning("authorship_failed", error=str(error))
                await asyncio.sleep(_LONGEST_WAIT_S)

    async def catch_up(self) -> None:
        """Return once every snapshot that is stored by now has been read."""
        wanted = self._state.catalog.count("snapshot")
        while self._cursor < wanted:
            await self._turn()

    async def finish(self) -> None:
        """Catch up as the daemon ends. What is left after a few seconds waits for the next one."""
        try:
            async with asyncio.timeout(_LAST_S):
                await self.catch_up()
        except (KnockonError, OSError) as error:
            logger.warning("authorship_failed", error=str(error) or "out of time")

    def _is_behind(self) -> bool:
        return self._cursor < self._state.catalog.count("snapshot")

    async def _turn(self) -> bool:
        """Read a few snapshots. Returns whether nothing else was logged meanwhile."""
        log = self._state.log
        async with self._lock:
            seen = log.last_seq
            records, cursor = await in_thread(self._read_on)
            undisturbed = seen == log.last_seq
            log.append([("authorship.noted", record) for record in records])
            self._cursor = cursor
        return undisturbed

    def _read_on(self) -> tuple[list[Authorship], int]:
        state = self._state
        cursor, last = self._cursor, state.catalog.count("snapshot")
        reader, deadline = _Reader(state), time.monotonic() + _TURN_S
        records: list[Authorship] = []
        while cursor < last:
            cursor += 1
            records += reader.records(state.catalog.snapshot(cursor))
            if time.monotonic() > deadline:
                break
        return records, cursor


class _Reader:
    """Reads one snapshot's contents into records of authorship. It blocks."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._ignores = Ignores(state.workspace.resolve())
        self._folder = folder_in_repository(state.workspace)

    def records(self, snapshot: Snapshot) -> list[Authorship]:
        if snapshot.track != MAIN or not snapshot.actions or snapshot.arrival == "git":
            return []
        edits = edits_between(dict(self._contents(snapshot)), self._holds_secret)
        if not edits:
            return []
        draft = self._draft(snapshot)
        return [replace(draft, files=files) for files in _in_events(edits)]

    def _draft(self, snapshot: Snapshot) -> Authorship:
        actions = [self._state.catalog.action(each) for each in snapshot.actions]
        # Each call begins with a snapshot, so these changes came after the last one began.
        last = max(actions, key=lambda action: action.started)
        earlier = self._look_before(snapshot)
        began, commit, commit_after = last.started, last.commit, str(snapshot.git.get("commit", ""))
        if last.tool == EXTERNAL or last.background:
            # Nobody saw when it was written, and it may have been committed since.
            commit = str(earlier.git.get("commit", ""))
            began = self._time_of(snapshot if commit == commit_after else earlier)
            began = max(began, last.started) if last.background else began
        return Authorship(
            snapshot=snapshot.id,
            actions=snapshot.actions,
            manner=manner_of(actions),
            undoes=last.undoes,
            also_undoes=last.also_undoes,
            repository=str(snapshot.git.get("repository", "")),
            folder=self._folder,
            began=began,
            commit=commit,
            commit_after=commit_after,
            git_moved=earlier.git != snapshot.git,
        )

    def _look_before(self, snapshot: Snapshot) -> Snapshot:
        """What git brought is stored first, though it was seen at the same time."""
        catalog = self._state.catalog
        earlier = catalog.snapshot(snapshot.parent or snapshot.id)
        while earlier.parent and earlier.arrival == "git" and earlier.git == snapshot.git:
            earlier = catalog.snapshot(earlier.parent)
        return earlier

    def _time_of(self, snapshot: Snapshot) -> float:
        seq = self._state.catalog.seq_of("snapshot", f"s{snapshot.id}")
        return self._state.log.after(seq - 1, limit=1)[0].time

    def _contents(self, snapshot: Snapshot) -> Iterator[tuple[str, tuple[bytes, bytes]]]:
        try:
            changes = self._state.snapshots.changes(snapshot)
        except MissingBlobError:
            return
        files, room = MAX_FILES, MAX_SNAPSHOT_BYTES
        for change in changes:
            if change.only_folder or self._is_left_out(change.path):
                continue
            old, new = self._text(change.before), self._text(change.after)
            if old is not None and new is not None and old != new:
                files, room = files - 1, room - len(old) - len(new)
                if files < 0 or room < 0:
                    return
                yield self._folder + change.path, (old, new)

    def _is_left_out(self, path: str) -> bool:
        if is_secret_file(path) or _GENERATED_NAME.search(path):
            return True
        return self._ignores.ignored(path)

    def _text(self, entry: Entry | None) -> bytes | None:
        if entry is None or entry.kind == "folder":
            return b""
        if entry.kind != "file" or entry.size > MAX_FILE_BYTES:
            return None
        content = self._state.blobs.find(entry.blob)
        if content is None:
            return None
        return content if is_text(content) and not _GENERATED_HEAD.search(content[:500]) else None

    def _holds_secret(self, line: bytes) -> bool:
        text = as_text(line)
        return self._state.redactor.text(text) != text


def _in_events(edits: Sequence[FileEdit]) -> Iterator[tuple[FileEdit, ...]]:
    group: list[FileEdit] = []
    taken, room = 0, MAX_RECORDED_BYTES
    for edit in edits:
        size = len(to_json(plain(edit)))
        if size > min(MAX_EDIT_BYTES, room):
            continue
        if group and taken + size > _EVENT_BYTES:
            yield tuple(group)
            group, taken = [], 0
        group.append(edit)
        taken, room = taken + size, room - size
    if group:
        yield tuple(group)
