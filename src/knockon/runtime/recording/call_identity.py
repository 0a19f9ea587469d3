"""What makes two calls, or two results, the same, and which calls only wait. Pure."""

import json
import re
from collections.abc import Mapping

from knockon.schemas.observations import fingerprint
from knockon.schemas.records import Action
from knockon.text import one_line

COMMENTARY = frozenset({"description", "instruction", "justification", "timeout"})
"""A model words these anew each time that it repeats an edit. To another tool they may matter."""

_COMMAND_CHARS = 4000
_TAIL_CHARS = 4000
_VOLATILE = re.compile(
    r"\d(?:\d{0,20}+(?:\.\d++)? ?(?:ms|s|secs?|seconds?)\b|\d?:\d\d:\d\d(?:[.,]\d+)?|x[0-9a-f]{6,})"
    r"|PGID: \d+|pytest-\d+"
)
# After a single `|`, `tail` and `grep` only trim what another command prints.
_START = r"""(?:^|[;&(\n!'"`]|\|\||\b(?:if|do|then|sudo|timeout \S+)\s)[^\S\n]*+(?:[\w./-]*/)?"""
_ASKS = re.compile(
    r"\bsleep\b|" + _START + r"(?:"
    r"wait|while|until|watch|jobs|ps|pgrep|pidof|kill -(?:s )?0|lsof|fuser|ss|netstat|nc|ping|dig"
    r"|nslookup|curl|wget|ssh|tail|test -\w|test !|\[\[? [-!]\w?|gh|glab|kubectl|helm|docker|podman"
    r"|docker-compose|systemctl|journalctl|aws|gcloud|az|squeue|sacct|qstat|nvidia-smi|tmux|screen"
    r"|pg_isready|redis-cli|mysqladmin|git (?:fetch|ls-remote)|knockon (?:wait|status|checkpoints)"
    r")(?![\w.=-])"
)
_LOOKS = re.compile(_START + r"(?:cat|head|ls|stat|grep|wc)\s")
_POLL_TOOL = re.compile(
    r"poll|wait|sleep|status|monitor|output|background|write_stdin|task(?:get|list)", re.IGNORECASE
)


def identify(tool: str, arguments: Mapping[str, object], text: str, *context: object) -> str:
    """The same for a call that is made again. Empty where nothing is known of its input."""
    if text in ("", "{}") and not arguments:
        return ""
    return fingerprint(json.dumps([tool, arguments, text, context], sort_keys=True))


def answer_in(output: str) -> str:
    """The same for outputs that differ only in the times and addresses near their end."""
    if not output:
        return ""
    return fingerprint(output[:-_TAIL_CHARS] + _VOLATILE.sub("#", output[-_TAIL_CHARS:]))


def is_polling(tool: str, command: str) -> bool:
    """Whether it waits, or asks after something that may change without the agent."""
    text = command[:_COMMAND_CHARS]
    only_looks = _LOOKS.search(text) and not re.search(r"(?<![\d&])>|<<|\bsed\b", text)
    return bool(_POLL_TOOL.search(tool) or only_looks or _ASKS.search(text))


def is_idle(action: Action) -> bool:
    """Whether it ran to an end, and the workspace is as it was before."""
    return action.result not in ("running", "denied") and action.before == action.after


def is_futile(action: Action) -> bool:
    """Whether an idle call failed or was meant to write, and was not waiting for news."""
    expected = action.prediction
    is_edit = action.paths or (expected and expected.exact and expected.files)
    return not action.polls and bool(is_edit or action.result == "failed")


def is_own_write(action: Action) -> bool:
    """Whether it changed files, beyond doubt, and not by undoing or fetching anything."""
    foreign = action.undoes or action.arrival or action.ambiguous_with or action.tool == "external"
    return bool(action.changed) and action.result != "running" and not foreign


def brief(action: Action) -> str:
    return one_line(f"{action.tool}: {action.input}", 100).removesuffix(":")
