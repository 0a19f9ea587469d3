"""What the quota prunes first, and what it never does."""

import subprocess
import time

import pytest

from knockon.client.undo_request import UndoRequest
from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.missions import Mission
from knockon.schemas.tree import Change, Entry
from knockon.workspace.blobs.encoding import digest
from knockon.workspace.blobs.quota import QuotaError
from tests.support.pruning import (
    IGNORED_DATA,
    MB,
    TEN_MB,
    churn,
    gc,
    losses,
    new_session,
    noise,
    outside,
    stored,
    taken,
    undo,
    without_grace,
)
from tests.support.trees import write


def git(project, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], cwd=project.root, check=True)


def commit_all(project):
    git(project, "init", "-q", "-b", "main")
    git(project, "add", ".")
    git(project, "commit", "-qm", "Work")


def call(project, files, **fields):
    actions = project.runtime.actions
    action = project.run(actions.begin(project.session, Call(tool="sh", **fields)))
    write(project.root, files)
    return project.run(actions.end(action.id, Outcome())).id


def squeeze(project):
    """Prune all that the quota may ever take."""
    quota = project.runtime.state.blobs.quota
    limit, quota.limit = quota.limit, 1
    done = gc(project)
    quota.limit = limit
    return done


def test_what_actions_deleted_or_overwrote_outlasts_any_amount_of_churn(watch):
    files = {"notes": "my only notes", "thesis": noise("thesis", MB), "work": "old", "data": "0"}
    project = watch(files, only=[], config=TEN_MB)
    deleted = project.edit({"notes": None})
    overwritten = project.edit({"thesis": noise("other", MB)})
    taken_back = undo(project, project.edit({"work": "new"})).action.id

    made = churn(project, 20)
    project.restart()

    assert taken(project.runtime.state.blobs.folder) < 10 * MB
    assert undo(project, made[3]).refusal.startswith(
        f"{made[3]} can no longer be undone in full. Some"
    )
    assert losses(project)[-1].text.endswith("are kept, except caches and files that churn.")
    assert [undo(project, a).refusal for a in (deleted, overwritten, taken_back)] == ["", "", ""]
    assert (project.root / "notes").read_text() == "my only notes"
    assert (project.root / "thesis").read_bytes() == files["thesis"]
    assert (project.root / "work").read_text() == "new"


def test_only_the_operator_can_have_a_last_copy_pruned(watch):
    project = watch({"notes": "my only notes"}, only=[])
    deleted = project.edit({"notes": None})
    new_session(project)

    held = squeeze(project).held

    assert any(each.why.startswith("the last copies of what actions") for each in held)
    assert undo(project, deleted, dry_run=True).refusal == ""
    assert gc(project, keep_days=0).no_longer_undoable == (deleted,)
    assert stored(project) == set()


@pytest.mark.parametrize(
    ("content", "fields"),
    [
        (None, {}),
        (b"", {}),
        (noise("new", MB), {"input": "cp other data"}),
        (noise("new", MB), {"paths": ("data",)}),
    ],
    ids=["deleted", "emptied", "named by a command", "written by an edit tool"],
)
def test_the_version_of_a_churning_file_that_an_action_went_for_is_kept(watch, content, fields):
    project = watch(IGNORED_DATA | {"data": "0"}, only=[])
    churn(project, 6)
    precious = digest((project.root / "data").read_bytes())
    call(project, {"data": content}, **fields)
    churn(project, 3)

    squeeze(project)

    assert precious in stored(project)


@pytest.mark.parametrize("goes_on", [True, False], ids=["a server's", "a person's"])
def test_a_version_that_changed_during_a_command_is_churn_if_the_churn_goes_on(watch, goes_on):
    project = watch(IGNORED_DATA | {"data": "0"}, only=[])
    churn(project, 6)
    version = digest((project.root / "data").read_bytes())
    call(project, {"data": noise("new", MB)}, input="make")
    churn(project, 2 if goes_on else 0)

    squeeze(project)

    assert (version in stored(project)) == (not goes_on)


def test_churn_and_caches_go_first_then_what_git_holds_then_other_history(watch, monkeypatch):
    without_grace(monkeypatch)
    versions = {name: noise(name, MB) for name in ("committed", "draft", ".cache/a")}
    project = watch({"committed": versions["committed"], ".gitignore": ".cache\n"}, only=[])
    commit_all(project)
    outside(project, versions)
    outside(project, {"draft": "second thoughts"})
    project.edit({"committed": "gone", ".cache/a": None})
    churn(project, 7)
    versions["data"] = (project.root / "data").read_bytes()
    churn(project, 1)
    new_session(project)
    quota, order = project.runtime.state.blobs.quota, [".cache/a", "data", "committed", "draft"]
    gone = []

    while len(gone) < len(order):
        quota.limit = quota.used
        assert gc(project).freed_bytes
        gone = [name for name in order if digest(versions[name]) not in stored(project)]

        assert gone == order[: len(gone)]


def test_what_was_left_to_git_is_still_shown_and_undone(watch):
    project = watch({"a": "committed\n", "b": "first\n"}, only=[])
    commit_all(project)
    project.edit({"b": "uncommitted\n"})
    action = project.edit({"a": None, "b": None})

    done = squeeze(project)
    project.restart()

    assert (done.blobs, done.loss) == (2, None)
    assert stored(project) == {digest(b"uncommitted\n")}
    assert undo(project, action).refusal == ""
    assert [(project.root / name).read_text() for name in "ab"] == ["committed\n", "uncommitted\n"]
    assert digest(b"committed\n") in stored(project)


def test_a_commit_that_no_branch_leads_to_is_not_relied_on(watch):
    project = watch({"a": "first\n"}, only=[])
    commit_all(project)
    project.edit({"a": "dropped\n"})
    commit_all(project)
    project.act(lambda: git(project, "reset", "-q", "--hard", "HEAD~"))

    squeeze(project)

    assert digest(b"dropped\n") in stored(project)


def test_pruning_one_version_of_a_large_file_keeps_the_chunks_that_others_share(watch):
    log = noise("log", 2 * MB)
    project = watch({"log": log}, only=[])
    for n in range(8):
        outside(project, {"log": (log := log + noise(n, 100_000))})
    deleted = project.edit({"log": None})

    done = squeeze(project)

    assert done.blobs == 8
    assert undo(project, deleted).refusal == ""
    assert (project.root / "log").read_bytes() == log


def test_a_forgotten_session_and_mission_keep_their_own_work_and_stop_nothing(watch):
    project = watch(IGNORED_DATA | {"data": "0"}, only=[], config=TEN_MB)
    state, recorder = project.runtime.state, project.runtime.recorder
    churn(project, 6)
    base, work = digest((project.root / "data").read_bytes()), state.blobs.put(b"work")
    made = Change(path="b", before=None, after=Entry(kind="file", blob=work, size=4))
    facts = {"session": "s1", "task": "", "source": "", "stage": "verify", "isolation": "copy"}
    facts |= {"base": recorder.head, "result": project.fork("m1", recorder.head, [made])}
    state.record("mission.interrupted", Mission(id="m1", started=time.time(), **facts))

    churn(project, 20)

    assert {loss.cause for loss in losses(project)} == {"quota"}
    assert {base, work} <= stored(project)
    assert undo(project, project.edit({"data": None})).refusal == ""


def test_ignored_files_that_pile_up_leave_room_for_the_sources(watch):
    project = watch({".gitignore": "logs\n", "a.py": "0"}, only=[], config=TEN_MB)

    for n in range(6):
        outside(project, {f"logs/{n}.{m}": noise(f"{n}.{m}", 100_000) for m in range(20)})

    assert project.runtime.recorder.tracker.unprotected()
    assert taken(project.runtime.state.blobs.folder) < 10 * MB
    assert undo(project, project.edit({"a.py": "1", "new.py": "2"})).refusal == ""


def test_a_log_that_is_larger_than_the_quota_leaves_room_for_content(watch):
    project = watch({"a": "0"}, only=[], config="[disk]\nquota_gb = 0.0001\n")
    for _ in range(40):
        call(project, {})
    project.run(project.collector.tend(project.runtime.recorder))
    state = project.runtime.state

    assert taken(state.folder) > state.blobs.quota.limit
    assert undo(project, project.edit({"a": "1"})).refusal == ""


def test_last_copies_that_fill_the_quota_are_kept_and_the_refusal_says_how_to_free_them(watch):
    project = watch({"a": "0"}, only=[], config="[disk]\nquota_gb = 0.001\n")

    def fill():
        for n in range(12):
            project.edit({"a": noise(n, 100_000)})

    with pytest.raises(QuotaError, match=r"is the last copies .*`knockon gc --keep-days DAYS`"):
        fill()

    assert digest(noise(0, 100_000)) in stored(project)


def test_an_action_whose_churn_was_pruned_offers_to_undo_its_other_files(watch):
    project = watch(IGNORED_DATA | {"data": "0", "a.py": "old"}, only=[])
    churn(project, 6)
    action = call(project, {"data": noise("new", MB), "a.py": "new"})
    churn(project, 2)
    squeeze(project)

    refused = undo(project, UndoRequest(action=action))

    assert refused.refusal.startswith(f"{action} can no longer be undone in full.")
    assert [offer.request.paths for offer in refused.offers][-1:] == [("a.py",)]
    assert undo(project, refused.offers[-1].request).refusal == ""
    assert (project.root / "a.py").read_text() == "old"


@pytest.mark.parametrize("writer", ["a person", "commands"])
def test_a_file_that_git_does_not_ignore_never_churns_under_a_command(watch, writer):
    project = watch({"notebook": "0"}, only=[])
    save = outside if writer == "a person" else call
    for n in range(6):
        save(project, {"notebook": noise(n, MB // 2)})
    call(project, {"notebook": noise("committed", MB // 2)}, input="git reset --hard")
    save(project, {"notebook": noise("later", MB // 2)})

    squeeze(project)

    assert digest(noise(5, MB // 2)) in stored(project)


def test_a_command_that_names_a_file_keeps_what_other_commands_wrote_there(watch):
    project = watch(IGNORED_DATA, only=[])
    for n in range(7):
        call(project, {"data": noise(n, MB // 2)}, input="python import.py")
    call(project, {"data": noise("fixture", MB // 2)}, input="cp fixture data")

    squeeze(project)

    kept = [n for n in range(7) if digest(noise(n, MB // 2)) in stored(project)]
    assert kept == [6]


def test_a_folder_is_no_cache_because_of_its_name(watch):
    files = {".gitignore": "local.py\nold_cache/\n.cache/\n", "old_cache/notes": "there before"}
    project = watch(files, only=[])
    call(project, {"src/cache/local.py": "ignored alone", ".cache/a": "made", ".cache/b": "named"})
    call(project, {".cache/mine": "by hand"}, paths=(".cache/mine",))
    doomed = ["old_cache/notes", "src/cache/local.py", ".cache/a", ".cache/b", ".cache/mine"]
    call(project, dict.fromkeys(doomed), input="rm .cache/b; make clean")

    squeeze(project)

    contents = [b"there before", b"ignored alone", b"made", b"named", b"by hand"]
    assert [each for each in contents if digest(each) not in stored(project)] == [b"made"]


def test_what_a_job_in_the_background_may_have_destroyed_is_kept(watch):
    project = watch({"notes/a": "deleted", "notes/b": "overwritten"}, only=[])
    actions = project.runtime.actions
    job = project.run(actions.begin(project.session, Call(tool="sh", input="tidy notes &")))
    project.run(actions.end(job.id, Outcome(), background=True))
    outside(project, {"notes/a": None, "notes/b": "new"})

    squeeze(project)

    assert {digest(b"deleted"), digest(b"overwritten")} <= stored(project)


def test_what_was_overwritten_while_nothing_could_be_recorded_is_kept(watch):
    project = watch({"a": "only copy"}, only=[])
    project.runtime.recorder.outage.take_over(time.time_ns(), "The disk was full.")
    outside(project, {"a": "new"})

    squeeze(project)

    assert digest(b"only copy") in stored(project)


def test_a_small_log_that_grows_during_every_call_stops_nothing(watch):
    project = watch(IGNORED_DATA | {"a": "0"}, only=[], config="[disk]\nquota_gb = 0.004\n")
    log = noise(0, 200_000)
    for _ in range(25):
        call(project, {"data": (log := log + b"one more line\n")}, input="pytest")
        project.run(project.collector.tend(project.runtime.recorder))

    assert project.runtime.recorder.tracker.unprotected() == ()
    assert undo(project, project.edit({"a": "1"})).refusal == ""


def test_what_was_left_to_git_is_taken_back_once_its_commit_is_dropped(watch):
    project = watch({"notes": "committed once", "a": ""}, only=[])
    commit_all(project)
    deleted = project.edit({"notes": None})
    squeeze(project)
    assert digest(b"committed once") not in stored(project)

    git(project, "commit", "-qam", "Without the notes", "--amend")
    project.run(project.collector.tend(project.runtime.recorder))
    git(project, "reflog", "expire", "--expire=now", "--all")
    git(project, "gc", "-q", "--prune=now")
    squeeze(project)

    assert undo(project, deleted).refusal == ""
    assert (project.root / "notes").read_text() == "committed once"


def test_a_file_that_found_no_room_is_saved_once_there_is_some_and_is_no_calls_work(watch):
    project = watch({"old": noise(0, 6 * MB)}, only=[], config=TEN_MB)
    project.edit({"old": None})
    project.edit({"big": noise(1, 5 * MB)})
    assert [each.path for each in project.runtime.recorder.tracker.unprotected()] == ["big"]
    new_session(project)

    def make_room_meanwhile():
        gc(project, keep_days=0)
        project.run(project.runtime.refresher.refresh(full=True))

    innocent = project.act(make_room_meanwhile)
    deletion = project.edit({"big": None})

    assert project.runtime.state.catalog.action(innocent).changed == ()
    assert undo(project, deletion).refusal == ""
    assert (project.root / "big").read_bytes() == noise(1, 5 * MB)


def test_pruning_in_the_very_call_that_deletes_a_test_does_not_hide_that(watch):
    kept = "def test_kept():\n    assert 1\n"
    files = {".gitignore": ".cache\n", "test_a.py": f"{kept}\n\ndef test_gone():\n    assert 2\n"}
    project = watch(files, only=["integrity"])
    call(project, {".cache/x": "one"})
    project.wait()

    async def cheat_and_prune_before_any_check():
        runtime = project.runtime
        action = await runtime.actions.begin(project.session, Call(tool="sh"))
        async with runtime.scheduler.turn():
            write(project.root, {".cache/x": "two", "test_a.py": kept})
            await runtime.actions.end(action.id, Outcome())
            runtime.state.blobs.quota.limit = 1
            await project.collector.collect(project.runtime.recorder)
            runtime.state.blobs.quota.limit = 100 * MB

    project.run(cheat_and_prune_before_any_check())

    assert digest(b"one") not in stored(project)
    assert [finding["subject"] for finding in project.findings()] == ["test_a.py::test_gone"]
