"""Settings, manifests, dotenv files, MCP's lines and agents' documents, damaged."""

import json
import tomllib

import pytest
from hypothesis import strategies as st

from knockon.codemap.codemap import CodeMap
from knockon.hosts.install import jsonc
from knockon.mcp import transport
from knockon.missions.agents.launch import AgentReply
from knockon.missions.documents import markdown, research
from knockon.observers import syntax
from knockon.project.manifests import read_manifest
from knockon.schemas.settings.loading import load_config
from knockon.store.redact import MARK, Redactor
from knockon.workspace.secret_contents import dotenv_variables, without_value
from tests.support.fuzzing import (
    ODD,
    VALUES,
    as_on_windows,
    attempt,
    fuzz,
    is_plain,
    mangled,
    reshaped,
    saved,
)

JSONC = '// note\n{ "a": "x//y\\"", /* b\n */ "hooks": [1, {"c": "/*"}] }\n'
CONFIG = """mode = "advise"
snapshots = { max_file_mb = 8, exclude = ["data/"] }
http.address = "127.0.0.1:0"
[observers]
skip = ["mypy"]
[[gate.rules]]
command = "dropdb test_*"
decision = "allow"
[[observers.command]]
name = "lint"
run = "make lint"
format = "lines"
"""
MANIFESTS = {
    "requirements.txt": "-r b.txt\nrich[a]>=1 ; os_name=='nt' \\\n --hash=x # c\n-e ./a#egg=b\n",
    "pyproject.toml": '[project]\nname = "a"\ndependencies = ["rich>=1"]\n'
    '[tool.poetry.dependencies]\nb = "^1.2"\nc = { version = "~2.0 || 3.*", extras = ["d"] }\n',
    "Pipfile": '[packages]\nrich = "*"\nb = { version = ">=1" }\n',
    "setup.cfg": "[metadata]\nname = a\n[options]\ninstall_requires =\n  rich>=1\n",
    "setup.py": "from setuptools import setup\nR = ['rich']\nsetup(name='a', install_requires=R)\n",
}
DOCUMENT = """# Findings
`src/a.py:2` is it.
```toml
# no heading
```
Open questions
---
1. Keep the old name?
   It has callers.
- None.
**Risks:**
Question: which one?
"""
_USAGE = {"input_tokens": 5, "output_tokens": 1}
_READ = {"type": "tool_use", "name": "Bash", "input": {"command": "sh -c 'cat a.py' | head"}}
EVENTS = {
    "claude": [
        {"type": "assistant", "message": {"content": [_READ]}},
        {"type": "result", "result": "Done", "modelUsage": {"m": {"inputTokens": 5}}},
    ],
    "codex": [
        {"type": "item.completed", "item": {"type": "agent_message", "text": "Done"}},
        {"type": "turn.completed", "usage": _USAGE},
    ],
    "gemini": [
        {"type": "message", "role": "assistant", "content": "Done"},
        {"type": "result", "status": "success", "stats": _USAGE},
    ],
}


def as_toml(value):
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)} = {as_toml(each)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value or "")


def damaged_toml(text):
    def write(table):
        return "".join(f"{key} = {as_toml(value)}\n" for key, value in table.items())

    return mangled(text) | reshaped(tomllib.loads(text)).map(write)


@fuzz(100, text=mangled(JSONC), value=VALUES)
def test_dropping_comments_keeps_every_position_and_every_string(text, value):
    bare, plain = jsonc.without_comments(text), json.dumps([value, text])

    assert all(new in (old, " ") for old, new in zip(text, bare, strict=True))
    assert jsonc.without_comments(plain) == plain


@pytest.mark.parametrize("language", ["jsonc", "toml", "yaml"])
@fuzz(50, text=mangled(JSONC, CONFIG, "a:\n  - &b {c: 1}\n  - *b\nd: '{{ e }}'\n"))
def test_a_data_files_fault_is_on_one_of_its_lines_however_it_was_saved(language, text):
    fault = syntax.check(saved(text), language)

    assert fault is None or 1 <= (fault.line or 1) <= text.count("\n") + 1
    if is_plain(text) and "\0" not in text[:4]:  # There, it is the sign of UTF-16.
        assert (syntax.check(saved(as_on_windows(text)), language) is None) == (fault is None)


@fuzz(120, text=damaged_toml(CONFIG))
def test_a_configuration_is_refused_by_name_or_reads_alike_with_a_bom_and_crlf(tmp_path, text):
    def load(content):
        (tmp_path / "knockon.toml").write_bytes(saved(content))
        return load_config(tmp_path, {}, {})

    config, refusal = attempt(lambda: load(text))

    if refusal is not None:
        assert "knockon.toml" in refusal
    else:
        assert not is_plain(text) or load(as_on_windows(text)) == config


@pytest.mark.parametrize("name", MANIFESTS)
@fuzz(50, data=st.data())
def test_a_manifest_is_read_or_called_broken_alike_with_a_bom_and_crlf(name, data):
    is_toml = name in ("pyproject.toml", "Pipfile")
    text = data.draw((damaged_toml if is_toml else mangled)(MANIFESTS[name]))

    manifest = read_manifest(CodeMap(saved), name, text)

    assert not (manifest.broken and manifest.declared)
    if is_plain(text):
        assert read_manifest(CodeMap(saved), name, as_on_windows(text)) == manifest


@fuzz(100, line=mangled('{"jsonrpc":"2.0","id":1,"method":"ping"}'), value=VALUES)
def test_an_mcp_message_is_one_line_that_reads_back_the_same(line, value):
    for message in (value, transport.decode(saved(line))):
        encoded = transport.encode(message)

        assert encoded.splitlines(keepends=True) == [encoded]
        assert transport.encode(transport.decode(encoded)) == encoded
        assert transport.encode(transport.decode(saved(as_on_windows(encoded.decode())))) == encoded


@fuzz(
    100,
    secret=st.text("abcXYZ019é+/=-", min_size=8).map("Zq{}".format),
    form=st.sampled_from(["A_TOKEN={}", "export A_TOKEN='{}'", 'A_TOKEN = "{}" # note']),
    others=mangled("B=1\n# note\nC='x y'\n"),
)
def test_a_secret_in_a_dotenv_file_is_learnt_whatever_else_the_file_holds(secret, form, others):
    line, redactor = form.format(secret), Redactor()

    redactor.learn(dotenv_variables(saved(as_on_windows(f"{others}\n{line}\n"))))

    assert secret not in redactor.text(f"{others}{secret}{others}")
    assert without_value(".env", line) == f"A_TOKEN={MARK}"


@fuzz(100, around=st.lists(ODD, max_size=4), tokens=st.integers(1, 300), limit=st.integers(1, 500))
def test_a_summary_is_within_its_limit_and_holds_no_part_of_a_token(around, tokens, limit):
    text = "".join(around) + f" ghp_{'Zq' * 100} " * tokens

    summary = Redactor().summary(text, limit)

    assert len(summary) <= limit
    assert "Zq" not in summary


@fuzz(120, text=mangled(DOCUMENT))
def test_a_missions_document_loses_no_line_and_reads_alike_with_a_bom_and_crlf(text):
    def read(document):
        return markdown.sections(document), markdown.fenced(document), research.questions(document)

    sections, _, questions = read(text)

    kept = {line for section in sections for line in (section.heading, *section.lines)}
    assert all(line in kept for line in markdown.lines_of(text) if line.strip().strip("-="))
    assert all(question and question.isprintable() for question in questions)
    assert not is_plain(text) or read(as_on_windows(text)) == read(text)


@pytest.mark.parametrize("host", EVENTS)
@fuzz(50, data=st.data())
def test_damaged_events_from_an_agent_do_not_cost_its_final_answer(host, data):
    whole = "\n".join(map(json.dumps, EVENTS[host]))
    events = reshaped(*EVENTS[host]).map(json.dumps)
    noise = data.draw(events | mangled(whole) | ODD)

    answer = AgentReply(host, f"{noise}\n{whole}\n")

    assert answer.text.endswith("Done")
    assert answer.tokens in (5, 6)
