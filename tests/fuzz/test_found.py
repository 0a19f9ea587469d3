"""Inputs that fuzzing turned up."""

import pytest

from knockon.codemap.codemap import CodeMap
from knockon.errors import KnockonError
from knockon.gate.patches import read_patch
from knockon.missions.agents.launch import AgentReply
from knockon.observers import ruff
from knockon.observers.mypy import run
from knockon.project.tree_view import Sources
from knockon.schemas.calls import Draft, Swap
from tests.support.trees import Scene


@pytest.fixture
def sources(tmp_path):
    scene = Scene(tmp_path, {"a.py": ""})
    return Sources.of(scene.mirror, CodeMap(scene.blobs.get))


def test_a_diff_with_a_bom_keeps_its_first_file():
    patch = "\ufeff--- a/a.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n"

    assert read_patch(patch) == (Draft(path="a.py", delete=True),)


def test_an_indented_heading_is_context_in_an_update_and_a_heading_elsewhere():
    patch = "*** Begin Patch\n *** Update File: a.md\n@@\n *** Delete File: b\n+x\n*** End Patch\n"
    swap = Swap(old="*** Delete File: b\n", new="*** Delete File: b\nx\n")

    assert read_patch(patch) == (Draft(path="a.md", swaps=(swap,)),)


@pytest.mark.parametrize(
    "output",
    ["{}", '""', "[" * 50_000, '[{"code":1,"filename":"a.py","location":{"row":1},"message":""}]'],
    ids=["object", "text", "deep", "types"],
)
def test_json_of_another_shape_from_ruff_is_not_a_clean_result(sources, output):
    with pytest.raises(KnockonError, match="ruff's output could not be read"):
        ruff.parse_output(output, sources)


def test_an_error_from_mypy_keeps_its_file_and_code_with_a_bom_and_crlf(sources):
    errors = run.parse_errors("\ufeffa.py:1: error: No  [name-defined]\r\n", sources)

    assert errors == [run.Error(path="a.py", line=1, code="name-defined", message="No")]


@pytest.mark.parametrize(
    "noise",
    ["[" * 50_000, '{"type":"turn.completed","usage":{"input_tokens":1e999,"output_tokens":1}}'],
    ids=["deep", "infinite"],
)
def test_an_event_that_cannot_be_read_does_not_cost_an_agents_answer(noise):
    said = '{"type":"item.completed","item":{"type":"agent_message","text":"Done"}}'
    end = '{"type":"turn.completed","usage":{"input_tokens":2,"output_tokens":1}}'

    answer = AgentReply("codex", f"{noise}\n{said}\n{end}")

    assert (answer.text, answer.tokens) == ("Done", 3)
