"""Which action wrote a commit's lines, and above all which did not."""

import os
import random
import sys
from contextlib import closing

import pytest

from knockon.client.undo_request import UndoRequest
from knockon.errors import KnockonError
from knockon.history.blame.authorship import EditLogs
from knockon.history.blame.lines import line_hash
from knockon.history.fleet.sources import open_fleet
from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.events import plain_event, to_json
from knockon.workspace.git.commits import Revisions, repository_name
from tests.support.authoring import CART, MEAN, by_action, commit, git
from tests.support.trees import write

DISCOUNT = ("return sum(prices)", "return sum(prices) - discount_for(prices)")


@pytest.fixture
def desk(make_desk):
    return make_desk()


def noted(desk):
    desk.logs()
    events = desk.runtime.state.log.after(0, limit=10_000)
    return [event for event in events if event.type == "authorship.noted"]


def test_a_squash_onto_a_branch_that_moved_on_keeps_each_lines_author(desk):
    upstream = desk.elsewhere({"cart.py": "import math\n\n\n" + CART})
    desk.git("checkout", "-qb", "feature")
    first = desk.append("cart.py", MEAN)
    desk.commit()
    second = desk.replace("cart.py", "prices is None", "not isinstance(prices, list)")
    desk.commit()
    git(upstream, "pull", "-q", "--squash", "--no-rebase", desk.top, "feature")
    write(upstream, {"NEWS": "The mean price is shown.\n"})
    commit(upstream)
    desk.replace("cart.py", "/ len(prices)", "/ max(len(prices), 1)")

    assert desk.blame(clone=upstream) == {
        first: ["cart.py:15", "cart.py:17-18"],
        second: ["cart.py:16"],
        None: ["NEWS:1"],
    }
    assert desk.blame(clone=upstream, line="cart.py:17") == {first: ["cart.py:17"]}
    assert desk.blame(clone=upstream, line="cart.py:6") == {None: ["cart.py:6"]}


@pytest.mark.parametrize("main_moved", [False, True])
@pytest.mark.parametrize("merger", ["person", "agent"])
def test_whoever_squashes_in_the_workspace_takes_no_credit(desk, merger, main_moved):
    desk.git("checkout", "-qb", "feature")
    author = desk.append("cart.py", MEAN)
    desk.commit()
    desk.git("checkout", "-q", "main")
    if main_moved:
        desk.by_hand({"cart.py": CART.replace("def total(prices)", "def total(prices=())")})
        desk.commit()
    if merger == "agent":
        desk.shell("git merge -q --squash feature")
    else:
        desk.git("merge", "-q", "--squash", "feature")
    desk.commit()
    desk.by_hand()

    assert desk.blame() == {author: ["cart.py:12-15"]}


def test_a_commonplace_line_is_not_credited_to_one_who_wrote_it_elsewhere(desk):
    author = desk.append("cart.py", MEAN)
    theirs = CART.replace("    name =", "    if item is None:\n        return None\n    name =")

    assert desk.blame(clone=desk.elsewhere({"cart.py": theirs})) == {None: ["cart.py:8-9"]}
    assert desk.blame(clone=desk.elsewhere({"cart.py": theirs + MEAN})) == {
        None: ["cart.py:8-9"],
        author: ["cart.py:14-17"],
    }


def test_a_block_that_begins_like_the_next_one_is_credited_whole(make_desk):
    desk = make_desk({"a.py": "import x\n\n@cache\ndef old():\n    pass\n"})
    author = desk.replace("a.py", "@cache\n", "@cache\ndef new():\n    pass\n\n@cache\n")
    desk.commit()

    assert desk.blame() == {author: ["a.py:3-5"]}


def test_the_last_writer_before_the_commit_wins_even_within_one_second(desk):
    first = desk.replace("cart.py", *DISCOUNT)
    early = desk.commit()
    desk.replace("cart.py", "discount_for", "rebate_on")
    desk.replace("cart.py", "rebate_on", "discount_for")
    assert desk.blame(early) == {first: ["cart.py:4"]}

    desk.replace("cart.py", "discount_for", "rebate_on")
    desk.commit()
    desk.replace("cart.py", "rebate_on", "discount_for")
    desk.replace("cart.py", "discount_for", "rebate_on")
    last = desk.replace("cart.py", "rebate_on", "discount_for")
    desk.commit()

    assert (desk.blame(early), desk.blame()) == ({first: ["cart.py:4"]}, {last: ["cart.py:4"]})


def test_an_action_that_writes_and_commits_in_one_call_is_the_author(desk):
    author = desk.shell("git checkout -qb tax && echo 'RATE = 20' >> cart.py && git commit -qam x")

    assert desk.blame() == {author: ["cart.py:10"]}


@pytest.mark.parametrize("way", ["undo", "undo after a commit", "edit", "git"])
def test_work_that_was_taken_back_gets_no_credit_for_the_same_lines_from_elsewhere(desk, way):
    base = desk.commit()
    action = desk.append("cart.py", MEAN)
    if way == "undo after a commit":
        desk.commit()
    if way == "edit":
        desk.edit({"cart.py": CART})
    elif way == "git":
        desk.shell("git restore cart.py")
    else:
        desk.undo(action)

    clone = desk.elsewhere({"cart.py": CART + MEAN, "news": "Means\n"}, at=base)

    assert desk.blame(clone=clone) == {None: ["cart.py:12-15", "news:1"]}


def test_an_undo_of_several_actions_gives_each_restored_line_back_to_its_author(desk):
    author = desk.append("cart.py", MEAN)
    first = desk.edit({"notes": "Round at the end\n"})
    desk.edit({"cart.py": CART})

    desk.undo(UndoRequest(since=first))
    desk.commit()

    assert desk.blame() == {author: ["cart.py:12-15"]}


def test_an_undo_is_not_the_author_of_what_it_restores(desk):
    author = desk.append("cart.py", MEAN)
    wrecker = desk.edit({"cart.py": CART.replace('    name = item["name"]\n', "")})
    desk.commit()
    later = desk.replace("cart.py", "def total", "import math\n\n\ndef total")
    undo = desk.undo(wrecker)
    desk.commit()

    expected = {later: ["cart.py:1"], None: ["cart.py:11"], author: ["cart.py:15-18"]}
    assert desk.blame() == expected
    desk.undo(desk.undo(undo))
    desk.git("commit", "-qa", "--amend", "--no-edit")
    assert desk.blame() == expected


@pytest.mark.parametrize("stasher", ["person", "agent"])
def test_a_stash_and_a_pull_leave_the_credit_where_it_was(desk, stasher):
    upstream = desk.elsewhere({"cart.py": "import math\n\n\n" + CART}, at="main")
    author = desk.append("cart.py", MEAN)
    for command in ("stash -q", f"pull -q --ff-only {upstream} main", "stash pop -q"):
        if stasher == "agent":
            desk.shell(f"git {command}")
        else:
            desk.git(*command.split())
            desk.by_hand()
    desk.commit()

    assert desk.blame("HEAD~2..HEAD") == {author: ["cart.py:15-18"], None: ["cart.py:1"]}


@pytest.mark.parametrize(
    "journey",
    [
        "git stash -q && git stash pop -q && git commit -qam Work",
        "git commit -qam Work && git rebase -q upstream",
        "git commit -qam Work && git switch -q upstream && git cherry-pick main",
    ],
)
def test_a_formatter_and_then_git_leave_each_line_with_its_writer(desk, journey):
    desk.git("checkout", "-qb", "upstream")
    desk.by_hand({"cart.py": "import math\n\n\n" + CART})
    desk.commit()
    desk.git("checkout", "-q", "main")
    first = desk.append(
        "cart.py", "\n\nSIZES = dict(small_parcel='S', large_parcel='L', wooden_crate='XL')\n"
    )
    desk.append("cart.py", "ZONES = [\n    'home',\n    'abroad'\n]\n")
    last = desk.replace("cart.py", "'abroad'", "'europe', 'overseas'")
    desk.shell(f"{sys.executable} -m ruff format -q --no-cache --line-length 50 cart.py")
    for command in journey.split(" && "):
        desk.shell(command)

    lines = (desk.top / "cart.py").read_text().splitlines()

    def writer(text):
        (number,) = (n for n, line in enumerate(lines, start=1) if line.strip() == text)
        return next(iter(desk.blame(line=f"cart.py:{number}")))

    assert [writer(text) for text in ("SIZES = dict(", 'large_parcel="L",', ")")] == [first] * 3
    assert writer('ZONES = ["home", "europe", "overseas"]') == last


def test_moving_reindenting_and_renaming_leave_the_credit_with_the_author(desk):
    author = desk.append("cart.py", MEAN)
    desk.edit({"cart.py": CART, "stats.py": MEAN.lstrip()})
    formatter = desk.edit({"stats.py": MEAN.lstrip().replace("    ", "\t").replace(" / ", "/")})
    desk.commit()
    assert desk.blame() == {author: ["stats.py:1", "stats.py:2-4"]}
    store = desk.runtime.state.source.store
    assert desk.answer()["actions"][0]["lines"][1]["moved_by"] == [f"{store}:{formatter}"]

    desk.shell("mv stats.py averages.py")
    total, label = CART.split("\n\n\n")
    desk.edit({"cart.py": f"{label}\n\n{total}\n"})
    desk.git("reset", "-q", "--soft", "HEAD~")
    desk.commit()

    answer = desk.blame()
    assert (set(answer), answer[author]) == ({author, None}, ["averages.py:1-4"])


def test_a_space_inside_quotes_is_a_change(desk):
    desk.append("cart.py", 'GREETING = "Hello there"\n')
    second = desk.replace("cart.py", "Hello there", "Hello  there")
    desk.commit()

    assert desk.blame() == {second: ["cart.py:10"]}


def test_a_change_outside_any_action_is_named_external_even_if_seen_after_its_commit(desk):
    desk.replace("cart.py", *DISCOUNT)
    write(desk.root, {"cart.py": CART + MEAN})
    desk.commit()
    desk.by_hand()

    (action,) = desk.answer()["actions"]
    assert (action["id"], action["tool"], action["external"]) == ("a2", "external", True)


def test_overlapping_actions_are_both_named_as_ambiguous(desk):
    actions = desk.runtime.actions
    begun = [desk.run(actions.begin(desk.session, Call(tool="Bash"))).id for _ in range(2)]
    write(desk.root, {"cart.py": CART + MEAN})
    for each in begun:
        desk.run(actions.end(each, Outcome()))
    desk.commit()

    one, other = desk.answer()["actions"]
    assert one["lines"][0]["ambiguous_with"] == [other["global_id"]]
    assert other["lines"][0]["ambiguous_with"] == [one["global_id"]]


def test_only_the_same_repository_matches_by_whichever_address(make_desk):
    ours, other = make_desk(), make_desk(origin="https://git.example.invalid/shop/fork.git")
    runner = make_desk(origin="git@git.example.invalid:Shop/shop")
    author = runner.append("cart.py", MEAN)
    other.append("cart.py", MEAN)
    clone = ours.elsewhere({"cart.py": CART + MEAN})
    with closing((fleet := open_fleet(None)).driver):
        other.send(fleet)
        answer = ours.answer(clone=clone, logs=EditLogs(fleet=fleet))
        assert by_action(answer) == {None: ["cart.py:12-15"]}
        assert "recorded in https://git.example.invalid/shop/fork.git" in answer["notes"][0]

        store = runner.send(fleet)
        (action,) = ours.answer(clone=clone, logs=EditLogs(fleet=fleet))["actions"]
        assert action["global_id"] == f"{store}:{author}"


@pytest.mark.parametrize(
    "address",
    ["ssh://git@host.test:2222/a/b.git", "https://me:pw@HOST.test/a/b/", "git@host.test:a/b.git"],
)
def test_a_repository_has_one_name(address):
    assert repository_name(address) == "host.test/a/b"


@pytest.mark.parametrize(
    "name", ["café menu.py", "--output=x", 'a"b\\c\n\t.py', ":(glob)*", os.fsdecode(b"\xff.py")]
)
def test_odd_names_a_bom_and_autocrlf_read_like_clean_files(make_desk, name):
    desk = make_desk(nested=True)
    desk.git("config", "core.autocrlf", "true")
    desk.git("config", "blame.ignoreRevsFile", "missing")
    author = desk.edit({name: ("\ufeff" + MEAN.lstrip()).replace("\n", "\r\n")})
    desk.commit()
    assert desk.blame() == {author: [f"project/{name}:1-4"]}

    (desk.root / name).rename(desk.root / "plain.py")
    desk.commit()

    assert desk.blame(line="project/plain.py:3") == {author: ["project/plain.py:3"]}
    assert desk.blame() == {}


def test_a_merge_stands_for_what_it_brought_and_a_range_counts_that_once(desk):
    desk.git("checkout", "-qb", "feature")
    author = desk.append("cart.py", MEAN)
    desk.commit()
    desk.git("checkout", "-q", "main")
    other = desk.edit({"tax.py": "RATE = 20\n"})
    desk.commit()
    desk.git("merge", "-q", "--no-ff", "feature", "-m", "Merge")

    assert desk.blame() == {author: ["cart.py:12-15"]}
    both = {author: ["cart.py:12-15"], other: ["tax.py:1"]}
    assert desk.blame("HEAD~2..HEAD") == desk.blame("HEAD", "^HEAD~2") == both
    assert desk.blame("feature", "main~") == both
    assert desk.blame("HEAD~2") == {None: ["cart.py:1-9"]}
    assert desk.blame("HEAD~1..HEAD", line="tax.py:1") == {None: ["tax.py:1"]}


def test_a_shallow_clone_answers_and_says_what_it_lacks(desk, tmp_path):
    author = desk.append("cart.py", MEAN)
    desk.edit({"logo.png": b"\0\1"})
    desk.commit()
    git(tmp_path, "clone", "-q", "--depth=1", desk.top.as_uri(), "shallow")

    answer = desk.answer(clone=tmp_path / "shallow")

    assert by_action(answer) == {author: ["cart.py:12-15"], None: ["cart.py:1-9"]}
    assert "git fetch --unshallow" in answer["notes"][0]
    assert answer["notes"][1].endswith("logo.png.")


def test_a_revision_is_never_an_option_and_bad_paths_or_lines_are_explained(desk, tmp_path):
    repository = Revisions.around(desk.top)
    for revision in (f"--output={tmp_path}/written", "-h", "", "a\0b", "HEAD\n--all"):
        with pytest.raises(KnockonError, match="is not a revision"):
            repository.commits([revision])
    for revision in ("nowhere", "HEAD..--all"):
        with pytest.raises(KnockonError, match="Git does not know"):
            repository.commits([revision])
    for revision in ("HEAD..HEAD", "HEAD:cart.py"):
        with pytest.raises(KnockonError, match="There is no commit in"):
            repository.commits([revision])
    with pytest.raises(KnockonError, match=r"has no file \.\./x"):
        desk.blame(line="../x:1")
    with pytest.raises(KnockonError, match=r"has no line 10 at .*: its lines are 1 to 9"):
        desk.blame(line="cart.py:10")
    assert desk.answer(line="cart.py:5")["notes"][0].startswith("That line is blank")


def test_the_log_has_no_hash_of_a_secret_or_of_a_generated_file(desk):
    secrets = ['TOKEN = "ghp_' + "a1B2" * 9 + '"', "connect('hunter2-hunter2')", "MIIEvQIBADANBg"]
    key = f"-----BEGIN PRIVATE KEY-----\n{secrets[2]}\n-----END PRIVATE KEY-----\n"
    desk.edit({".env": "DB_PASSWORD=hunter2-hunter2\n", ".gitignore": "*.log\n", "id_rsa": "k\n"})
    desk.edit(
        {"uv.lock": "a\n", "run.log": "b\n", "api.go": "// Code generated by x. DO NOT EDIT.\n"}
    )
    author = desk.append("cart.py", f"{secrets[0]}\n{secrets[1]}\n{key}")
    neighbour = desk.replace("cart.py", "connect(", "import os\nconnect(")
    desk.git("commit", "-qam", "Keys")

    events = noted(desk)

    assert {file.path for e in events for file in e.data.files} == {".gitignore", "cart.py"}
    logged = b"".join(to_json(plain_event(event)) for event in events).decode()
    assert line_hash(b"import os") in logged
    assert not [each for each in secrets if line_hash(each.encode()) in logged]
    assert desk.blame() == {author: ["cart.py:10", "cart.py:12-15"], neighbour: ["cart.py:11"]}


def test_recording_hashes_nothing_and_a_later_start_catches_up_once(desk):
    author = desk.append("cart.py", MEAN)
    desk.commit()
    desk.wait()
    assert desk.runtime.state.catalog.count("authorship") == 0

    desk.restart()
    assert desk.blame() == {author: ["cart.py:12-15"]}
    desk.restart()
    assert len(noted(desk)) == 1


def test_a_huge_edit_makes_small_events_and_lost_content_makes_none(desk):
    files = {f"many/m{n}.py": "".join(f"V{n}_{i} = {i}\n" for i in range(100)) for n in range(120)}
    author = desk.edit(files | {"huge.py": "".join(f"x{i} = 1\n" for i in range(20_000))})
    desk.edit({"lost.py": "GONE = True\n"})
    blob = desk.runtime.recorder.tracker.tree["lost.py"].blob
    (stored,) = (desk.runtime.state.folder / "blobs").rglob(f"*{blob[-20:]}*")
    stored.unlink()
    desk.commit()
    (desk.root / "lost.py").unlink()  # Otherwise it would be saved again from there.

    answer = desk.blame()

    assert (len(answer[author]), answer[None]) == (120, ["huge.py:1-20000", "lost.py:1"])
    assert max(len(to_json(plain_event(event))) for event in noted(desk)) < 32_000


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_are_credited_to_their_writers_and_a_strangers_lines_to_nobody(
    make_desk, seed
):
    chance, names = random.Random(seed), iter(range(10**6))

    def block(writer):
        name = next(names)
        body = [
            f"    if limit_{name} is None:",
            "        return None",
            f"    return charge({name})",
        ]
        return [(line, writer) for line in (f"def step_{name}(order):", *body)]

    def text(blocks):
        return "\n\n".join("".join(f"{line}\n" for line, _ in each) for each in blocks)

    blocks = [block(None) for _ in range(6)]
    desk = make_desk({"steps.py": text(blocks)})
    for number in range(1, 26):
        writer, at = f"a{number}", chance.randrange(len(blocks))
        match chance.choice(["add", "add", "change", "move", "drop"]):
            case "change":
                blocks[at][3] = (f"    return refund({next(names)})", writer)
            case "move":
                blocks.insert(chance.randrange(len(blocks)), blocks.pop(at))
            case "drop" if len(blocks) > 3:
                del blocks[at]
            case _:
                blocks.insert(at, block(writer))
        assert desk.edit({"steps.py": text(blocks)}) == writer
    for _ in range(3):
        blocks.insert(chance.randrange(len(blocks)), block(None))

    clone = desk.elsewhere({"steps.py": None})
    write(clone, {"steps.py": text(blocks)})
    commit(clone)

    answer = desk.answer(clone=clone)

    truth = {6 * b + i + 1: w for b, each in enumerate(blocks) for i, (_, w) in enumerate(each)}
    said = {
        line: action["id"]
        for action in answer["actions"]
        for each in action["lines"]
        for line in range(each["first"], each["last"] + 1)
        if line in truth
    }
    assert said == {line: writer for line, writer in truth.items() if writer}
