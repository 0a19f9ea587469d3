"""A tiny project, and a plain command that plays an agent in its missions from a script."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.disk import on_disk
from tests.support.projects import until

TASK = "Take 10 off the total of an order of 100 or more"
ACCEPT = "python -c 'from shop.cart import total; assert total([100]) == 90'"
DISCOUNT = "sed -i 's/return sum(prices)$/return sum(prices) - 10 * (sum(prices) >= 100)/' "
DISCOUNT += "shop/cart.py"
WRONG = "sed -i 's/return sum(prices)$/return sum(prices) - 10 * (sum(prices) > 100)/' shop/cart.py"
AGENT = """sh -c 'prompt=$(cat); eval "$AGENT_SCRIPT"'"""
STEP = {
    "id": "discount",
    "intent": "Take the discount off in total()",
    "touches": ["shop/cart.py"],
    "symbols": ["shop/cart.py::total"],
}


def saying(text):
    return f"printf '%s\\n' {shlex.quote(text)}"


def research(*, callers=True, question=""):
    called = "`receipt` in shop/receipt.py:5 calls it, and tests/test_receipt.py:4 tests that."
    return saying(
        "## Current behaviour\n\n"
        f"`total` in shop/cart.py:1 adds up the prices. {called if callers else ''}\n\n"
        "## Constraints\n\nPrices are whole numbers.\n\n"
        "## Risks\n\nSmall orders could change by mistake.\n\n"
        "## Requirements that the request left out\n\nAn empty order still costs nothing.\n\n"
        f"## Questions\n\n{f'- {question}' if question else 'None.'}"
    )


def planning(*steps, **contract):
    plan = {"goal": "Discount large orders", "scope": ["shop/**"], "acceptance": [ACCEPT]}
    text = json.dumps(plan | contract | {"steps": steps or [STEP]}, indent=1)
    return saying(f"This is the plan.\n\n```json\n{text}\n```")


def when(cue, then, otherwise):
    """An agent is a fresh process each time, so only its prompt can tell it to act differently."""
    return f'case "$prompt" in *{shlex.quote(cue)}*) {then} ;; *) {otherwise} ;; esac'


def meeting(mine, other):
    """Shell text that makes one file and waits for another. It fails if that never comes."""
    mine, other = shlex.quote(str(mine)), shlex.quote(str(other))
    return (
        f"echo >> {mine}; for i in $(seq 1200); do test -e {other} && break; sleep 0.1; done; "
        f"test -e {other} || exit 9"
    )


def scripted(**stages):
    """The environment in which `AGENT` does well, but for the stages given as shell text."""
    usual = {"understand": research(), "plan": planning(), "execute": f"{DISCOUNT}; echo Done."}
    cases = "".join(f"{stage}) {text}\n;;\n" for stage, text in (usual | stages).items())
    return os.environ | {"AGENT_SCRIPT": f'case "$KNOCKON_STAGE" in\n{cases}esac'}


def profile(name="scripted", **fields):
    """TOML. Its `writable` folders are how a test and a confined agent signal each other."""
    values = {"name": name, "command": AGENT, **fields}
    lines = (f"{key} = {json.dumps(value, default=str)}\n" for key, value in values.items())
    return "[[missions.agents]]\n" + "".join(lines)


def run_mission(project, *flags, code=0, task=TASK, **stages):
    """The view of a mission by the configured profiles, with no review."""
    arguments = ("mission", task, "--yes", *flags)
    return project.json(*arguments, env=scripted(**stages), code=code)


@contextlib.contextmanager
def running(project, *arguments, env, stdin=subprocess.DEVNULL):
    argv = [sys.executable, "-P", "-m", "knockon", "mission", *arguments]
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=project.root, env=env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def at_rest(project, missions, turns=0):
    def is_resting():
        mission = missions.find("m1")
        return mission.state != "running" and len(mission.turns) >= turns

    project.run(missions.changed.until(is_resting, 180))
    assert is_resting()
    return missions.find("m1")


def everything(project):
    return on_disk(project.root, leave_out=())


def stages(mission):
    return [turn["stage"] for turn in mission["turns"] if turn["agent"]]


def failed(mission):
    return {check["name"] for check in mission["failures"]}


def document(mission, kind):
    (file,) = (each["file"] for each in mission["documents"] if each["kind"] == kind)
    return Path(file)


def prompts(mission, stage):
    return [
        file.read_text() for file in sorted(Path(mission["folder"]).glob(f"{stage}-*.prompt.md"))
    ]


def leftovers():
    """The sandboxes and processes of this test. A borrowed daemon gets a moment to exit."""
    ours = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("HOME") == os.environ["HOME"] and process.pid != os.getpid():
                ours.append(process)
    with contextlib.suppress(AssertionError):
        until(lambda: not any(map(_command, ours)), 20)
    sandboxes = Path(os.environ["KNOCKON_HOME"]).glob("*/mirrors/sandbox*")
    return [*sandboxes, *filter(None, map(_command, ours))]


def _command(process):
    """Empty once it has ended."""
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []
