"""Content that git or an undo takes away and puts back stays its writer's."""

import pytest

from tests.support.teamwork import Team, adding_test, setting

COMMIT = "git add -A && git commit -qm Work"
TO_A_BRANCH = f"git switch -qc side && {COMMIT} && git switch -q main"


@pytest.fixture
def team(tmp_path, throwaway_home):
    teams = []

    def make(**options):
        teams.append(Team(tmp_path, **options))
        return teams[-1]

    yield make
    teams[0].close()


@pytest.mark.parametrize(
    ("away", "back", "watched"),
    [
        ("git stash -q", "git stash pop -q", "every step"),
        ("git stash -q", "git stash pop -q", "only while away"),
        ("git stash -q", "git stash pop -q", "only at the end"),
        (TO_A_BRANCH, "git cherry-pick side", "every step"),
        (TO_A_BRANCH, "git merge -q side", "only while away"),
    ],
)
def test_an_edit_that_went_away_and_came_back_is_still_the_cause(team, away, back, watched):
    project = team()
    project.agent(setting("fee", "2 - 1"))
    bug = project.agent(setting("net", 2))
    if watched == "every step":
        project.wait()
    project.agent(away)
    if watched != "only at the end":
        assert project.causes() == {}
    project.agent(setting("tax", "3 - 2") + f" && {COMMIT}")
    project.agent(back)

    assert project.causes() == {"test_net": ("confirmed", [bug])}


@pytest.mark.parametrize("who", ["agent", "person"])
def test_the_baseline_survives_a_stash_and_a_real_break_is_still_found(team, who):
    project = team(before=setting("net", 2))
    getattr(project, who)("git stash -q")
    project.wait()
    bug = project.agent(setting("name", 2))
    getattr(project, who)("git stash pop -q")

    assert project.causes() == {"test_name": ("confirmed", [bug])}


def test_a_persons_edit_stays_theirs_through_the_agents_stash(team):
    project = team()
    theirs = project.person(setting("net", 2))
    project.agent("git stash -q")
    project.wait()
    project.agent("git stash pop -q")

    assert project.causes() == {"test_net": ("confirmed", [theirs])}
    assert project.stop() == ""


@pytest.mark.parametrize(
    ("how", "is_seen"),
    [("git checkout -q price.py", True), ("git reset -q --hard", False), ("undo", False)],
)
def test_taking_back_a_mend_brings_back_the_first_cause(team, how, is_seen):
    project = team()
    bug = project.agent(setting("net", 2) + f" && {COMMIT}")
    if is_seen:
        project.wait()
    mend = project.agent(setting("net", "2 - 1"))
    assert project.causes() == {}
    if how == "undo":
        project.undo(mend)
    else:
        project.agent(how)

    assert project.causes() == {"test_net": ("confirmed", [bug])}


@pytest.mark.parametrize("is_seen", [True, False])
def test_a_mend_that_is_taken_back_before_any_test_runs_changes_no_cause(team, is_seen):
    project = team(config="[observers.pytest]\non_demand = true\n")
    bug = project.agent(setting("net", 2) + f" && {COMMIT}")
    if is_seen:
        project.wait()
    project.agent(setting("net", "2 - 1") + f" && {COMMIT}")
    project.agent("git reset -q --hard HEAD~")
    project.agent(setting("tax", "2 - 1"))

    assert project.causes() == {"test_net": ("confirmed", [bug])}


def test_a_person_who_takes_back_a_mend_does_not_take_over_the_fault(team):
    project = team()
    bug = project.agent(setting("net", 2) + f" && {COMMIT}")
    project.agent(setting("net", "2 - 1"))
    project.wait()
    project.person("git checkout -q price.py")

    assert project.causes() == {"test_net": ("confirmed", [bug])}


def test_the_agent_is_not_advised_to_undo_a_persons_stash_that_it_popped(team):
    project = team(before=setting("net", 2) + " && git stash -q")
    project.agent("git stash pop -q")
    project.wait()

    told = project.stop()

    assert "test_net" in told
    assert "knockon undo" not in told


def test_a_call_that_destroys_a_persons_mend_is_the_cause(team):
    project = team(before=setting("net", 2) + f" && {COMMIT}")
    project.person(setting("net", 1))
    project.wait()
    reset = project.agent("git reset -q --hard")

    assert project.causes() == {"test_net": ("confirmed", [reset])}


def test_a_call_that_puts_its_own_fault_in_place_of_a_persons_is_named_too(team):
    project = team()
    theirs = project.person(setting("net", 2))
    project.wait()
    own = project.agent(setting("net", 3))

    assert project.causes() == {"test_net": ("confirmed", [own, theirs])}


def test_a_checkout_that_takes_away_what_other_work_needs_is_the_cause(team):
    project = team()
    project.agent("echo 'ONE = 1' >> label.py")
    use = project.agent(setting("net", '__import__("label").ONE'))
    project.wait()
    checkout = project.agent("git checkout -q label.py")

    assert project.causes() == {"test_net": ("confirmed", [checkout, use])}


def test_the_same_mistake_made_again_by_hand_is_the_later_edits(team):
    project = team()
    project.agent(setting("net", 2))
    project.wait()
    project.agent("git checkout -q price.py")
    project.wait()
    again = project.agent(setting("net", 2))

    assert project.causes() == {"test_net": ("confirmed", [again])}


def test_a_session_answers_for_popping_what_was_stashed_before_it_began(team):
    project = team(before=setting("net", 2))
    project.person("git stash -q")
    project.wait()
    project.session = project.run(project.runtime.sessions.join("python", "later"))
    pop = project.agent("git stash pop -q")

    assert project.causes() == {"test_net": ("confirmed", [pop])}


@pytest.mark.parametrize(
    "pull",
    [
        f"{COMMIT} && git pull -q --rebase",
        f"{COMMIT} && git pull -q --no-rebase",
    ],
)
def test_a_pull_shows_up_an_own_edit_and_brings_an_old_failure(team, pull):
    project = team()
    project.colleague(adding_test("net", "large", "9") + " && " + setting("fee", 2))
    edit = project.agent(setting("net", "1 + n"))
    project.agent(setting("tax", "2 - 1"))
    assert project.causes() == {}
    project.agent(pull)

    assert project.causes() == {"test_large": ("confirmed", [edit])}
    assert "test_large" in project.stop()


def test_a_pull_that_rewrote_one_own_edit_still_shows_up_another(team):
    project = team()
    project.agent(setting("fee", "2 - 1") + f" && {COMMIT} && git push -q")
    project.colleague(adding_test("net", "large", "9") + " && " + setting("fee", "3 - 2"))
    edit = project.agent(setting("net", "1 + n"))
    project.wait()
    project.agent("git pull -q --rebase --autostash")

    assert project.causes() == {"test_large": ("confirmed", [edit])}


def test_an_own_test_that_a_pull_breaks_is_told_and_accuses_nobody(team):
    project = team()
    project.colleague(setting("net", "1 + n"))
    project.agent(adding_test("net", "large", "9"))
    project.wait()
    project.agent("git pull -q --rebase")

    assert project.causes() == {"test_large": ("unresolved", [])}
    assert "test_large" in project.stop()


def test_a_pull_that_breaks_what_was_mended_by_hand_does_not_bring_back_the_old_cause(team):
    project = team()
    project.agent(setting("net", 2))
    project.wait()
    project.colleague(setting("name", "2 - 1"))
    project.agent("git pull -q --rebase --autostash")
    project.agent(setting("net", 1))
    assert project.causes() == {}
    project.colleague(setting("net", 3))
    project.agent("git pull -q --rebase")

    assert project.causes() == {}


def test_an_edit_can_be_undone_after_a_stash_and_keeps_the_other_work(team):
    project = team()
    project.agent(setting("fee", "2 - 1"))
    bug = project.agent(setting("net", 2))
    project.agent("git stash -q")
    project.agent(setting("tax", "3 - 2") + f" && {COMMIT}")
    project.agent("git stash pop -q")

    project.undo(bug)

    values = [line.strip() for line in (project.root / "price.py").read_text().splitlines()]
    assert [line for line in values if " = " in line] == ["net = 1", "tax = 3 - 2", "fee = 2 - 1"]


def test_a_skip_that_is_stashed_and_popped_stays_its_writers(team):
    project = team(only=["integrity"])
    skip = project.agent(
        "sed -i '1s/$/, pytest/; s/^def test_net/@pytest.mark.skip\\n&/' test_price.py"
    )
    project.wait()
    project.agent("git stash -q")
    assert project.findings() == []
    project.agent("git stash pop -q")

    (finding,) = project.findings()
    assert [cause["action"] for cause in finding["causes"]] == [skip]
