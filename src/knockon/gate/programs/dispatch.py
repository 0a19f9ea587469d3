"""Works out the effects of one simple command."""

import os
import re

from knockon.gate.effects import Effects
from knockon.gate.programs.files import FILE_PROGRAMS, redirect
from knockon.gate.programs.git import git
from knockon.gate.programs.scripts import RUN_DOWNLOAD, inspect, interpreter
from knockon.gate.programs.services import CLIENTS, EMBEDDED, client, look_up, request
from knockon.gate.programs.unpushed import RefTracker
from knockon.gate.ruling import GateContext
from knockon.gate.self_protection import guard_command
from knockon.shell.model import DOWNLOADED, ENCODED, ShellCall, legible, unknown
from knockon.shell.options import read_options
from knockon.shell.reader import INTERPRETERS
from knockon.shell.wrappers import SHELLS

_MAX_FILE_NAME_CHARS = 255
_READERS = frozenset(
    """: [ true false test echo printf pwd ls dir tree cat tac nl head tail less more wc grep egrep
    fgrep rg ag ack find fd fdfind locate which whereis type command file stat du df free uptime
    diff diffstat cmp comm cut paste join tr uniq rev fold fmt column expand seq expr bc date cal
    sleep wait exit return break continue set shopt umask ulimit alias hash jobs env printenv id
    whoami groups hostname uname arch nproc lscpu lsblk lsof ps pgrep pidof top basename dirname
    realpath readlink md5sum sha1sum sha256sum sha512sum shasum cksum base64 od xxd hexdump strings
    jq zcat zgrep man help history tput clear mktemp nvidia-smi ss netstat dig ping nm ldd objdump
    readelf getconf yes""".split()  # noqa: SIM905
)
_WITH_VERBS = frozenset(
    """pip uv npm pnpm yarn bun cargo go make just docker kubectl helm terraform poetry pdm conda
    apt apt-get brew gh ruff knockon alembic dotnet mvn gradle gradlew rake rails bundle composer
    pre-commit hatch""".split()  # noqa: SIM905
)
_QUERIES = re.compile(
    r"pip (list|show|freeze|check)|npm (ls|list|view)|docker (ps|images|logs|inspect)"
    r"|kubectl (get|describe|logs)"
    r"|knockon (status|log|show|findings|why|predict|checkpoints|report|blame|wait|check|doctor)"
    r"|knockon plan (check|show|done|replay)"
)


def effects_of(call: ShellCall, context: GateContext, refs: RefTracker) -> Effects:
    effects = Effects(call, "" if call.redirect else _label(call))
    if call.redirect:
        redirect(effects, call.redirect)
        return effects
    name, arguments = call.program, call.argv[1:]
    if name in _READERS:
        return effects
    handler = FILE_PROGRAMS.get(name)
    if _only_explains(call):
        if not handler and name != "git" and len(arguments) > 1:
            effects.may_write_anywhere()
        return effects
    guard_command(effects, context)
    if name in ("curl", "wget", "http", "https", "xh"):
        request(effects)
    if handler:
        handler(effects, arguments)
    elif name == "git":
        git(effects, arguments, context, refs)
    elif name not in ("kill", "pkill", "killall") and not _QUERIES.fullmatch(effects.program):
        effects.may_write_anywhere()
        _other(effects, context)
    return effects


def _other(effects: Effects, context: GateContext) -> None:
    call = effects.call
    name, arguments = call.program, call.argv[1:]
    if name in INTERPRETERS or name in ("rails", "manage.py"):
        interpreter(effects, context.daemon_pid)
    elif DOWNLOADED in call.code or DOWNLOADED in name:
        effects.ask(RUN_DOWNLOAD)
    elif ENCODED in call.code:
        effects.ask("run encoded text, which cannot be examined")
    elif unknown(name) and {"-rf", "-fr"} & set(arguments):
        effects.ask("run a program that is not known until it runs, with the options of `rm`")
    elif name in CLIENTS or name in EMBEDDED:
        client(effects)
    elif call.code:
        inspect(effects, call.code, context.daemon_pid)
    elif name == "crontab" and "-" in arguments and not unknown(call.stdin):
        effects.ask("replace the user's scheduled jobs. To add one, start from `crontab -l`")
    script = _label(call, _MAX_FILE_NAME_CHARS).rpartition(" ")[2]
    look_up(effects, context.workspace, script)


def _only_explains(call: ShellCall) -> bool:
    arguments = call.argv[1:]
    # The guard reads our own options, and knows when `--help` is only the value of one.
    if call.program in SHELLS or call.code or call.program == "knockon":
        return False
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    return "--help" in own or arguments == ("--version",)


def _label(call: ShellCall, name_chars: int = 60) -> str:
    name, arguments = legible(call.program[:name_chars]), call.argv[1:]
    if name in INTERPRETERS or name in SHELLS:
        options = read_options(arguments, "-c -e -W -X", stop=True)
        script = "" if options.has("-c -e") else options.operand(0)
        return f"{name} {legible(os.path.basename(script)[:name_chars])}".removesuffix(" -").strip()
    if name in _WITH_VERBS:
        operands = read_options(arguments[:20], "-C -f -n -j", stop=True).operands
        if name == "knockon" and operands[:1] == ["plan"]:
            name, operands = "knockon plan", read_options(operands[1:], "-C").operands[:1]
        verbs = operands[: 2 if operands[:1] in (["run"], ["pip"], ["compose"]) else 1]
        return " ".join([name, *(v for v in verbs if re.fullmatch(r"[a-z][\w:-]{0,30}", v))])
    return name
