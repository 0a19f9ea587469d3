"""Works out where a call can write at most.

The rest of the gate looks for harm, and may overlook a harmless write. Here an oversight would pass
an agent's work off as a person's, so only the programs and forms that are listed are trusted.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from stat import S_ISREG

from knockon.files import status_of
from knockon.gate.effects import Effects
from knockon.gate.programs.git import settings_text
from knockon.gate.ruling import GateContext
from knockon.gate.targets import resolve, within
from knockon.schemas.bounds import Bounds, Elsewhere
from knockon.schemas.calls import Proposal
from knockon.shell.model import ShellCall, exact, unknown
from knockon.shell.options import read_options
from knockon.shell.reader import ShellReader
from knockon.workspace.git.repository import Repository

_NARROWEST_FIRST: tuple[Elsewhere, ...] = ("nothing", "unlikely", "output", "anything")
_MAX_PATHS = 50
_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin")
_PLAIN = frozenset(
    """: [ true false test echo printf pwd ls cat tac nl head tail wc grep egrep fgrep which type
    stat du df free uptime diff cmp comm cut paste join tr rev fold fmt column expand seq expr bc
    date sleep wait set shopt umask env printenv id whoami hostname uname nproc lsof ps pgrep
    basename dirname realpath readlink md5sum sha1sum sha256sum sha512sum shasum cksum od hexdump
    strings jq zcat zgrep ping dig ss netstat rm rmdir mkdir touch tee truncate
    chmod""".split()  # noqa: SIM905
)
_PLAIN_WITHOUT = {
    "find": re.compile(r"-f(print.*|ls)|-(exec|ok)dir"),
    "rg": re.compile(r"--pre(=.*)?"),
    "awk": re.compile(r"(?s)-[^Fv].*|.*([>|@]|system).*"),
    "sort": re.compile(r"--(co|o).*"),
    "tree": re.compile(r"-\w*o.*"),
    "uniq": re.compile(r"[^-].*"),
    "cp": re.compile(r"--(parents|link|symbolic-link)|-\w*[ls]\w*"),
    "mv": re.compile(r"--exchange"),
    "git": re.compile(
        r"-c|--(config-env|exec-path|git-dir|output|open-files.*|\w+-pack)(=.*)?|-O.*"
    ),
}
"""Programs that write only what the gate saw, unless they are given such an argument."""
_PLAIN_WRAPPERS = frozenset(
    "sh bash dash zsh timeout env nice command builtin exec stdbuf xargs find knockon".split()  # noqa: SIM905
)
_CHOOSES_PROGRAMS = re.compile(r"PATH|BASH_ENV|ENV|PAGER|EDITOR|(DY)?LD_\w+|GIT_(?!AUTHOR|COMM)\w+")
_UNREAD = re.compile(r"(\S\[|\bunset )[^\n\]]{0,200}(\$\(|`)")
"""A command in a subscript, or in what is unset, which the shell's reader passes over."""
_SED_SUBSTITUTION = re.compile(r"s([/|#,@:!~%])(?:(?:\\.|(?!\1).)*+\1){2}|/(?:\\.|[^/])*+/")
_SED_OPTIONS = ("-e", "-E", "-i", "-n", "-r", "-s", "-u", "-z", "--expression", "--in-place")
_SED_HARMLESS = re.compile(r"[\d\s,;$!{}+~=pdqgIinN]*")
_GIT_READS = frozenset(
    """status diff log show blame grep ls-files ls-tree rev-parse rev-list describe shortlog
    cat-file merge-base show-ref for-each-ref check-ignore diff-tree add rm mv""".split()  # noqa: SIM905
)
"""These run no hook, but for one that follows a change of the index."""
_GIT_WITH_HOOKS = frozenset({"commit", "push", "fetch", "branch", "tag", "remote", "restore"})
_GIT_RUNS_PROGRAMS = re.compile(
    r'(?im)^\s*(\[\s*(include|filter\s+"(?!lfs"))|(textconv|external|command)\s*='
    r"|fsmonitor\s*=\s*(?!true|false|\s))"
)
_GIT_MOVES_HOOKS = re.compile(r"(?im)^\s*(hookspath\s*=|\[\s*hook\b)")
_CHECKS = re.compile(
    r"pytest|py\.test|unittest|tox|nox|mypy|pyright|flake8|pylint|ruff check|jest|vitest|mocha|tsc"
    r"|eslint|rspec|phpunit|ctest|cmake|ninja|make|g?cc|g\+\+|clang(\+\+)?|javac|rustc"
    r"|(npm|pnpm|yarn|bun)( run)? (test|build|typecheck)(:\S+)?|make \S+"
    r"|(cargo|go|dotnet) (test|nextest|build|check|clippy|vet|bench)"
    r"|(mvn|gradlew?) (clean|test|check|build|compile|verify|package)"
)
_LEAVES_SOURCE = re.compile(
    r"(python[\d.]* -m )?(coverage run( -[-\w=.,/]+)* -m (pytest|unittest)"
    r"|coverage (report|html|xml)"
    r"|(uv )?pip[\d.]* (install|list|show|freeze|check)|(ruff format|black|isort)( \S+)* --check)"
    r"|(python[\d.]* )?(\S*/)?manage\.py (test|check)|uv sync|(poetry|pdm) install|npm ci"
    r"|gh (pr|run|issue) (view|list|checks|watch|status|diff)|docker (ps|logs|images|pull)"
    r"|git (stash (list|show)|worktree list)|knockon (check|wait|why|findings|status|log|show)"
)
"""How some other commands begin that an agent waits for, and that seldom write a source file."""
_BUILD_TARGET = re.compile(r"all|build|check|clean|tests?|\w+=.*|\d+")
_REWRITES = re.compile(r"-u|--(fix|write|update|bless|accept|(inline-)?snapshot|force-regen).*")


def of_call(
    proposal: Proposal,
    parts: Sequence[Effects],
    reader: ShellReader,
    writes: Sequence[str],
    context: GateContext,
) -> Bounds:
    """`parts` are the tool's own work, and then one for each of the reader's calls."""
    own, *commands = parts
    if proposal.paths is not None and not commands:
        return Bounds()  # It has declared them.
    unbounded = Bounds(commits=True, lingers=reader.lingers)
    is_read = reader.parsed and not reader.excess and not _UNREAD.search(proposal.command)
    if own.opaque or own.touches or not is_read:
        return unbounded
    kinds = [_elsewhere(*pair, context) for pair in zip(reader.calls, commands, strict=True)]
    # With no command, only the tool's name says that it reads.
    elsewhere: Elsewhere = max(kinds, key=_NARROWEST_FIRST.index) if kinds else "unlikely"
    paths = None if elsewhere == "anything" else _paths(commands, context)
    if paths is None or len(writes) > _MAX_PATHS:
        return unbounded
    return Bounds(
        paths=tuple(dict.fromkeys([*writes, *paths])),
        elsewhere=elsewhere,
        commits=any(command.program == "git commit" for command in commands),
        lingers=reader.lingers,
    )


def _paths(parts: Sequence[Effects], context: GateContext) -> list[str] | None:
    """`None` if they could be anywhere. A pattern stands for the folder that it lies in."""
    touches = [(part.call, touch) for part in parts for touch in part.touches]
    if len(touches) > _MAX_PATHS:
        return None
    paths = []
    for call, touch in touches:
        if not os.path.isdir(call.cwd):
            return None  # If `cd` fails, the command runs where the shell was.
        # One program writes through a link, and another replaces it.
        for follow in (True, False):
            target = resolve(call.cwd, touch.path, follow=follow)
            if target is None or target.vague or within(context.workspace, target.base):
                return None
            status = status_of(target.base)
            if status and S_ISREG(status.st_mode) and status.st_nlink > 1:
                return None
            if not target.base.startswith("/dev/"):
                paths.append(target.base.removeprefix(f"{context.workspace}/"))
    return paths


def _elsewhere(call: ShellCall, effects: Effects, context: GateContext) -> Elsewhere:
    """What one command writes apart from its `touches`."""
    name, arguments = call.program, call.argv[1:]
    if call.redirect and not call.elsewhere:
        return "nothing"
    if name in ("source", ".") and len(arguments) == 1 and arguments[0].endswith("bin/activate"):
        return "unlikely"
    if _is_check(call, effects.program) or _leaves_source(call):
        return "output"
    if effects.opaque or not _is_the_real_program(call, context):
        return "anything"
    if name in _PLAIN or (name == "sed" and _is_plain_sed(arguments)):
        return "nothing"
    writing = _PLAIN_WITHOUT.get(name)
    if writing is None or any(unknown(word[:1]) or writing.fullmatch(word) for word in arguments):
        return "anything"
    return _of_git(effects.call, context) if name == "git" else "nothing"


def _is_check(call: ShellCall, label: str) -> bool:
    """Whether it runs tests, a checker or a build, and is not told to rewrite anything."""
    arguments = call.argv[1:]
    if call.code or not _CHECKS.fullmatch(label) or any(map(_REWRITES.fullmatch, arguments)):
        return False
    targets = read_options(arguments, "-C -f").operands if call.program == "make" else []
    return all(map(_BUILD_TARGET.fullmatch, targets))


def _leaves_source(call: ShellCall) -> bool:
    arguments = call.argv[1:]
    text = " ".join([call.program, *arguments[:_MAX_PATHS]])
    begins = _LEAVES_SOURCE.match(text)
    is_whole_word = begins is not None and text[begins.end() :][:1] in ("", " ")
    return is_whole_word and not any(map(_REWRITES.fullmatch, arguments))


def _is_the_real_program(call: ShellCall, context: GateContext) -> bool:
    """False where the name may stand for a script of the project, or for a function."""
    folders = context.environ.get("PATH", "").split(":")
    in_project = (os.path.join(call.cwd, folder, call.program) for folder in folders)
    return not (
        call.elsewhere
        or os.path.dirname(call.typed) not in _SYSTEM_FOLDERS
        or any(wrapper[0] not in _PLAIN_WRAPPERS for wrapper in call.wrappers)
        or any(map(_CHOOSES_PROGRAMS.fullmatch, call.env))
        or f"BASH_FUNC_{call.program}%%" in context.environ
        or any(within(path, context.workspace) and os.path.isfile(path) for path in in_project)
    )


def _is_plain_sed(arguments: Sequence[str]) -> bool:
    """Whether its scripts only print, delete and substitute. Others can write and run things."""
    words = [re.sub(r"^(-[Enrsuz]*i)[.~]\w*$", r"\1", word) for word in arguments if word]
    options = read_options(words, "-e --expression")
    scripts = options.values("-e --expression") or options.operands[:1]
    is_known = all(name in _SED_OPTIONS for name, _ in options.given)
    return is_known and all(
        exact(script) and _SED_HARMLESS.fullmatch(_SED_SUBSTITUTION.sub("", script))
        for script in scripts
    )


def _of_git(call: ShellCall, context: GateContext) -> Elsewhere:
    """Git runs the repository's hooks, and the programs that its settings name."""
    verb = "".join(call.argv[1:2])
    runs_hooks = verb in _GIT_WITH_HOOKS
    if not (runs_hooks or verb in _GIT_READS) or not exact(call.cwd):
        return "anything"
    repository = Repository.around(Path(call.cwd))
    if repository is None:
        return "anything"
    settings = settings_text(context, str(repository.common))
    hooks = _hooks(repository)
    if "post-index-change" in hooks:
        return "anything"
    if runs_hooks and (hooks or _GIT_MOVES_HOOKS.search(settings)):
        return "anything"
    return "unlikely" if _GIT_RUNS_PROGRAMS.search(settings) else "nothing"


def _hooks(repository: Repository) -> list[str]:
    try:
        return [name for name in os.listdir(repository.common / "hooks") if "." not in name]
    except OSError:
        return []
