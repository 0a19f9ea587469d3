"""Walks shell text, and notes each simple command that it may run, with its folder and input."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from tree_sitter import Node

from knockon.shell import parsing
from knockon.shell.expansion import Expander, downloads, output_of
from knockon.shell.limits import MAX_DEPTH, MAX_SYNTAX_CHARS, TooMuch, WorkLimit
from knockon.shell.model import (
    BREAK,
    DOWNLOADED,
    UNKNOWN,
    Argv,
    Redirect,
    Scope,
    ShellCall,
    derived,
    locate,
    unknown,
)
from knockon.shell.options import read_options
from knockon.shell.parsing import HEREDOC, HERESTRING, Command, Pipeline, Script
from knockon.shell.wrappers import SHELLS, Inner, plain_name, read_fd, read_find, read_xargs, unwrap

_LEAVES = frozenset({"comment", "word", "raw_string", "variable_name", "number", "regex"})
_MAX_TURNS = 50
_LINGERING = frozenset({"alias", "setsid", "coproc", "tmux", "screen", "at", "systemd-run"})
REMOTE_HOME = "/home/~"
INTERPRETERS = frozenset({"python", "node", "ruby", "perl", "php", "deno", "bun", "pwsh", "lua"})


class ShellReader:
    """A walk over the lists, pipes, branches and loops of one call. Methods return the output."""

    def __init__(self, workspace: str, environ: Mapping[str, str]) -> None:
        self.calls: list[ShellCall] = []
        self.parsed = True
        self.excess = ""
        """Why the walk stopped early, if it did."""
        self.fork_bomb = False
        self.lingers = False
        """Whether it starts a job in the background, or defines a function or an alias."""
        self.budget = WorkLimit()
        self._environ = environ
        self._dispatcher = Dispatcher(self, workspace)
        self._depth = 0

    def read(self, text: str, scope: Scope) -> None:
        """Add to `calls` every simple command that `text` may run, in order."""
        try:
            self.run_text(text, scope, "")
        except TooMuch as excess:
            self.excess = str(excess)
        except RecursionError:
            self.excess = "too many levels of nesting"

    def run_text(self, text: str, scope: Scope, stdin: str) -> str:
        script = parsing.parse(text, self.budget)
        start = None
        if script.root.has_error:
            start = scope.fork()
            self.parsed = False
        output = self.run_node(script, script.root, scope, stdin)
        if script.cut_short:
            raise TooMuch(f"more than {MAX_SYNTAX_CHARS:,} characters outside heredocs")
        if start is not None:
            for words in parsing.loose_commands(script):
                self._dispatcher.guess(words, start)
        return output

    def run_node(self, script: Script, node: Node, scope: Scope, stdin: str) -> str:
        kind = node.type
        if kind in _LEAVES:
            return ""
        if scope.others:
            return self._in_each_state(partial(self.run_node, script, node), scope, stdin)
        if kind == "function_definition" or _has_job(node):
            self.note_lingering()
        with self.deeper():
            if kind in ("command", "list", "pipeline", "redirected_statement", "negated_command"):
                return self._list(script, parsing.pipelines(node), scope, stdin)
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

    def note_lingering(self) -> None:
        self.lingers = True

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
        calls = self.calls
        forks = scope.split()
        self.budget.spend(text=100 * len(scope.variables) * len(forks))
        start = len(calls)
        outputs = {run(forks[0], stdin)}
        first = list(map(_outcome, calls[start:]))
        differing = False
        for fork in forks[1:]:
            at = len(calls)
            outputs.add(run(fork, stdin))
            if list(map(_outcome, calls[at:])) == first:
                del calls[at:]
            else:
                differing = True
        if differing:
            calls[start:] = [replace(call, doubtful=True) for call in calls[start:]]
        scope.rejoin(forks)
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
            outputs.append(self._pipeline(script, this.commands, inner, stdin))
            if inner is not scope and inner.states != before.states:
                scope.join([scope, inner])
            if following == "&&" and _is_test(script, this):
                skipped.append(scope.fork())
        if skipped:
            scope.join([scope, *skipped])
        return self._joined(outputs)

    def _pipeline(self, script: Script, commands: list[Command], scope: Scope, text: str) -> str:
        if scope.others:
            return self._in_each_state(partial(self._pipeline, script, commands), scope, text)
        for each in commands:
            text = self._command(script, each, scope.fork() if len(commands) > 1 else scope, text)
        return text

    def _command(self, script: Script, command: Command, scope: Scope, stdin: str) -> str:
        self.budget.spend(commands=1)
        node, redirects = command.node, list(command.redirects)
        cwd = scope.cwd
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
        argv = [word for group in parsing.group_words(pieces) for word in expander.words(group)]
        targets: list[tuple[str, bool, bool]] = []
        for redirect in redirects:
            parts = redirect.children
            at = next((n for n, part in enumerate(parts) if not part.is_named), 0)
            operator = parts[at].type if parts else ""
            groups = parsing.group_words(parts[at + 1 :])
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
            if packed[1:].startswith(twice):
                self.fork_bomb = True

    def _loop(self, script: Script, node: Node, scope: Scope, stdin: str) -> str:
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if not (variable and body):
            return self._each(script, node.named_children, scope, stdin)
        expander = self._expander(script, scope)
        groups = parsing.group_words(node.children_by_field_name("value"))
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


def _has_job(node: Node) -> bool:
    return node.type != "binary_expression" and any(child.type == "&" for child in node.children)


def _is_test(script: Script, pipeline: Pipeline) -> bool:
    node = pipeline.commands[-1].node if pipeline.commands else None
    return node is not None and script.excerpt(node).startswith(("[", "test ", "grep "))


def _outcome(call: ShellCall) -> tuple[object, ...]:
    return call.argv, call.cwd, call.stdin, call.code, call.redirect, call.elsewhere


class Dispatcher:
    """Follows a simple command into what it runs in turn, and remembers the files it writes."""

    def __init__(self, reader: ShellReader, workspace: str) -> None:
        self._reader = reader
        self._calls = reader.calls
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
        self._reader.budget.spend(text=len(self._written[path]) if written.append else 0)
        named = plain_name(argv) if argv else ()
        call = ShellCall(argv=named, cwd=cwd, source=source, elsewhere=scope.elsewhere)
        self._calls.append(replace(call, redirect=written))

    def guess(self, words: list[str], scope: Scope) -> None:
        """Take words from text that does not parse for a command."""
        start = len(self._calls)
        source = " ".join(words[:40])
        home = scope.variables.get("HOME", UNKNOWN)
        words = [re.sub(r"^(~|\$HOME)(?=/|$)", lambda _: home, word) for word in words]
        argv = tuple(re.sub(r"\$\w*", UNKNOWN, word) for word in words)
        self._reader.budget.spend(commands=1, words=len(argv))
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
        if scope.run_builtin(argv, stdin):
            return ""
        call = ShellCall(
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
        if name in _LINGERING:
            self._reader.note_lingering()
        code = self.content(locate(scope.cwd, typed)) if "/" in typed else UNKNOWN
        if "://" in typed:
            call = replace(call, code=DOWNLOADED)
        elif code != UNKNOWN:
            if not re.match(r"#!.*\b(python|node|ruby|perl)", code):
                return self._script(call, code, _child(call, scope, argv))
            call = replace(call, code=code)
        elif inner := unwrap(argv):
            return self._wrapped(call, inner, scope, env)
        elif name in SHELLS or name in ("source", "."):
            return self._shell(call, scope)
        elif name == "eval":
            return self._script(call, " ".join(argv[1:]), scope)
        elif name == "trap":
            return self._script(call, "".join(argv[1:2]), scope.fork())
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
        elif name == "psql":
            file = read_options(argv[1:], "-f --file").value("-f --file")
            if file not in ("", "-"):
                call = replace(call, stdin=self.content(locate(call.cwd, file)))
        self._calls.append(call)
        self._note_files(call)
        return output_of(call, self._workspace, lambda path: self.content(locate(call.cwd, path)))

    def _note_files(self, call: ShellCall) -> None:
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
        output = scope.run_function(argv, partial(self._reader.run_node, scope=scope, stdin=stdin))
        self._running.discard(argv[0])
        return output

    def _wrapped(self, call: ShellCall, inner: Inner, scope: Scope, env: Mapping[str, str]) -> str:
        if call.program in ("command", "builtin") and scope.run_builtin(inner.argv, call.stdin):
            return ""
        child = replace(_child(call, scope, None), variables={**call.env, **inner.env})
        if inner.elsewhere:
            cwd = f"{REMOTE_HOME}/." if call.program == "ssh" else "/~"
            variables = {"HOME": REMOTE_HOME}
            child = replace(child, cwd=cwd, variables=variables, elsewhere=inner.elsewhere)
        child = replace(child, cwd=locate(child.cwd, inner.folder))
        if inner.script is not None:
            return self._script(call, inner.script, child)
        with self._reader.deeper():
            return self.run(inner.argv, child, call.stdin, call.source, {**env, **inner.env})

    def _several(self, call: ShellCall, commands: list[Argv], scope: Scope) -> str:
        child = _child(call, scope, None)
        outputs = []
        with self._reader.deeper():
            for argv in commands:
                self._reader.budget.spend(commands=1, words=len(argv))
                outputs.append(self.run(argv, child.fork(), "", call.source, {})[:100_000])
        return "".join(outputs)

    def _shell(self, call: ShellCall, scope: Scope) -> str:
        options = read_options(call.argv[1:], "-o -O --rcfile --init-file", stop=True)
        operands = tuple(options.operands)
        if options.has("-n --version --help"):
            self._calls.append(call)
            return UNKNOWN
        if options.has("-c"):
            code, operands = "".join(operands[:1]), operands[1:]
        elif options.has("-s") or operands[:1] in ((), ("-",), ("/dev/stdin",)):
            code, operands = call.stdin, ("sh", *operands)
            call = replace(call, stdin="")
        else:
            code = self.content(locate(call.cwd, operands[0]))
        inner = _child(call, scope, operands) if call.program in SHELLS else scope
        return self._script(call, code, inner)

    def _script(self, call: ShellCall, code: str, scope: Scope) -> str:
        if unknown(code.lstrip()[:1]):
            self._calls.append(replace(call, code=code))
            if len(code.strip()) == 1:
                return UNKNOWN
        with self._reader.deeper():
            return self._reader.run_text(code, scope, call.stdin)


def _child(call: ShellCall, scope: Scope, arguments: Argv | None) -> Scope:
    return Scope(
        cwd=scope.cwd,
        variables=dict(call.env),
        functions=dict(scope.functions) if call.program in SHELLS else {},
        arguments=arguments,
        elsewhere=scope.elsewhere,
        wrappers=(*scope.wrappers, call.argv),
    )
