"""Spots the obvious in a script that is given inline: a call with a literal path or command."""

import re
from itertools import islice

from knockon.gate.effects import Effects
from knockon.gate.programs.services import destructive_method, judge_sql
from knockon.gate.self_protection import ANSWER, OFF, OPERATOR_ROUTE
from knockon.shell.model import DOWNLOADED, SOME, UNKNOWN
from knockon.shell.options import read_options

RUN_DOWNLOAD = "run downloaded code that nobody has read"
_MAX_CODE_CHARS = 200_000
_MAX_CALLS = 50
_STRING = r"""(?:'[^'\n]{0,500}+'|"[^"\n]{0,500}+")"""
_PATH = (
    r"(?:(?:os\.path\.expanduser|(?:pathlib\.)?Path|str)\(\s*|glob\s*+\(?)?"
    rf"(?P<path>r?{_STRING}|(?:pathlib\.)?Path\.home\(\)|os\.homedir\(\)"
    r"|[a-zA-Z_]\w{0,40}(?=\s*[,)]))"
)
_TEXT = re.compile(
    rf'"""(?:[^"]++|"(?!""))*+"""|\'\'\'(?:[^\']++|\'(?!\'\'))*+\'\'\'|{_STRING}|#.*'
)
_DELETES = re.compile(
    r"\b(?:rmtree|os\.(?:remove|unlink)|(?:rm|rmdir|unlink)Sync|fs\.(?:promises\.)?rm|rm_rf?"
    rf"|remove_tree|File\.delete|unlink(?= ?\(?['\"]| glob))\s*+\(?\s*+"
    rf"(?P<joined>(?:os\.)?path\.join\()?{_PATH}(?P<more>\)?\s*[+/])?"
)
_UNLINKS = re.compile(rf"\bPath\(\s*(?P<path>{_STRING})\)(?:\.expanduser\(\))?\.unlink\(")
_WRITES = re.compile(
    rf"\b(?:open|writeFileSync|Path)\(\s*{_PATH}\)?"
    r"(?:\s*,\s*['\"]w|(?:\.expanduser\(\))?\.write_(?:text|bytes)\()"
)
_RUNS = re.compile(
    r"\b(?:system|popen|execSync|subprocess\.\w+)\s*\(\s*"
    rf"(?P<command>{_STRING}|\[(?:\s*+{_STRING}\s*+,?){{1,40}}\s*\])"
)
_EXECUTES = re.compile(rf"\.(?:execute|executescript|query)\(\s*(?:text\()?(?P<sql>{_STRING})")
_FETCHED = re.compile(r"\b(?:exec|eval)\(.{0,80}?\b(?:urlopen|requests\.get|httpx\.get|fetch)\(")
_PS_FETCHES = re.compile(r"(?i)\b(irm|iwr|Invoke-(RestMethod|WebRequest)|DownloadString)\b")
_PS_RUNS = re.compile(r"(?i)\b(iex|Invoke-Expression)\b")
_PS_DELETES = re.compile(rf"(?i)\bRemove-Item(?: ++-\w++)*+ ++({_STRING}|[\w~/.*-]++)")
_SIGNS = (
    *("rmtree", "remove", "unlink", "Sync", "fs.", "rm_r", "delete", "open", "write_", "system"),
    *("subprocess", "exec", "eval", "query", "drop", "flush", "destroy", "kill", "sock", "/v1/"),
)


def interpreter(effects: Effects, daemon_pid: int) -> None:
    call = effects.call
    inline = "-c" if call.program == "python" else "-e -E --eval -p -r -c -Command"
    if call.program in ("perl", "ruby"):
        inline = "-e -E"
    # The suffix in `-i.bak` is not a run of options.
    words = [re.sub(r"^(-[a-z0-9]*i)[.~].*", r"\1", word) for word in call.argv[1:]]
    options = read_options(words, f"{inline} -W -X -I -M", stop=True)
    if call.program in ("perl", "ruby") and options.has("-i"):
        for path in options.operands:
            effects.touch(path, "edit")
    if options.has(inline):
        code = "\n".join(options.values(inline))
    elif options.operands[:1] in ([], ["-"]):
        code = call.stdin
    elif call.program == "deno" and any("://" in word for word in options.operands):
        code = DOWNLOADED
    elif {"shell", "runner"} & set(options.operands[:2]):
        code = f"{options.operands[-1]}\n{call.stdin}"
    else:
        code = call.code
    if call.program == "pwsh":
        _powershell(effects, f"{' '.join(call.argv[1:])}\n{code}"[:_MAX_CODE_CHARS])
    if code.lstrip().startswith(DOWNLOADED) or DOWNLOADED in options.operand(0):
        effects.ask(RUN_DOWNLOAD)
    inspect(effects, code, daemon_pid)


def _powershell(effects: Effects, code: str) -> None:
    if _PS_FETCHES.search(code) and _PS_RUNS.search(code):
        effects.ask(RUN_DOWNLOAD)
    effects.runs(f"rm -r {path}" for path in _PS_DELETES.findall(code)[:_MAX_CALLS])


def inspect(effects: Effects, code: str, daemon_pid: int) -> None:
    code = code[:_MAX_CODE_CHARS]
    if not any(sign in code for sign in _SIGNS):
        return
    bare = _TEXT.sub(lambda found: " " * len(found[0]), code)

    def calls(pattern: re.Pattern[str]) -> list[re.Match[str]]:
        outside_text = (found for found in pattern.finditer(code) if bare[found.start()] != " ")
        return list(islice(outside_text, _MAX_CALLS))

    home = effects.call.env.get("HOME", UNKNOWN)
    for found in (*calls(_DELETES), *calls(_UNLINKS)):
        path = _path(found["path"], code, home)
        more = f"/{SOME}" if path and any(map(found.groupdict().get, ("joined", "more"))) else ""
        effects.touch(path + more, "delete", recursive=True)
    for found in calls(_WRITES):
        effects.touch(_path(found["path"], code, home), "overwrite")
    if calls(_FETCHED):
        effects.ask(RUN_DOWNLOAD)
    if not re.search("sqlite|duckdb", code):
        judge_sql(effects, *(found["sql"][1:-1] for found in calls(_EXECUTES)))
        if method := destructive_method(bare):
            effects.ask(f"destroy data in a database ({method})")
    operator = "operator.sock" in code or OPERATOR_ROUTE.search(code)
    if operator and re.search(r"\b(connect|post|request|Client|HTTPTransport)\(", bare):
        effects.deny(f"use the operator's access to Knockon, and could {ANSWER}")
    if daemon_pid and re.search(rf"\bkill(pg)?\(\s*{daemon_pid}\b", bare):
        effects.deny(OFF)
    for found in calls(_RUNS):
        text = found["command"]
        effects.runs([" ".join(re.findall(_STRING, text)) if text[0] == "[" else text[1:-1]])


def _path(expression: str, code: str, home: str) -> str:
    """Empty unless it is a literal, or a name that is only ever given one."""
    if expression.endswith("()"):
        return home
    if expression[-1] not in "'\"":
        values = re.findall(rf"\b{expression} ?= ?([^;\n]*)", code)
        found = re.fullmatch(rf"{_PATH}\)?\s*", values[0]) if len(values) == 1 else None
        return _path(found["path"], "", home) if found else ""
    text = expression.removeprefix("r")[1:-1]
    return home + text[1:] if text == "~" or text.startswith("~/") else text
