import asyncio
import os
import random
import shutil
import time
from dataclasses import replace

import pytest

from knockon.api import views
from knockon.errors import KnockonError
from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.missions import Document, Mission
from knockon.schemas.reports import Report
from knockon.schemas.tree import Change, Entry
from knockon.threads import in_thread
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.blobs.encoding import digest
from tests.support.projects import SHOP
from tests.support.pruning import (
    collecting_with,
    files_in,
    gc,
    new_session,
    noise,
    stored,
    undo,
    without_grace,
)
from tests.support.trees import write

CACHES = ("tree.json", "stamps.json", "disk.json", "model.json", "originals-*", "scratch")
LONG_AGO = (1e9, 1e9)


@pytest.fixture
def project(watch, monkeypatch):
    """`a` has had four versions, by actions of a session that has ended."""
    without_grace(monkeypatch)
    project = watch({"a": "v0"}, only=[])
    for version in ("v1", "v2", "v3"):
        project.edit({"a": version})
    new_session(project)
    return project


def events(project):
    return project.runtime.state.log.after(0, limit=10**6)


def reasons(done):
    return " | ".join(held.why for held in done.held)


def restart_without_caches(project):
    folder = project.runtime.state.folder
    project.run(project._end())
    for path in (path for cache in CACHES for path in folder.glob(cache)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    project.run(project._start())


def test_by_default_gc_takes_only_what_nothing_names(project):
    state = project.runtime.state
    state.blobs.put(b"never logged")
    write(state.folder, {"tree.new": "half", "blobs/incoming/1": "half", "scratch/bytecode/a": ""})
    write(state.folder, {"scratch/bytecode/old.pyc": "old", "scratch/integrity.json": "{}"})
    write(state.folder, {"undo.journal.new": "being synced"})
    for old in ("scratch/bytecode/old.pyc", "scratch/integrity.json"):
        os.utime(state.folder / old, LONG_AGO)

    done = gc(project)

    assert (done.blobs, done.leftovers, done.no_longer_undoable, done.loss) == (1, 3, (), None)
    assert stored(project) == {digest(f"v{n}".encode()) for n in range(4)}
    assert (state.folder / "scratch/bytecode/a").exists()
    assert (state.folder / "undo.journal.new").exists()
    assert (state.folder / "scratch/integrity.json").exists()


def test_drafts_go_whichever_release_left_them(project):
    folder = project.runtime.state.folder
    write(folder, {"packages.json.new": "half", "packages.draft": "half"})
    write(folder, {"undo.journal.draft": "half"})

    assert gc(project).leftovers == 3
    assert [*folder.glob("*.new"), *folder.glob("*.draft")] == []


def test_a_dry_run_says_what_the_real_one_does_and_changes_nothing(project):
    project.run(project.runtime.authorship.catch_up())
    before = stored(project), events(project)

    dry = gc(project, keep_days=0, dry_run=True)
    assert (stored(project), events(project)) == before
    real = gc(project, keep_days=0)

    assert dry.no_longer_undoable == real.no_longer_undoable == ("a1", "a2", "a3")
    assert (dry.blobs, dry.freed_bytes) == (real.blobs, real.freed_bytes) == (3, 3 * 4096)
    assert stored(project) == {digest(b"v3")}
    assert events(project)[:-1] == before[1]
    assert events(project)[-1].type == "protection.pruned"


def test_undo_and_show_say_when_and_why_an_action_was_pruned(project):
    gc(project, keep_days=0)
    project.edit({"a": "v4"})
    new_session(project)
    assert gc(project, keep_days=0).no_longer_undoable == ("a4",)
    project.restart()
    day = time.strftime("%Y-%m-%d", time.localtime(project.runtime.state.catalog.expiry_of(2).time))
    why = f"File contents up to a3 were pruned on {day}, by `knockon gc --keep-days 0`."

    assert undo(project, "a3", force=True).refusal == f"a3 can no longer be undone. {why}"
    shown = views.diff(project.runtime, "a1", (), 1000)
    assert shown == f"a1 can no longer be shown or undone. {why}\n"
    assert "up to a4 were pruned" in project.collector.summary()["pruned"]
    assert (project.root / "a").read_text() == "v4"


def test_blame_gets_to_read_an_edit_before_it_is_pruned(project):
    gc(project, keep_days=0)

    noted = [event.data.actions for event in events(project) if event.type == "authorship.noted"]
    assert noted == [("a1",), ("a2",), ("a3",)]


def test_an_open_session_keeps_all_of_its_work(project):
    own = [project.edit({"a": version}) for version in ("v4", "v5")]

    done = gc(project, keep_days=0)

    assert done.no_longer_undoable == ("a1", "a2", "a3")
    assert "in use by the open session s2; to release it, end it" in reasons(done)
    assert [undo(project, action).refusal for action in reversed(own)] == ["", ""]
    assert (project.root / "a").read_text() == "v3"


def test_a_session_that_fell_silent_a_week_ago_holds_nothing(project):
    project.run(project.runtime.sessions.end(project.session))
    silent = replace(project.session, baseline=1, started=time.time() - 8 * 86_400)
    project.runtime.state.record("session.resumed", silent)

    assert gc(project, keep_days=0).no_longer_undoable == ("a1", "a2", "a3")


def test_a_session_that_never_ends_holds_only_its_last_week(project, monkeypatch):
    now = time.time
    old = project.edit({"a": "v4"})
    monkeypatch.setattr(time, "time", lambda: now() + 8 * 86_400)
    recent = project.edit({"a": "v5"})

    assert gc(project, keep_days=0).no_longer_undoable == ("a1", "a2", "a3", old)
    assert undo(project, recent).refusal == ""


def test_a_running_action_keeps_the_tree_before_it_and_its_input(project):
    runtime = project.runtime
    action = project.run(runtime.actions.begin(project.session, Call(tool="sh", input="x" * 5000)))
    runtime.state.record("session.ended", replace(project.session, ended=time.time()))
    write(project.root, {"a": "midway"})
    project.run(runtime.refresher.refresh())

    assert f"the running action {action.id}" in reasons(gc(project, keep_days=0))

    project.run(runtime.actions.end(action.id, Outcome()))
    assert action.input_blob in stored(project)
    assert undo(project, action.id).refusal == ""
    assert (project.root / "a").read_text() == "v3"


def test_content_that_is_captured_and_not_yet_logged_stays(project):
    write(project.root, {"b": "new", "c": "v1"})
    project.runtime.recorder.tracker.capture(full=True)

    async def collect_before_the_watcher_gets_a_turn():
        async with project.runtime.recorder.locked() as recording:
            await project.collector.collect(recording, keep_days=0)

    project.run(collect_before_the_watcher_gets_a_turn())

    assert stored(project) == {digest(content) for content in (b"new", b"v1", b"v3")}


def test_content_that_a_capture_finds_in_the_store_during_gc_stays(project, monkeypatch):
    discard, loop, made = Blobs.discard, project.loop, []

    async def write_old_content():
        action = await project.runtime.actions.begin(project.session, Call(tool="edit"))
        write(project.root, {"a": "v1"})
        made.append(await project.runtime.actions.end(action.id, Outcome()))

    def race(blobs, blob, **terms):
        if not made:
            asyncio.run_coroutine_threadsafe(write_old_content(), loop).result()
        return discard(blobs, blob, **terms)

    monkeypatch.setattr(Blobs, "discard", race)
    gc(project, keep_days=0)

    assert stored(project) == {digest(b"v1"), digest(b"v3")}
    assert undo(project, project.edit({"a": None})).refusal == ""
    assert (project.root / "a").read_text() == "v1"


def test_what_an_undo_brings_back_while_the_log_is_read_stays(project, monkeypatch):
    collector = project.collector
    count, loop = collector.count, project.loop

    def race():
        census = count()
        census.read_log()
        asyncio.run_coroutine_threadsafe(project.runtime.undoer.undo("a3"), loop).result()
        return census

    monkeypatch.setattr(collector, "count", race)
    gc(project, keep_days=0)

    assert (project.root / "a").read_text() == "v2"
    assert stored(project) == {digest(b"v2"), digest(b"v3")}


def test_old_content_that_was_just_stored_again_waits_for_its_event(project, monkeypatch):
    collecting_with(monkeypatch, grace_s=60)
    project.restart()
    new_session(project)
    project.runtime.state.blobs.put(b"v1")

    gc(project, keep_days=0)

    assert stored(project) == {digest(b"v1"), digest(b"v3")}


def test_an_unfinished_undo_keeps_what_its_journal_names(project):
    write(project.runtime.state.folder, {"undo.journal": f'A{{"blob": "{digest(b"v1")}"}}'})

    gc(project, keep_days=0)

    assert stored(project) == {digest(b"v1"), digest(b"v3")}


def test_content_from_before_a_repair_goes_only_by_an_age_limit(project):
    state = project.runtime.state
    lost = state.blobs.put(b"named only by a lost event")
    os.utime(state.blobs.path(lost), (time.time() - 5, time.time() - 5))
    (state.folder / "damaged-20260101-x").mkdir()

    assert "before this log was begun or repaired" in reasons(gc(project))
    assert lost in stored(project)
    gc(project, keep_days=0)
    assert lost not in stored(project)


def test_nothing_goes_while_a_retained_list_of_changes_is_lost(project):
    state = project.runtime.state
    action = project.edit({f"many/{n}": str(n) for n in range(120)})
    state.blobs.path(state.catalog.snapshots_of(action)[0].manifest).unlink()
    before = stored(project)

    with pytest.raises(KnockonError, match="No content was removed: the list of changes in"):
        gc(project, keep_days=0)

    assert stored(project) == before


def test_a_mission_holds_its_work_until_it_ends_and_its_documents_for_ever(project):
    state, recorder = project.runtime.state, project.runtime.recorder
    order, diff, work = map(state.blobs.put, (b"order", b"diff", b"work"))
    made = Change(path="b", before=None, after=Entry(kind="file", blob=work, size=4))
    mission = Mission(
        id="m1",
        session="s1",
        task="",
        stage="execute",
        isolation="copy",
        source=order,
        base=recorder.head,
        result=project.fork("m1", recorder.head, [made]),
        documents=(Document(kind="diff", blob=diff, chars=4, snapshot=recorder.head),),
        started=time.time(),
    )
    state.record("mission.interrupted", mission)
    folder = state.folder / "missions/m1"
    write(folder, {"work.diff": "diff", "execute-1.log": "talk", "execute-1.jsonl": "{}"})
    project.edit({"a": "v4"})
    new_session(project)

    assert "the mission m1" in reasons(gc(project, keep_days=0))
    assert stored(project) == {order, diff, work, digest(b"v3"), digest(b"v4")}
    assert len(list(folder.iterdir())) == 3

    state.record("mission.concluded", replace(mission, state="failed", ended=time.time()))
    project.edit({"a": "v5"})
    new_session(project)
    gc(project, keep_days=0)
    assert stored(project) == {order, diff, digest(b"v5")}
    assert [path.name for path in folder.iterdir()] == ["work.diff"]


def test_a_failed_missions_work_never_goes_unannounced(project):
    state, recorder = project.runtime.state, project.runtime.recorder
    gc(project, keep_days=0)
    work = state.blobs.put(b"work")
    made = Change(path="b", before=None, after=Entry(kind="file", blob=work, size=4))
    facts = {"session": "s1", "task": "", "source": "", "started": 1, "ended": 2}
    result = project.fork("m1", recorder.head, [made])
    facts |= {"stage": "verify", "isolation": "copy", "base": recorder.head, "result": result}
    state.record("mission.concluded", Mission(id="m1", state="failed", **facts))
    project.run(project.runtime.sessions.end(project.session))

    assert gc(project, keep_days=0).loss is None
    assert work in stored(project)

    write(project.root, {"a": "v4"})
    project.run(project.runtime.refresher.refresh(full=True))
    done = gc(project, keep_days=0)
    assert done.loss.text.endswith("included the unapplied work of m1, of which the diffs stay.")
    assert work not in stored(project)


def test_an_age_limit_names_the_undo_whose_overwritten_work_it_takes(project):
    taken_back = undo(project, "a3").action.id
    new_session(project)

    done = gc(project, keep_days=0)

    assert done.only_copies == (f"what undo overwrote in {taken_back}",)
    assert undo(project, taken_back).refusal == f"a4 can no longer be undone. {done.loss.text}"
    assert done.loss.text.endswith("That included what undo overwrote in a4.")


def test_what_comes_into_use_while_gc_decides_stays(project, monkeypatch):
    runtime, before = project.runtime, stored(project)
    choose, earlier = project.collector._choose, runtime.state.catalog.session("s1")

    def race(*terms):
        runtime.state.record("session.resumed", replace(earlier, ended=None))
        return choose(*terms)

    monkeypatch.setattr(project.collector, "_choose", race)

    assert gc(project, keep_days=0).loss is None
    assert stored(project) == before


def test_a_slow_write_is_not_taken_for_a_leftover(project, monkeypatch):
    rename, swept = os.replace, []

    def stall(draft, target):
        if "incoming" in str(draft) and not swept:
            os.utime(draft, LONG_AGO)
            swept.append(gc(project).leftovers)
        rename(draft, target)

    monkeypatch.setattr(os, "replace", stall)
    blobs = project.runtime.state.blobs

    assert (blobs.get(blobs.put(b"slow")), swept) == (b"slow", [0])


def test_a_gc_that_is_cut_short_has_announced_its_loss_and_the_next_one_finishes(
    project, monkeypatch
):
    discard = Blobs.discard

    def die_after_one(blobs, blob, **terms):
        discard(blobs, blob, **terms)
        raise KnockonError("killed")

    with monkeypatch.context() as patch:
        patch.setattr(Blobs, "discard", die_after_one)
        with pytest.raises(KnockonError, match="killed"):
            gc(project, keep_days=0)
    restart_without_caches(project)

    assert all("can no longer be undone" in undo(project, f"a{n}").refusal for n in (1, 2, 3))
    assert (gc(project).blobs, stored(project)) == (2, {digest(b"v3")})


def test_findings_keep_their_windows_and_their_baseline_through_pruning(watch, monkeypatch):
    without_grace(monkeypatch)
    project = watch(SHOP | {"old.py": "def broken(:\n"}, only=["syntax", "integrity"])
    project.replace("tests/test_receipt.py", "[1, 2]", "[2, 1]")
    project.edit({"README.md": "one"})
    project.wait()
    guilty = project.edit({"shop/cart.py": "def total(:\n"})
    project.wait()
    project.edit({"README.md": "two"})
    project.wait()
    new_session(project)

    done = gc(project, keep_days=0)
    restart_without_caches(project)
    later = project.edit({"shop/receipt.py": "def receipt(:\n"})

    assert done.no_longer_undoable == ("a1", "a2")
    assert "in use by the open finding f1" in reasons(done)
    assert digest(SHOP["tests/test_receipt.py"].encode()) in stored(project)
    verdicts = [(f["verdict"], f["causes"][0]["action"]) for f in project.findings()]
    assert verdicts == [("confirmed", guilty), ("confirmed", later)]
    assert undo(project, guilty).refusal == ""


@pytest.mark.parametrize("is_pruned", [True, False])
def test_a_late_report_is_proved_only_where_its_cause_is_retained(watch, monkeypatch, is_pruned):
    without_grace(monkeypatch)
    project = watch({"flag": "good", "notes": "0"}, only=[])
    project.edit({"notes": "1"})
    guilty = project.edit({"flag": "bad"}) if is_pruned else None
    project.edit({"notes": "2"})
    new_session(project)
    gc(project, keep_days=0)
    project.edit({"notes": "3"})
    guilty = guilty or project.edit({"flag": "bad"})
    project.edit({"notes": "4"})

    project.run(project.runtime.reports.receive(Report(command="grep -q good flag")))
    assert project.run(project.runtime.scheduler.wait_for_reports(120))

    (finding,) = project.runtime.findings.open()
    if is_pruned:
        assert finding.verdict == "unresolved"
        assert "File contents up to a3 were pruned on" in finding.note
        assert {cause.action for cause in finding.causes} <= {"a1", guilty, "a3"}
    else:
        assert (finding.verdict, [c.action for c in finding.causes]) == ("confirmed", [guilty])


def mutate(root, dice):
    """Few names and few contents, so that pruned content keeps coming back."""
    present = sorted(path for path in root.rglob("*") if path.is_file())
    name, kind = f"d{dice.randrange(2)}/é {dice.randrange(4)}", dice.random()
    if kind < 0.06:
        write(root, {f"many/{n}": noise(dice.randrange(3) + n, 20) for n in range(160)})
    elif kind < 0.1 and (root / "many").exists():
        shutil.rmtree(root / "many")
    elif kind < 0.25 and present:
        dice.choice(present).unlink()
    elif kind < 0.35 and present:
        os.renames(dice.choice(present), root / f"moved{dice.randrange(99)}")
    elif kind < 0.4 and present:
        dice.choice(present).chmod(dice.choice([0o600, 0o755]))
    else:
        write(root, {name: noise(dice.randrange(8), 50)})


@pytest.mark.parametrize("seed", range(6))
def test_after_gc_at_random_points_every_retained_action_undoes_exactly(watch, monkeypatch, seed):
    without_grace(monkeypatch)
    dice, project = random.Random(seed), watch({"keep": "0"}, only=[])
    history, lost = [], set()
    for step in range(36):
        before = files_in(project.root)
        action = project.act(lambda: mutate(project.root, dice))
        if files_in(project.root) != before:
            history.append((action, before, time.time()))
        if dice.random() < 0.3:
            new_session(project)
        if history and (dice.random() < 0.25 or step == 35):
            age_s = time.time() - dice.choice(history[-12:][:8])[2]
            lost.update(gc(project, keep_days=age_s / 86_400).no_longer_undoable)
        if dice.random() < 0.05:
            project.restart()
    state, head = project.runtime.state, project.runtime.recorder.head
    for snapshot in range(state.snapshots.horizon, head + 1):
        tree = project.run(in_thread(lambda s=snapshot: state.snapshots.delta(None, s)))
        assert {change.after.blob for change in tree} - {""} <= stored(project)
    restart_without_caches(project)

    assert project.runtime.recorder.head == head
    assert lost
    assert {action for action, _, _ in history} - lost
    for action, before, _ in reversed(history):
        present, undone = files_in(project.root), undo(project, action)
        assert ("can no longer be undone" in undone.refusal) == (action in lost)
        assert files_in(project.root) == (present if action in lost else before)
