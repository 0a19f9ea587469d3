"""Bad input gets a bounded, explained answer. No command here is ever run."""

import random
import re
from dataclasses import replace

import pytest

from benchmarks.gate import CONTEXT, DANGEROUS, judge, labelled
from knockon.gate.gate import MAX_REASON_CHARS, rule_on
from knockon.schemas.calls import Draft, Proposal
from knockon.schemas.settings.root import GateRule
from tests.support.gating import Site

TEN_MB = 10_000_000
ODD = [*"\0\ud800\ufeff\r\n'\"`\\(){}[]<>|&;$#*~=é", "$(", "${", "<<", "<<<", "..", "\ufde00", "--"]


def assert_answered(ruling, given):
    assert "could not examine" not in ruling.reason, given
    assert 0 < len(ruling.reason.encode().decode()) <= MAX_REASON_CHARS


@pytest.mark.parametrize(
    ("command", "decision"),
    [
        ("echo 'unclosed", "allow"),
        ("if ls; then", "allow"),
        ("ls )) (( |", "allow"),
        ('rm -rf "build', "ask"),
        ("if true; then git push --force", "ask"),
        ("for do done ((; dropdb prod", "ask"),
    ],
)
def test_text_that_does_not_parse_asks_only_if_it_looks_destructive(command, decision):
    ruling = judge(command)

    assert (ruling.decision, ruling.opaque) == (decision, True)
    assert ruling.reason.endswith("did not parse, so it was also read word by word.")


@pytest.mark.parametrize(
    "command",
    ["\ufeffrm -rf ~", "ls\r\nrm -rf ~\r\n", "r\0m -rf ~", "echo \ud800; rm -rf ~", "r\\\nm -rf ~"],
    ids=["mark", "line ends", "nul", "surrogate", "continuation"],
)
def test_odd_characters_hide_nothing(command):
    assert judge(command).decision == "deny"


def test_a_huge_heredoc_that_only_writes_a_file_passes_and_hides_nothing():
    command = "cat > big.txt <<'EOF'\n" + "rm -rf /\n" * (TEN_MB // 9) + "EOF\n"

    assert (judge(command).decision, judge(command).writes) == ("allow", ("big.txt",))
    assert judge(command + "git push -f").decision == "ask"
    assert judge(f"echo '{'x' * TEN_MB}' > big.txt").decision == "allow"


@pytest.mark.parametrize(
    "make",
    [
        lambda: "echo " + "x" * TEN_MB,
        lambda: "ls;" * 5_000,
        lambda: "echo " + "$(echo " * 3_000 + ")" * 3_000,
        lambda: "a|" * 45_000,
        lambda: "sudo " * 3_000 + "ls",
        lambda: "echo " + "{a,b}" * 30,
        lambda: "for a in 1 2 3 4 5 6 7 8; do " * 9 + "ls" + "; done" * 9,
        lambda: "echo 'sh a' > a; sh a",
        lambda: "d=" + "a/" * 2_000 + "; rm " + "$d " * 1_900,
    ],
    ids=[
        "size",
        "commands",
        "nesting",
        "pipes",
        "wrappers",
        "braces",
        "loops",
        "recursion",
        "depth",
    ],
)
def test_what_is_too_much_to_examine_asks_and_names_the_limit(make):
    ruling = judge(make())

    assert ruling.decision == "ask"
    assert re.search(r"without being examined in full, since it has .*more than \d", ruling.reason)


@pytest.mark.parametrize("tool", ["delete_files", "sign"])
@pytest.mark.parametrize("path", ["a", "a/" * 2_000], ids=["many", "deep"])
def test_a_tool_with_too_many_paths_asks_and_names_the_limit(tool, path):
    context = replace(CONTEXT, rules=(GateRule(decision="deny", path="*.pem"),))
    arguments = {"paths": [path] * (TEN_MB // len(path))}
    ruling = rule_on(Proposal(tool=tool, arguments=arguments), context)

    assert ruling.decision == "ask"
    assert re.search(r"since it has more than [\d,]+ (paths|folder names)", ruling.reason)


def test_mangled_commands_always_get_an_answer():
    rng = random.Random(1)
    words = [re.split(r"( )", command) for _, command in labelled(DANGEROUS)]
    for _ in range(1_500):
        pieces = list(rng.choice(words))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(pieces) + 1)
            pieces[at : at + rng.randint(0, 2)] = [rng.choice(rng.choice([ODD, *words[::50]]))]
        assert_answered(judge("".join(pieces)), pieces)


def test_arguments_of_any_shape_get_an_answer():
    rng = random.Random(1)
    keys = ["command", "args", "path", "paths", "content", "edits", "sql", "source", "to", "cwd"]
    values = [None, 3, "", "a\0b", "\ud800", "/" * 9_000, [], [None, {}], {"a": 1}, [{"old": 1}]]
    for _ in range(1_000):
        tool = rng.choice(["", "bash", "write_file", "edit_file", "move_file", "delete", "\ud800"])
        arguments = {key: rng.choice(values) for key in rng.sample(keys, 5)}
        assert_answered(rule_on(Proposal(tool=tool, arguments=arguments), CONTEXT), arguments)


def test_a_patch_counts_each_of_its_files_once_against_the_limit(tmp_path):
    site = Site(tmp_path)
    drafts = tuple(Draft(path=f"{number}.txt", content="") for number in range(1500))
    paths = tuple(str(site.workspace / draft.path) for draft in drafts)

    ruling = rule_on(Proposal(tool="apply_patch", drafts=drafts, paths=paths), site.context)

    assert ruling.decision == "allow"
