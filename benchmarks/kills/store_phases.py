"""Kills while the store is pruned or migrated. What was kept then has to undo exactly."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Callable
from pathlib import Path

from benchmarks.kills.checks import picture
from benchmarks.kills.phases import meanwhile, start
from benchmarks.kills.rig import Rig, until
from benchmarks.kills.rounds import Kill, Round
from benchmarks.kills.scripts import Work, lay_out, work
from knockon.maintenance.repair.check import check_up
from knockon.schemas.events import to_json
from knockon.store.checksums import HEADER, LogDriver
from knockon.store.kv import MAX_VALUE_BYTES, Transaction, pack
from knockon.store.log import read_content, read_last_seq
from knockon.store.migration import DRAFT
from knockon.store.sqlite import TABLE
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.blobs.encoding import digest

_COMMIT = "git add -A; git -c user.name=T -c user.email=t@example.invalid commit -qm Work"
_TIGHT_QUOTA = "[disk]\nquota_gb = 0.0013\n"
"""It has no room for any version that can be got elsewhere."""


def gc(rig: Rig, kill: Kill) -> None:
    """An ended session's work is pruned by age, with chunks that an open session's work shares."""
    if rig.daemon is None:
        (rig.root / "large").write_bytes(rig.rng.randbytes(600_000))
    start(rig, [])
    old = work(rig)
    pruned = rig.act("old", f"{old.script}\necho old >> large")
    _end_session(rig, pruned)
    before = picture(rig.root)
    action = rig.act("change", f"{work(rig).script}\necho new >> large")
    job, round_ = Work(script="", before=picture(rig.root), after=before), Round(rig, kill)
    doomed = _files(rig, old)

    with meanwhile(lambda: rig.connection.post("/v1/gc", keep_days=0)) as is_over:
        if kill.moment == "announcement":
            round_.strike(_or(_has_changed(rig.state / "log.sqlite-wal"), is_over), 0.02)
        else:
            round_.strike(_or(_is_gone(rig.rng.choice(doomed[:40])), is_over), 0.001)
    kill.landed = any(file.exists() for file in doomed)
    has_lost_some = not all(file.exists() for file in doomed)
    round_.recover([job.before])
    is_announced = bool(round_.logged_before("protection.pruned"))
    round_.expect(is_announced or not has_lost_some, "Content went before that was announced.")
    _undo_and_conclude(rig, round_, action, job)


def quota(rig: Rig, kill: Kill) -> None:
    """Committed versions are left to git, beside the last copy of a file that was never in it."""
    if rig.daemon is None:
        lay_out(rig, [], _TIGHT_QUOTA)
        rig.shell(f"git init -q; git config gc.auto 0; echo precious > .gitignore; {_COMMIT}")
        rig.start()
    rig.act("prepare", f"echo {rig.rng.random()} > precious; {_COMMIT} --allow-empty")
    done = work(rig)
    before, doomed = picture(rig.root), _files(rig, done)
    action = rig.begin("change", [*sorted(done.paths), "precious"])
    rig.shell(f"{done.script}\nrm precious")
    job, round_ = Work(script="", before=picture(rig.root), after=before), Round(rig, kill)
    cue = _is_gone(rig.rng.choice(doomed[:40]))
    if kill.moment == "git's names":
        cue = _has_changed(rig.state / "blobs/in-git")

    def end_and_collect() -> None:
        rig.end(action)
        rig.connection.post("/v1/gc")

    with meanwhile(end_and_collect) as is_over:
        round_.strike(_or(cue, is_over), 0.001)
    kill.landed = any(file.exists() for file in doomed)
    round_.recover([job.before])
    rig.end(action)
    _undo_and_conclude(rig, round_, action, job, {"change": job.files})
    # What the undo overwrote is a last copy, and a few rounds of those would fill the quota.
    _end_session(rig, action)
    rig.connection.post("/v1/gc", keep_days=0)


def migration(rig: Rig, kill: Kill) -> None:
    """The log is turned back into format 1 each time, so that it has a real history."""
    start(rig, [])
    done = work(rig)
    action = rig.act("change", done.script)
    job, round_ = Work(script="", before=done.after, after=done.before), Round(rig, kill)
    rig.close()
    log, draft = rig.state / "log.sqlite", rig.state / DRAFT
    _write_format_1(log)
    inode = log.stat().st_ino

    def is_done() -> bool:
        return log.stat().st_ino != inode

    rig.launch()
    until(rig.cleanup_process, pause_s=0.01)
    if kill.moment == "rename":
        round_.strike(is_done, 0.002)
    else:
        round_.strike(_or(draft.exists, is_done), 0.02)
    kill.landed = not is_done()
    round_.recover([job.before])
    round_.expect(is_done() and not draft.exists(), "The migration was not finished.")
    _undo_and_conclude(rig, round_, action, job)


def _undo_and_conclude(
    rig: Rig, round_: Round, action: str, job: Work, owners: dict[str, set[str]] | None = None
) -> None:
    unsaved = check_up(rig.state).unsaved
    round_.expect(not unsaved, f"{len(unsaved)} of the present files have lost their content.")
    refusal = rig.connection.post(f"/v1/actions/{action}/undo")["refusal"]
    round_.expect(not refusal, refusal)
    round_.conclude(job.after, {f"Take back {action}": job.files} | (owners or {}))


def _end_session(rig: Rig, action: str) -> None:
    session = rig.connection.get(f"/v1/actions/{action}")["session"]
    rig.connection.post(f"/v1/sessions/{session}/end")


def _files(rig: Rig, job: Work) -> list[Path]:
    """Those with the versions that it replaces, in the order in which they are removed."""
    blobs = Blobs(rig.state / "blobs")
    return sorted(blobs.path(digest(job.before[path][1])) for path in job.rewritten)


def _is_gone(file: Path) -> Callable[[], bool]:
    return lambda: not file.exists()


def _has_changed(file: Path) -> Callable[[], bool]:
    def stamp() -> int:
        return file.stat().st_mtime_ns if file.exists() else 0

    first = stamp()
    return lambda: stamp() != first


def _or(*cues: Callable[[], bool]) -> Callable[[], bool]:
    return lambda: any(cue() for cue in cues)


def _write_format_1(log: Path) -> None:
    def rows(tx: Transaction) -> list[tuple[bytes, bytes]]:
        found = dict(tx.range(b"", b"\xff", limit=10**9))
        found = {key: value for key, value in found.items() if not key.startswith(pack("event"))}
        found[HEADER] = to_json(json.loads(found[HEADER]) | {"version": 1})
        for seq in range(1, read_last_seq(tx) + 1):
            content = read_content(tx, seq)
            for part, at in enumerate(range(0, len(content), MAX_VALUE_BYTES)):
                found[pack("event", seq, part)] = content[at : at + MAX_VALUE_BYTES]
        return sorted(found.items())

    with contextlib.closing(LogDriver(log)) as driver:
        old_rows = driver.read(rows)
    draft = log.with_name("format-1")
    with contextlib.closing(sqlite3.connect(draft)) as database, database:
        database.execute(TABLE)
        database.executemany("INSERT INTO kv VALUES (?, ?)", old_rows)
    os.replace(draft, log)
