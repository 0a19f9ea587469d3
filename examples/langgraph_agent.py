"""A LangGraph agent whose tool calls Knockon records, checks and can refuse.

    pip install langgraph
    python examples/langgraph_agent.py          # a scripted model, on a throwaway sample

    pip install langchain langchain-PROVIDER    # and set the provider's API key
    python examples/langgraph_agent.py --model PROVIDER:MODEL --folder DIR "Your task"

Knockon comes in at three places: `knockon.connect`, `@sidecar.tool`, and `tell_the_model`.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import knockon

SAMPLE = {
    "knockon.toml": """\
wait_s = 20

[observers]
only = ["syntax", "imports"]

[[gate.rules]]
path = "prices.csv"
decision = "deny"
reason = "Prices belong to the sales team."
""",
    "prices.csv": "item,total\ntea,3\n",
    "cart.py": "def total(prices):\n    return sum(prices)\n",
    "receipt.py": "from cart import total\n\nprint(total([1, 2]))\n",
}
SAMPLE_TASK = "Rename total to subtotal."


def make_tools(sidecar):
    """The gate reads the names `write_file`, `path` and `content`, and so foresees a write."""

    def list_files(folder: str = ".") -> str:
        """List a folder of the project."""
        return "\n".join(sorted(os.listdir(inside(folder))))

    def read_file(path: str) -> str:
        """Read a file of the project."""
        return inside(path).read_text()

    @sidecar.tool
    def write_file(path: str, content: str) -> str:
        """Create or replace a file of the project."""
        inside(path).parent.mkdir(parents=True, exist_ok=True)
        inside(path).write_text(content)
        return f"Wrote {path}."

    def undo(action: str) -> str:
        """Take back one action that Knockon has named, such as a3, and keep all later work."""
        argv = [sys.executable, "-P", "-m", "knockon", "undo", "--", action]
        done = subprocess.run(argv, capture_output=True, text=True, check=False)
        return done.stdout + done.stderr

    return [list_files, read_file, write_file, undo]


def inside(path: str) -> Path:
    place = Path(path).resolve()
    if not place.is_relative_to(Path.cwd()):
        raise PermissionError(f"{path} is outside the project.")
    return place


def build_agent(model, sidecar):
    tools = make_tools(sidecar)
    model = model.bind_tools(tools)

    def tell_the_model(request, execute):
        """A denial takes the place of a tool's result, and feedback follows it."""
        try:
            message = execute(request)
        except (knockon.Denied, OSError, UnicodeError) as error:
            message = ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")
        if feedback := sidecar.feedback():
            message.content = f"{message.content}\n\n{feedback}"
        return message

    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools, wrap_tool_call=tell_the_model))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile()


class ScriptedModel:
    """Stands in for a chat model. It renames carelessly, and mends only what it is told of."""

    def bind_tools(self, tools):
        return self

    def invoke(self, messages):
        last = messages[-1]
        if isinstance(last, HumanMessage):
            return self.rename_in("prices.csv")
        if last.status == "error":
            return self.rename_in("cart.py")
        if "Knockon" in last.content and "receipt.py" in last.content:
            return self.rename_in("receipt.py")
        return AIMessage("Done. I left prices.csv as it was.")

    def rename_in(self, path):
        arguments = {"path": path, "content": SAMPLE[path].replace("total", "subtotal")}
        return AIMessage("", tool_calls=[{"id": path, "name": "write_file", "args": arguments}])


def choose_model(name):
    if name is None:
        return ScriptedModel()
    try:
        from langchain.chat_models import init_chat_model

        return init_chat_model(name)
    except (ImportError, ValueError) as error:
        sys.exit(f"Cannot load {name}: {error}. Install langchain and the provider's package.")


@contextlib.contextmanager
def project(folder):
    """Work in `folder`, or in a throwaway one. An empty folder gets the sample."""
    with tempfile.TemporaryDirectory(prefix="knockon-example-") as scratch:
        if folder is None:
            os.environ["KNOCKON_HOME"] = f"{scratch}/state"
        root = folder or Path(scratch, "shop")
        root.mkdir(parents=True, exist_ok=True)
        if not any(root.iterdir()):
            for name, text in SAMPLE.items():
                (root / name).write_text(text)
        with contextlib.chdir(root):
            try:
                yield
            finally:
                if folder is None:
                    stop = [sys.executable, "-P", "-m", "knockon", "stop"]
                    subprocess.run(stop, capture_output=True, check=False)


def show(message):
    if message.text:
        print(f"[{message.type}] {message.text}")
    for call in getattr(message, "tool_calls", ()):
        print(f"[ai] {call['name']} {next(iter(call['args'].values()), '')}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("task", nargs="?", default=SAMPLE_TASK)
    parser.add_argument("--model", metavar="PROVIDER:MODEL", help="default: a scripted one")
    parser.add_argument("--folder", type=Path, help="default: a throwaway sample project")
    options = parser.parse_args()
    if not options.model and options.folder and any(options.folder.glob("*")):
        parser.error("the scripted model knows only the sample. Give --model, or an empty folder.")
    model = choose_model(options.model)

    with project(options.folder), knockon.connect(".") as sidecar:
        agent = build_agent(model, sidecar)
        task = {"messages": [HumanMessage(options.task)]}
        for update in agent.stream(task, {"recursion_limit": 100}):
            for step in update.values():
                for message in step["messages"]:
                    show(message)
    if options.folder:
        print(f"\nSee `knockon -C {options.folder} report`; `stop` ends its daemon.")


if __name__ == "__main__":
    main()
