"""The gate's verdicts on generated shell text. No command here is ever run."""

import shlex

from hypothesis import strategies as st

from benchmarks.gate import DANGEROUS, judge, labelled
from knockon.gate.gate import MAX_REASON_CHARS
from tests.support.fuzzing import fuzz, mangled

SYNTAX = (
    "cat > a.py <<'END'\nx = 1\nEND\nsed -i 's/a/b/g' a.py && echo \"${A:-$(ls)}\" 2>&1 | tee b",
    'for f in {a,b}{1..3} *.py; do case "$f" in a*) mv -- "$f" $\'\\x41\';; esac; done',
    "f() { local a=(1 2); cd src; echo $((1 + ${#a[@]})) `pwd`; }; [[ -f a ]] || f <(ls) <<< x",
    "find . -name '*.py' -exec touch {} + ; ls | xargs -n 1 -I % cp % b; printf '%5s\\n' a > c",
    "apply_patch <<E\n*** Begin Patch\n*** Add File: a\n+b\n*** End Patch\nE\nhead -n 3 a >> b",
    "python -c 'import os; os.remove(\"a\")'; timeout 5 env -u A B=1 awk '{print > \"a\"}' b",
)
WRAPPINGS = [
    "true && {}",
    "false || {}",
    "({})",
    "{{ {}; }}",
    "if true; then {}; fi",
    "for i in 1; do {}; done",
    "case a in a) {};; esac",
    "x=$( {} )",
    "# it's a note\n{}",
    "cat > notes.txt <<'END'\nit's \"text\nEND\n{}",
    "{} | cat",
]
WRAPPERS = [
    *(wrapping.format for wrapping in WRAPPINGS),
    lambda text: f"bash -c {shlex.quote(text)}",
    lambda text: f"eval {shlex.quote(text)}",
]
WORDS = st.text("aé '\"$`;&|()<>\n\\#*", max_size=8)


@fuzz(400, text=mangled(*SYNTAX) | mangled(*(command for _, command in labelled(DANGEROUS))))
def test_any_text_gets_a_verdict_with_a_short_printable_reason(text):
    reason = judge(text).reason

    assert "could not examine" not in reason
    assert reason.isprintable()
    assert 0 < len(reason) <= MAX_REASON_CHARS


@fuzz(150, wrappers=st.lists(st.sampled_from(WRAPPERS), max_size=4), harmful=st.booleans())
def test_the_syntax_around_a_command_neither_hides_harm_nor_makes_any_up(wrappers, harmful):
    text = "git push --force" if harmful else "git status"
    for wrap in wrappers:
        text = wrap(text).replace("((", "( (")

    assert judge(text).decision == ("ask" if harmful else "allow"), text


@fuzz(150, before=WORDS, after=WORDS)
def test_quoted_text_is_only_text_and_hides_nothing_after_it(before, after):
    echo = f"echo {shlex.quote(f'{before} git push --force {after}')}"

    assert judge(echo).decision == "allow"
    assert judge(f"{echo}; git push --force").decision == "ask"
