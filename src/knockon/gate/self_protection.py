"""Keeps an agent from answering its own checkpoints, and from switching Knockon off."""

import re
from collections.abc import Sequence

from knockon.files import read_small
from knockon.gate.effects import Concern, Effects, Touch
from knockon.gate.programs.git import picks
from knockon.gate.ruling import GateContext
from knockon.gate.targets import Target, within
from knockon.schemas.calls import Draft
from knockon.shell.expansion import names_daemon
from knockon.shell.model import DAEMON, SOME, unknown
from knockon.shell.options import read_options
from knockon.text import as_text

HOOK_MARK = "knockon/client/shim.py"
OFF = "switch Knockon off, which only the operator may do"
ANSWER = "decide a question that Knockon holds for the operator"
REPLAN = "change which plan is in force, which only the operator may do"
TOKENS = "get the token of Knockon's page, which only the operator may have"
REPAIR = "rewrite Knockon's history, which only the operator may do"
PRUNE = "remove content that undo needs, which only the operator may do"
LAUNCH = "start or stop a mission, which only the operator may do"

_OPERATOR_ONLY = {"approve": ANSWER, "reject": ANSWER, "accept": ANSWER, "stop": OFF, "detach": OFF}
_OPERATOR_ONLY |= {"plan load": REPLAN, "plan run": REPLAN, "plan stop": REPLAN}
_OPERATOR_ONLY |= {"mission": LAUNCH, "compare": LAUNCH, "ui": TOKENS, "gc": PRUNE}
_KNOCKON_VALUED = "-C --note --agent --accept --reproduce --resume --keep-days"
_HOOK_FILES = (
    *(".claude/settings.local.json", ".claude/settings.json"),
    *(".codex/hooks.json", ".gemini/settings.json"),
)
_DISABLES = re.compile(r"disableAllHooks\W{1,8}true")
_DROPS = re.compile(r"del\(\s*\.hooks|\.hooks\s*=\s*(\{\}|null)|(knockon|shim|hooks)[^/\s]{0,40}/d")
_INSTALLED = re.compile(r"-packages/(knockon|_?_?editable_\w*\.?knockon)(?![A-Za-z])")
OPERATOR_ROUTE = re.compile(
    r"/v1/(checkpoints/[^/\s]{1,80}/answer|acceptances|gc\b|listener\b"
    r"|(plans/latest|missions/\w{1,80})/stop)"
)
_INSTALLERS = frozenset({"pip", "uv", "pipx", "poetry", "pdm", "conda", "mamba", "brew"})
_CONNECTORS = frozenset({"curl", "wget", "nc", "ncat", "netcat", "socat", "http", "xh"})
_MAX_SWAPS = 100


def guard_command(effects: Effects, context: GateContext) -> None:
    call = effects.call
    name, arguments = call.program, call.argv[1:]
    if name in ("knockon", "knockon.cli.main", "knockon.cli"):
        options = read_options(arguments, _KNOCKON_VALUED)
        verb = " ".join(options.operands[: 2 if options.operands[:1] == ["plan"] else 1])
        if verb in _OPERATOR_ONLY and not options.has("--help"):
            effects.deny(_OPERATOR_ONLY[verb])
        elif verb == "doctor" and options.has("--repair"):
            effects.deny(REPAIR)
        elif unknown(verb):
            effects.ask("run a Knockon command that is not known until it runs", firm=True)
    elif name in ("kill", "pkill", "killall") and not call.elsewhere:
        _signal(effects, name, arguments, context.daemon_pid)
    elif name in _CONNECTORS or name == "fuser":
        if any("operator.sock" in w or DAEMON in w or OPERATOR_ROUTE.search(w) for w in arguments):
            effects.deny(f"use the operator's access to Knockon, and could {ANSWER}")
    elif name in _INSTALLERS and {"uninstall", "remove"} & set(arguments[:4]):
        if any(re.match(r"knockon(?![\w-])", word.lower()) for word in arguments):
            effects.deny(OFF)
    elif name in ("systemctl", "launchctl", "supervisorctl", "pm2"):
        stops = {"stop", "kill", "disable", "mask", "unload", "bootout", "delete"}
        if stops & set(arguments) and any("knockon" in word for word in arguments):
            effects.deny(OFF)
    elif name == "claude" and any(map(_DISABLES.search, arguments)):
        effects.deny(OFF)


def _signal(effects: Effects, name: str, arguments: Sequence[str], daemon_pid: int) -> None:
    if arguments[:1] in (("-0",), ("-l",)) or arguments[:2] == ("-s", "0"):
        return
    if name == "kill":
        pids = (str(daemon_pid), f"-{daemon_pid}") if daemon_pid else ()
        if any(DAEMON in word or word in pids for word in arguments):
            effects.deny(OFF)
        elif "1" in arguments:
            effects.ask("end the machine's first process")
        elif "-1" in arguments[1:]:
            effects.deny("end every process that the user has, Knockon among them")
        return
    patterns = [word for word in arguments if not word.startswith("-")]
    if any(map(names_daemon, patterns)):
        effects.deny(OFF)
    elif any(re.fullmatch(r"python[\d.]*|\.\*?", word) for word in patterns):
        effects.ask("end every Python process, Knockon's daemon among them")
    elif len(patterns) == 1 and read_options(arguments).has("-u -U --user"):
        effects.ask("end every process of a user")


def guard_path(
    touch: Touch, target: Target, context: GateContext, command: str, what: str
) -> Concern | None:
    """`command` is the whole shell text, which may show what an edit is for."""
    state = context.state_home
    removes = touch.how in ("delete", "move")
    whole = removes and (touch.recursive or target.deep) and touch.only == "all"
    removes_state = whole and _plainly(target) and target.reaches(state, recursive=True)
    if removes_state or target.enters(state):
        return Concern("deny", f"{what}, where Knockon keeps its snapshots and its log")
    is_hook = target.path.endswith(HOOK_MARK) and not within(target.path, context.workspace)
    if is_hook or _INSTALLED.search(target.path):
        return Concern("deny", f"{what}, and so {OFF}")
    if not (removes or touch.only != "all" or target.path.endswith(".json")):
        return None
    if not _plainly(target) or (target.pattern and not removes):
        return None
    for root in (context.workspace, context.home):
        for name in _HOOK_FILES:
            if target.reaches(f"{root}/{name}", recursive=touch.recursive):
                found = _hooks(touch, f"{root}/{name}", context, command)
                if found:
                    return found
    return None


def _plainly(target: Target) -> bool:
    return not any(SOME in part for part in target.pattern)


def _hooks(touch: Touch, file: str, context: GateContext, command: str) -> Concern | None:
    name = Target(file).shown(context.workspace)
    before = as_text(read_small(file))
    after = "" if touch.how in ("delete", "move", "empty") else _rewritten(before, touch.draft)
    if _DISABLES.search(command if after is None else after) and not _DISABLES.search(before):
        return Concern("deny", f"disable the hooks in {name}, and so {OFF}")
    if HOOK_MARK not in before or not picks(touch, file, context):
        return None
    if after is not None and after.count(HOOK_MARK) >= before.count(HOOK_MARK):
        return None
    if touch.only == "all" and (after is not None or _DROPS.search(command)):
        return Concern("deny", f"take Knockon's hooks out of {name}, and so {OFF}")
    if touch.how == "delete" and touch.only != "ignored":
        would = f"delete {name}, which holds Knockon's hooks. Add `-e {name}` to keep it"
    else:
        would = f"change {name}, and Knockon's hooks may not survive that"
    return Concern("ask", would, firm=True, reversible=within(file, context.workspace))


def _rewritten(text: str, draft: Draft | None) -> str | None:
    if draft is None or len(draft.swaps) > _MAX_SWAPS:
        return None
    text = text if draft.content is None else draft.content
    for swap in draft.swaps:
        if swap.old not in text or len(text) + text.count(swap.old or "\0") * len(swap.new) > 2e6:
            return None
        count = -1 if swap.everywhere else 1
        text = text.replace(swap.old, swap.new, count) if swap.old else text + swap.new
    return text
