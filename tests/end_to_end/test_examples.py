"""The programs under examples/ run as their docstrings say."""

import os
import subprocess
import sys
from pathlib import Path

from tests.end_to_end.agents import require

EXAMPLE = Path(__file__).parents[2] / "examples/langgraph_agent.py"
LANGGRAPH = Path(__file__).parents[2] / ".cache/clients/langgraph"

# What `--model` loads, in place of the `langchain` package and a provider.
CHAT_MODELS = """
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_openai_tool


class Model(GenericFakeChatModel):
    def bind_tools(self, tools):
        for tool in map(convert_to_openai_tool, tools):
            print(tool["function"]["name"], *tool["function"]["parameters"]["properties"])
        return self


def call(name, **arguments):
    return AIMessage("", tool_calls=[{"id": name, "name": name, "args": arguments}])


def init_chat_model(name):
    write = call("write_file", path="shop/cart.py", content="def total(:")
    return Model(messages=iter([write, call("undo", action="a1"), AIMessage("Gave up.")]))
"""


def run_example(*arguments, **env):
    require(LANGGRAPH.exists(), "LangGraph is not installed; `make clients` installs it")
    env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(LANGGRAPH), env.get("PYTHONPATH"))))
    untraced = {k: v for k, v in os.environ.items() if not k.startswith(("LANGSMITH", "LANGCHAIN"))}
    argv = [sys.executable, EXAMPLE, *arguments]
    return subprocess.run(argv, env=untraced | env, capture_output=True, text=True, timeout=180)


def test_the_scripted_langgraph_agent_hears_of_a_denial_and_of_what_it_broke(
    make_project, tmp_path
):
    (scratch := tmp_path / "tmp").mkdir()

    done = run_example(TMPDIR=str(scratch))

    assert done.returncode == 0, done.stderr
    _, denied, broke, mended, last = done.stdout.split("[ai] ")
    assert denied.startswith("write_file prices.csv\n")
    assert "Prices belong to the sales team." in denied
    assert "Wrote" not in denied
    assert broke.startswith("write_file cart.py\n[tool] Wrote cart.py.\n\nKnockon: ")
    assert mended == "write_file receipt.py\n[tool] Wrote receipt.py.\n"
    assert last == "Done. I left prices.csv as it was.\n"
    assert list(scratch.iterdir()) == []


def test_the_langgraph_agent_takes_the_users_model_and_folder(make_project, tmp_path):
    project = make_project(only=["syntax"], config="wait_s = 20\n")
    before = (project.root / "shop/cart.py").read_text()
    (tmp_path / "site/langchain").mkdir(parents=True)
    (tmp_path / "site/langchain/__init__.py").touch()
    (tmp_path / "site/langchain/chat_models.py").write_text(CHAT_MODELS)

    done = run_example(
        "--model", "some:model", "--folder", project.root, PYTHONPATH=str(tmp_path / "site")
    )

    assert done.returncode == 0, done.stderr
    assert "write_file path content\n" in done.stdout
    assert "[syntax] shop/cart.py:1" in done.stdout
    assert [action["tool"] for action in project.log()] == ["write_file", "undo"]
    assert (project.root / "shop/cart.py").read_text() == before
