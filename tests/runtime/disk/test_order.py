"""What the quota prunes first, and what it never does."""

import subprocess
import time

import pytest

from knockon.runtime.actions import Call, Outcome
from knockon.schemas.missions import Mission
from knockon.schemas.tree import Change, Entry
from knockon.workspace.blobs import digest
from knockon.workspace.quota import QuotaError
from tests.support.pruning import (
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
    assert losses(project)[-1].text.endswith("what actions deleted or overwrote are kept.")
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
    project = watch({"data": "0"}, only=[])
    churn(project, 6)
    precious = digest((project.root / "data").read_bytes())
    call(project, {"data": content}, **fields)
    churn(project, 3)

    squeeze(project)

    assert precious in stored(project)


@pytest.mark.parametrize("goes_on", [True, False], ids=["a server's", "a person's"])
def test_a_version_that_changed_during_a_command_is_churn_if_the_churn_goes_on(watch, goes_on):
    project = watch({"data": "0"}, only=[])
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
    project = watch({"data": "0"}, only=[], config=TEN_MB)
    state, recorder = project.runtime.state, project.runtime.recorder
    churn(project, 6)
    base, work = digest((project.root / "data").read_bytes()), state.blobs.put(b"work")
    made = Change(path="b", before=None, after=Entry(kind="file", blob=work, size=4))
    facts = {"session": "s1", "task": "", "source": "", "stage": "verify", "isolation": "copy"}
    facts |= {"base": recorder.head, "result": recorder.fork("m1", recorder.head, [made])}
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
    project.run(project.runtime.keeper.tend())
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
    project = watch({"data": "0", "a.py": "old"}, only=[])
    churn(project, 6)
    action = call(project, {"data": noise("new", MB), "a.py": "new"})
    churn(project, 2)
    squeeze(project)

    refused = undo(project, action)

    assert refused.refusal.startswith(f"{action} can no longer be undone in full.")
    assert [offer.request.paths for offer in refused.offers][-1:] == [("a.py",)]
    assert undo(project, refused.offers[-1].request).refusal == ""
    assert (project.root / "a.py").read_text() == "old"
