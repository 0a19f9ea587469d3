"""What the text of a plan's command shows, without running it."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from tree_sitter import Node

from knockon.gate.ruling import GateContext
from knockon.shell.git_commands import GLOBAL_OPTIONS
from knockon.shell.limits import TooMuch, WorkLimit
from knockon.shell.model import Argv, Scope, ShellCall
from knockon.shell.options import read_options
from knockon.shell.parsing import HEREDOC, HERESTRING, STRING, Script, parse
from knockon.shell.reader import ShellReader
from knockon.shell.wrappers import unwrap

_VARYING = re.compile(f"[$`*?~{{{HEREDOC}{HERESTRING}{STRING}]")
_PLAIN_WRAPPERS = frozenset({"env", "timeout", "nice", "nohup", "time", "exec", "command"})
_BRANCHES = frozenset({"||", "if_statement", "case_statement"})
_TESTS = frozenset({"test_command", "negated_command", "((", "expansion"})
_NEW_PATH = re.compile(r"\bPATH=|(^|[\s;&(])(source|\.) +\S*(activate|env|\.sh)\b")
_NEVER_FAILS = re.compile(r"(\|\||;)\s*(true|:|exit 0)\s*;?\s*\Z")
_TAKE_WORDS = frozenset({"grep", "egrep", "fgrep", "rg", "echo", "printf", "git", "[", "for", "!"})
_ENGLISH = re.compile(
    r"sure|that|the|should|must|is|are|still|passes|pass|works|succeeds|looks|exits|returns|"
    r"reports|shows|has|have|without"
)
_VALUED = re.compile(r"-(?![qvx]+$)")
_GIT_READS = re.compile(
    r"(status|diff|log|show|blame|grep|ls-files|ls-tree|ls-remote|rev-parse|rev-list|describe"
    r"|shortlog|cat-file|merge-base|name-rev|show-ref|for-each-ref|check-ignore|diff-tree"
    r"|diff-index|diff-files|help|version|stash (list|show)|worktree list|config (--get\S*|-l)"
    r"|(branch|tag) (--list|-l|--show-current)|apply (--check|--stat))( .*)?|branch|tag|remote|",
    re.DOTALL,
)
_NODE = "install i ci add remove rm uninstall update up upgrade link unlink prune dedupe rebuild"
_PYTHON = "install uninstall add remove sync update lock build venv"
_INSTALLS = {
    **dict.fromkeys(("npm", "yarn", "pnpm", "bun"), _NODE),
    **dict.fromkeys(("pip", "pipx", "uv", "poetry", "pdm", "pipenv", "rye"), _PYTHON),
    **dict.fromkeys(("conda", "mamba", "micromamba", "pixi", "hatch", "flit"), _PYTHON),
    **dict.fromkeys(("bundle", "composer"), "install add require remove update"),
    "pre-commit": "install uninstall",
}
_BUILDERS = frozenset({"build", "venv", "virtualenv", "ensurepip", "pyproject-build", "pip-sync"})


@dataclass(frozen=True, slots=True, kw_only=True)
class Shape:
    """What can be told of a command from its syntax."""

    flaw: str = ""
    """Why it cannot be read as shell text."""
    calls: tuple[Argv, ...] = ()
    """Its simple commands as they are typed, each as far as its words are fixed."""
    moves: bool = False
    """It changes folder."""
    doubtful: bool = False
    """It changes PATH or has branches, so a program that is missing may not matter."""
    cannot_fail: bool = False


def shape_of(text: str) -> Shape:
    try:
        script = parse(text, WorkLimit())
    except TooMuch as excess:
        return Shape(flaw=f"it has {excess}")
    if script.root.has_error:
        return Shape(flaw="look for an unclosed quote or bracket, or a stray operator")
    nodes = list(_nodes(script.root))
    kinds = {node.type for node in nodes}
    defined = {script.text(n.children[0]) for n in nodes if n.type == "function_definition"}
    defined |= {script.text(n.children[1]) for n in nodes if n.type == "function_definition"}
    typed = [_argv(script, node) for node in nodes if node.type == "command"]
    calls = tuple(argv for argv in typed if argv and argv[0] not in defined)
    return Shape(
        calls=calls,
        moves=any(argv[0] in ("cd", "pushd") for argv in calls),
        doubtful=bool(kinds & _BRANCHES or _NEW_PATH.search(text)),
        cannot_fail=_cannot_fail(text, typed, kinds),
    )


def is_prose(text: str) -> bool:
    """Whether it is a sentence, even one such as "make sure that it works"."""
    words = text.strip().rstrip(".!").split()
    has_syntax = re.search(r"""[|&;<>$="`\n#]|(^|\s)'""", text.strip())
    if not words or words[0] in _TAKE_WORDS or has_syntax:
        return False
    if words[0] == "test" and any(word.startswith("-") for word in words):
        return False
    pairs = pairwise(words)
    return any(_ENGLISH.fullmatch(word) and not _VALUED.match(before) for before, word in pairs)


def outlives_copy(text: str, context: GateContext) -> bool:
    """Whether it changes the repository, the environment or build output."""
    return any(installs(call) or _changes_repository(call) for call in calls_in(text, context))


def calls_in(text: str, context: GateContext) -> list[ShellCall]:
    reader = ShellReader(context.workspace, context.environ)
    reader.read(text, Scope(cwd=context.workspace, variables={"HOME": context.home}))
    return [call for call in reader.calls if not (call.redirect or call.elsewhere)]


def installs(call: ShellCall) -> bool:
    """Whether it installs, removes or builds packages."""
    options = read_options(call.argv[1:], "-C --directory --prefix --cwd --filter --project")
    if options.has("--help --version --dry-run"):
        return False
    if call.program in _BUILDERS or (call.program == "yarn" and not options.operands):
        return True
    verbs = [word for word in options.operands if word not in ("pip", "tool", "run")][:1]
    return any(verb in _INSTALLS.get(call.program, "").split() for verb in verbs)


def _changes_repository(call: ShellCall) -> bool:
    options = read_options(call.argv[1:], GLOBAL_OPTIONS, stop=True)
    return call.program == "git" and not _GIT_READS.fullmatch(" ".join(options.operands))


def _cannot_fail(text: str, calls: list[Argv], kinds: set[str]) -> bool:
    if _NEVER_FAILS.search(text[-40:]):
        return not re.search(r"\bexit [^0]|\bset -\w*e", text)
    idle = (("true",), (":",), ("echo",), ("printf",))
    return kinds.isdisjoint(_TESTS) and all(c[:1] in idle or c == ("exit", "0") for c in calls)


def _nodes(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.children)


def _argv(script: Script, command: Node) -> Argv:
    words: list[str] = []
    for child in command.named_children[:20]:
        if child.type == "variable_assignment" or child.type.endswith("_redirect"):
            continue
        text = script.between(child.start_byte, min(child.end_byte, child.start_byte + 2_000))
        try:
            (word,) = shlex.split(text)
        except ValueError:
            break
        if _VARYING.search(word):
            break
        words.append(word)
    argv = tuple(words)
    while argv and argv[0] in _PLAIN_WRAPPERS:
        inner = unwrap(argv)
        if not inner or inner.folder:
            break
        argv = inner.argv
    return argv
