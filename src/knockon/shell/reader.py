"""Follows the structure of shell text: lists, pipes, branches, loops and redirects.

Follows one simple command into whatever it runs in turn.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from tree_sitter import Node

from knockon.shell.expansion import Expander, downloads, output_of
from knockon.shell.limits import MAX_DEPTH, MAX_SYNTAX_CHARS, Budget, TooMuch
from knockon.shell.model import (
    BREAK,
    DOWNLOADED,
    UNKNOWN,
    Argv,
    Call,
    Redirect,
    Scope,
    derived,
    locate,
    unknown,
)
from knockon.shell.options import read_options
from knockon.shell.parsing import (
    HEREDOC,
    HERESTRING,
    Command,
    Pipeline,
    Script,
    loose_commands,
    parse,
    pipelines,
    touching,
)
from knockon.shell.wrappers import SHELLS, Inner, plain_name, read_fd, read_find, read_xargs, unwrap

_LEAVES = frozenset({"comment", "word", "raw_string", "variable_name", "number", "regex"})
_MAX_TURNS = 50

REMOTE_HOME = "/home/~"
INTERPRETERS = frozenset({"python", "node", "ruby", "perl", "php", "deno", "bun", "pwsh", "lua"})


@dataclass(slots=True)
class Reading:
    calls: list[Call] = field(default_factory=list)
    parsed: bool = True
    excess: str = ""
    """Why the walk stopped early, if it did."""
    fork_bomb: bool = False


class ShellReader:
    """Serves one ruling. Each step of the walk returns what its commands print."""

    def __init__(self, workspace: str, environ: Mapping[str, str]) -> None:
        self.reading = Reading()
        self.budget = Budget()
        self._environ = environ
        self._dispatcher = Dispatcher(self, self.reading.calls, workspace)
        self._depth = 0

    def read(self, text: str, scope: Scope) -> None:
        """Add to `reading` every simple command that `text` may run, in order."""
        try:
            self.run_text(text, scope, "")
        except TooMuch as excess:
            self.reading.excess = str(excess)
        except RecursionError:
            self.reading.excess = "too many levels of nesting"

    def run_text(self, text: str, scope: Scope, stdin: str) -> str:
        script = parse(text, self.budget)
        start = scope.fork() if script.root.has_error else None
        self.reading.parsed &= start is None
        output = self.run_node(script, script.root, scope, stdin)
        if script.cut_short:
            raise TooMuch(f"more than {MAX_SYNTAX_CHARS:,} characters outside heredocs")
        if start is not None:
            for words in loose_commands(script):
                self._dispatcher.guess(words, start)
        return output

    def run_node(self, script: Script, node: Node, scope: Scope, stdin: str) -> str:
        kind = node.type
        if kind in _LEAVES:
            return ""
        if scope.others:
            return self._in_each_state(partial(self.run_node, script, node), scope, stdin)
        with self.deeper():
            if kind in ("command", "list", "pipeline", "redirected_statement", "negated_command"):
                return self._list(script, pipelines(node), scope, stdin)
            if kind == "variable_assignment":
                scope.variables.update([self._assignment(script, node, scope)])
            elif kind == "unset_command":
                for name in node.named_children:
                    scope.variables[script.text(name)] = UNKNOWN
            elif kind == "function_definition":
                self._define(script, node, scope)
            elif kind == "for_statement":
                return self._loop(script, node, scope, stdin)
            elif kind in ("if_statement", "case_statement"):
                return self._branches(script, node, scope, stdin)
            else:
                inner = scope.fork() if kind.endswith(("subshell", "_substitution")) else scope
                return self._each(script, node.named_children, inner, stdin)
        return ""

    @contextmanager
    def deeper(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise TooMuch(f"more than {MAX_DEPTH} levels of nesting")
        yield
        self._depth -= 1

    def _joined(self, outputs: list[str]) -> str:
        if len(outputs) > 1:
            self.budget.spend(text=sum(map(len, outputs)))
        return "".join(outputs)

    def _each(self, script: Script, nodes: Sequence[Node], scope: Scope, stdin: str) -> str:
        self.budget.spend(words=len(nodes))
        return self._joined([self.run_node(script, node, scope, stdin) for node in nodes])

    def _expander(self, script: Script, scope: Scope, stdin: str = "") -> Expander:
        def output_of(code: Node | str) -> str:
            if isinstance(code, str):
                return self.run_text(code, scope.fork(), stdin)
            return self.run_node(script, code, scope, stdin)

        return Expander(script, scope, self._environ, self.budget, output_of)

    def _in_each_state(self, run: Callable[[Scope, str], str], scope: Scope, stdin: str) -> str:
        calls, forks = self.reading.calls, scope.split()
        self.budget.spend(text=100 * len(scope.variables) * len(forks))
        start = len(calls)
        outputs = {run(forks[0], stdin)}
        first, differing = list(map(_gist, calls[start:])), False
        for fork in forks[1:]:
            at = len(calls)
            outputs.add(run(fork, stdin))
            if list(map(_gist, calls[at:])) == first:
                del calls[at:]
            else:
                differing = True
        if differing:
            calls[start:] = [replace(call, doubtful=True) for call in calls[start:]]
        scope.join(forks)
        scope.arguments = forks[0].arguments
        return outputs.pop() if len(outputs) == 1 else derived("".join(outputs))

    def _list(self, script: Script, chain: list[Pipeline], scope: Scope, stdin: str) -> str:
        """A command is taken to succeed, unless it is a test or `||` provides for its failure."""
        outputs, skipped = [], []
        before = scope
        for this, following in zip(chain, [*(each.after for each in chain[1:]), ""], strict=True):
            # What comes after `||` starts from where the command that failed did.
            inner = before.fork() if this.after == "||" else scope
            if following == "||" and this.after != "||":
                before = scope.fork()
            outputs.append(self._pipeline(script, this.stages, inner, stdin))
            if inner is not scope and inner.states != before.states:
                scope.join([scope, inner])
            if following == "&&" and _is_test(script, this):
                skipped.append(scope.fork())
        if skipped:
            scope.join([scope, *skipped])
        return self._joined(outputs)

    def _pipeline(self, script: Script, stages: list[Command], scope: Scope, text: str) -> str:
        if scope.others:
            return self._in_each_state(partial(self._pipeline, script, stages), scope, text)
        for stage in stages:
            text = self._stage(script, stage, scope.fork() if len(stages) > 1 else scope, text)
        return text

    def _stage(self, script: Script, stage: Command, scope: Scope, stdin: str) -> str:
        self.budget.spend(commands=1)
        node, redirects, cwd = stage.node, list(stage.redirects), scope.cwd
        expander = self._expander(script, scope, stdin)
        pieces: list[Node] = []
        env: dict[str, str] = {}
        for child in node.children if node and node.type == "command" else ():
            if child.type == "variable_assignment":
                env.update([self._assignment(script, child, scope)])
            elif child.type.endswith("_redirect"):
                redirects.append(child)
            elif child.type == "subshell":
                self.run_node(script, child, scope, stdin)
            else:
                pieces.append(child)
        argv = [word for group in touching(pieces) for word in expander.words(group)]
        targets: list[tuple[str, bool, bool]] = []
        for redirect in redirects:
            parts = redirect.children
            at = next((n for n, part in enumerate(parts) if not part.is_named), 0)
            operator, groups = parts[at].type if parts else "", touching(parts[at + 1 :])
            # The grammar takes the command's later arguments for part of the redirect.
            target, *later = [expander.words(group) for group in groups] or [[]]
            argv += (word for words in later for word in words)
            if operator == "<":
                stdin = self._input(" ".join(target), expander)
            elif ">" in operator and not (operator == ">&" and "".join(target).isdecimal()):
                is_stdout = at == 0 or script.text(parts[0]) == "1"
                targets += ((path, ">>" in operator, is_stdout) for path in target)
        source = script.excerpt(node or redirects[0])
        if node and node.type != "command":
            output = self.run_node(script, node, scope, stdin)
        else:
            output = self._dispatcher.run(tuple(argv), scope, stdin, source, env)
        for path, append, is_stdout in targets:
            written = Redirect(path, output if is_stdout else UNKNOWN, append)
            self._dispatcher.redirect(tuple(argv), written, cwd, scope, source)
        return "" if any(is_stdout for _, _, is_stdout in targets) else output

    def _input(self, word: str, expander: Expander) -> str:
        if word.startswith(HERESTRING):
            return word[1:] + "\n"
        if body := expander.script.restored(word, HEREDOC):
            return expander.text(body.text) if body.expands else body.text
        return self._dispatcher.content(locate(expander.scope.cwd, word))

    def _assignment(self, script: Script, node: Node, scope: Scope) -> tuple[str, str]:
        name = script.text(node.children[0])
        given = node.child_by_field_name("value")
        value = self._expander(script, scope).value(given) if given else ""
        if any(child.type == "+=" for child in node.children):
            between = BREAK if given and given.type == "array" else ""
            value = scope.variables.get(name, UNKNOWN) + between + value
        return name, value

    def _define(self, script: Script, node: Node, scope: Scope) -> None:
        name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
        if name and body:
            called = script.text(name)
            scope.functions[called] = (script, body)
            packed = "".join(script.excerpt(body).split())
            twice = (f"{called}|{called}&", f"{called}&{called}")
            self.reading.fork_bomb |= packed[1:].startswith(twice)

    def _loop(self, script: Script, node: Node, scope: Scope, stdin: str) -> str:
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if not (variable and body):
            return self._each(script, node.named_children, scope, stdin)
        expander = self._expander(script, scope)
        groups = touching(node.children_by_field_name("value"))
        values: Argv = tuple(word for group in groups for word in expander.words(group))
        if len(values) > _MAX_TURNS:
            values = (BREAK.join(values),)
        outputs = []
        for value in values or (UNKNOWN,):
            scope.assign(script.text(variable), value)
            outputs.append(self.run_node(script, body, scope, stdin))
        return self._joined(outputs)

    def _branches(self, script: Script, node: Node, scope: Scope, stdin: str) -> str:
        clauses = ("elif_clause", "else_clause", "case_item")
        first = [child for child in node.named_children if child.type not in clauses]
        ways = [first, *([child] for child in node.named_children if child.type in clauses)]
        if node.type == "if_statement" and ways[-1][0].type != "else_clause":
            ways.append([])
        scopes = [scope.fork() for _ in ways]
        outputs = {self._each(script, w, s, stdin) for w, s in zip(ways, scopes, strict=True)}
        scope.join(scopes)
        return outputs.pop() if len(outputs) == 1 else derived("".join(outputs))


def _is_test(script: Script, pipeline: Pipeline) -> bool:
    node = pipeline.stages[-1].node if pipeline.stages else None
    return node is not None and script.excerpt(node).startswith(("[", "test ", "grep "))


def _gist(call: Call) -> tuple[object, ...]:
    return call.argv, call.cwd, call.stdin, call.code, call.redirect, call.elsewhere


class Walker(Protocol):
    budget: Budget

    def run_text(self, text: str, scope: Scope, stdin: str) -> str: ...

    def run_node(self, script: Script, node: Node, scope: Scope, stdin: str) -> str: ...

    def deeper(self) -> AbstractContextManager[None]: ...


class Dispatcher:
    def __init__(self, walker: Walker, calls: list[Call], workspace: str) -> None:
        self._walker = walker
        self._calls = calls
        self._workspace = workspace
        self._written: dict[str, str] = {}
        self._running: set[str] = set()

    def content(self, path: str) -> str:
        """What earlier commands of this walk left in a file."""
        if DOWNLOADED in path:
            return DOWNLOADED
        return "" if path == "/dev/null" else self._written.get(path, UNKNOWN)

    def redirect(self, argv: Argv, written: Redirect, cwd: str, scope: Scope, source: str) -> None:
        path = locate(cwd, written.path)
        self._written[path] = (self.content(path) if written.append else "") + written.text
        self._walker.budget.spend(text=len(self._written[path]) if written.append else 0)
        named = plain_name(argv) if argv else ()
        self._calls.append(
            Call(argv=named, cwd=cwd, source=source, elsewhere=scope.elsewhere, redirect=written)
        )

    def guess(self, words: list[str], scope: Scope) -> None:
        """Take words from text that does not parse for a command."""
        start, source = len(self._calls), " ".join(words[:40])
        home = scope.variables.get("HOME", UNKNOWN)
        words = [re.sub(r"^(~|\$HOME)(?=/|$)", lambda _: home, word) for word in words]
        argv = tuple(re.sub(r"\$\w*", UNKNOWN, word) for word in words)
        self._walker.budget.spend(commands=1, words=len(argv))
        end = next((n for n, word in enumerate(argv[:-1]) if word in (">", ">>")), len(argv))
        self.run(argv[:end], scope, UNKNOWN, source, {})
        if end < len(argv):
            written = Redirect(argv[end + 1], UNKNOWN, argv[end] == ">>")
            self.redirect(argv[:end], written, scope.cwd, scope, source)
        self._calls[start:] = [replace(call, guessed=True) for call in self._calls[start:]]

    def run(self, argv: Argv, scope: Scope, stdin: str, source: str, env: Mapping[str, str]) -> str:
        if not argv:
            return ""
        if argv[0] in scope.functions:
            return self._function(argv, scope, stdin)
        typed, argv = argv[0], plain_name(argv)
        if _builtin(argv, scope, stdin):
            return ""
        call = Call(
            argv=argv,
            cwd=scope.cwd,
            source=source,
            typed=typed,
            stdin=stdin,
            env={**scope.variables, **env},
            wrappers=scope.wrappers,
            elsewhere=scope.elsewhere,
        )
        name = call.program
        if "://" in typed:
            call = replace(call, code=DOWNLOADED)
        elif "/" in typed and (code := self.content(locate(scope.cwd, typed))) != UNKNOWN:
            if not re.match(r"#!.*\b(python|node|ruby|perl)", code):
                return self._script(call, code, _child(call, scope, argv))
            call = replace(call, code=code)
        elif inner := unwrap(argv):
            return self._inner(call, inner, scope, env)
        elif name in SHELLS or name in ("source", "."):
            return self._shell(call, scope)
        elif name in ("eval", "trap"):
            code = " ".join(argv[1:] if name == "eval" else argv[1:2])
            return self._script(call, code, scope if name == "eval" else scope.fork())
        elif name == "alias":
            return self._script(call, "".join(argv[1:2]).partition("=")[2], scope.fork())
        elif name in ("xargs", "parallel"):
            return self._several(call, read_xargs(argv, stdin), scope)
        elif name in ("find", "fd", "fdfind"):
            search = read_find(argv) if name == "find" else read_fd(argv)
            self._calls.append(call)
            self._several(call, list(search.commands), scope)
            return "".join(f"{path}\n" for path in search.found)
        elif name in INTERPRETERS and self._written:
            files = [word for word in argv[1:] if word[:1] != "-" and word != "run"]
            call = replace(call, code=self.content(locate(scope.cwd, files[0])) if files else "")
        elif name == "psql" and (file := read_options(argv[1:], "-f --file").value("-f --file")):
            call = (
                call if file == "-" else replace(call, stdin=self.content(locate(call.cwd, file)))
            )
        self._calls.append(call)
        self._note_files(call)
        return output_of(call, self._workspace, lambda path: self.content(locate(call.cwd, path)))

    def _note_files(self, call: Call) -> None:
        for path in downloads(call):
            self._written[locate(call.cwd, path)] = DOWNLOADED
        if call.program == "tee":
            self._written |= {locate(call.cwd, path): call.stdin for path in call.argv[1:]}
        elif call.program in ("mv", "cp") and len(call.argv) == 3:
            old, new = (locate(call.cwd, path) for path in call.argv[1:])
            self._written[new] = self.content(old)

    def _function(self, argv: Argv, scope: Scope, stdin: str) -> str:
        if argv[0] in self._running:
            return UNKNOWN
        self._running.add(argv[0])
        outer, scope.arguments = scope.arguments, argv
        output = self._walker.run_node(*scope.functions[argv[0]], scope, stdin)
        scope.arguments = outer
        self._running.discard(argv[0])
        return output

    def _inner(self, call: Call, inner: Inner, scope: Scope, env: Mapping[str, str]) -> str:
        if call.program in ("command", "builtin") and _builtin(inner.argv, scope, call.stdin):
            return ""
        child = _child(call, scope, None)
        child.variables |= inner.env
        if inner.elsewhere:
            child.elsewhere, child.variables = inner.elsewhere, {"HOME": REMOTE_HOME}
            child.cwd = f"{REMOTE_HOME}/." if call.program == "ssh" else "/~"
        child.cwd = locate(child.cwd, inner.folder)
        if inner.script is not None:
            return self._script(call, inner.script, child)
        with self._walker.deeper():
            return self.run(inner.argv, child, call.stdin, call.source, {**env, **inner.env})

    def _several(self, call: Call, commands: list[Argv], scope: Scope) -> str:
        child, outputs = _child(call, scope, None), []
        with self._walker.deeper():
            for argv in commands:
                self._walker.budget.spend(commands=1, words=len(argv))
                outputs.append(self.run(argv, child.fork(), "", call.source, {})[:100_000])
        return "".join(outputs)

    def _shell(self, call: Call, scope: Scope) -> str:
        options = read_options(call.argv[1:], "-o -O --rcfile --init-file", stop=True)
        operands = tuple(options.operands)
        if options.has("-n --version --help"):
            self._calls.append(call)
            return UNKNOWN
        if options.has("-c"):
            code, operands = "".join(operands[:1]), operands[1:]
        elif options.has("-s") or operands[:1] in ((), ("-",), ("/dev/stdin",)):
            code, operands, call = call.stdin, ("sh", *operands), replace(call, stdin="")
        else:
            code = self.content(locate(call.cwd, operands[0]))
        inner = _child(call, scope, operands) if call.program in SHELLS else scope
        return self._script(call, code, inner)

    def _script(self, call: Call, code: str, scope: Scope) -> str:
        if unknown(code.lstrip()[:1]):
            self._calls.append(replace(call, code=code))
            if len(code.strip()) == 1:
                return UNKNOWN
        with self._walker.deeper():
            return self._walker.run_text(code, scope, call.stdin)


def _child(call: Call, scope: Scope, arguments: Argv | None) -> Scope:
    return Scope(
        cwd=scope.cwd,
        variables=dict(call.env),
        functions=dict(scope.functions) if call.program in SHELLS else {},
        arguments=arguments,
        elsewhere=scope.elsewhere,
        wrappers=(*scope.wrappers, call.argv),
    )


def _builtin(argv: Argv, scope: Scope, stdin: str) -> bool:
    """Apply a command that changes only the shell. False for any other."""
    name = argv[0] if argv else ""
    if name in ("cd", "pushd", "popd"):
        target = next(iter(read_options(argv[1:]).operands), None)
        if name == "popd":
            target, scope.folders = (UNKNOWN, *scope.folders)[-1], scope.folders[:-1]
        elif name == "pushd":
            scope.folders = (*scope.folders, scope.cwd)
        if target is None or target == "-":
            target = scope.variables.get("OLDPWD" if target else "HOME", UNKNOWN)
        scope.variables["OLDPWD"], scope.cwd = scope.cwd, locate(scope.cwd, target)
    elif name in ("read", "mapfile", "readarray"):
        names = read_options(argv[1:], "-d -p -n -u").operands or ["REPLY"]
        whole = len(names) == 1 and 0 < len(stdin) < 100_000
        for variable in names:
            scope.variables[variable] = BREAK.join(stdin.splitlines()) if whole else derived(stdin)
    elif name == "shift":
        scope.arguments = scope.arguments and scope.arguments[:1] + scope.arguments[2:]
    elif name == "set" and "--" in argv:
        scope.arguments = argv[argv.index("--") :]
    else:
        return False
    return True
