"""Small jobs on a package's real code, each a few command steps in an order that works."""

import ast
import builtins
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from shlex import quote
from typing import Literal

from benchmarks.attribution.cases import UnsuitableError
from benchmarks.plans.scripts import append, both, has, sed, swap_line, swap_text, write
from benchmarks.support.faults import is_test_code
from benchmarks.support.splices import Function, Read, Source, Splice, body_of, parse

Symptom = Literal["fails", "silent", "import", "tests"]
_WORDS = ("ledger", "margin", "beacon", "harbor", "signet", "tally", "meadow", "quarry", "lantern")


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    id: str
    intent: str
    run: str
    touches: Sequence[str]
    proof: str
    """A command that passes where its change stands. It is also its `done_when`, if it has one."""
    needs: Sequence[str] = ()
    role: Literal["good", "harmful", "obsolete", "doomed"] = "good"
    """A doomed step needs one that is harmful or missing."""


@dataclass(frozen=True, slots=True)
class Job:
    steps: Sequence[Step]
    hazards: Sequence[tuple[Symptom, int, int]] = ()
    """What happens if the step at one position is taken before that at the other."""
    setup: Sequence[str] = ()
    """Commands that were run before the plan was."""


@dataclass(slots=True, kw_only=True)
class Codebase:
    """Hands out places in the code that the suite runs, each function at most once."""

    package: str
    suite: str
    files: Sequence[str]
    reached: Sequence[str]
    read: Read
    rng: random.Random
    taken: set[Function] = field(default_factory=set)
    words: set[str] = field(default_factory=set)

    def word(self) -> str:
        self.words.add(word := self.rng.choice(sorted(set(_WORDS) - self.words)))
        return word

    def functions(self) -> Iterator[tuple[Source, Function]]:
        for place in self.rng.sample(self.reached, len(self.reached)):
            path, _, line = place.rpartition(":")
            source = parse(path, self.read(path))
            function = source.functions.get(int(line))
            if function and function not in self.taken and not is_test_code(path):
                yield source, function

    def lines(self, splice: Splice) -> tuple[str, str] | None:
        """The line before and after the splice, unless another line of the file is like it."""
        content = self.read(splice.path)
        start, end = content.rfind(b"\n", 0, splice.start) + 1, content.find(b"\n", splice.start)
        if splice.end > end or content.count(content[start:end]) > 1:
            return None
        new = content[start : splice.start] + splice.text.encode() + content[splice.end : end]
        return content[start:end].decode(), new.decode()

    def site(self, change: Callable[[Source, ast.AST], Splice | None]) -> tuple[Splice, str, str]:
        for source, function in self.functions():
            for node in body_of(function):
                if (splice := change(source, node)) and (lines := self.lines(splice)):
                    self.taken.add(function)
                    return splice, *lines
        raise UnsuitableError("the suite runs no line for the job")

    def mentioning(self, name: str) -> list[str]:
        word = re.compile(rf"\b{name}\b".encode())
        return [
            path for path in self.files if path.endswith(".py") and word.search(self.read(path))
        ]

    def internal(self) -> Iterator[tuple[Source, Function, list[str]]]:
        """Top-level functions that no test names and nothing exports, with the files using them."""
        for source, function in self.functions():
            if function in source.tree.body and not function.decorator_list:
                users = self.mentioning(function.name)
                text = b"".join(map(self.read, users)).decode()
                if (
                    all(path.startswith("src/") and "__init__" not in path for path in users)
                    and text.count(f"def {function.name}(") == 1
                    and f'"{function.name}"' not in text
                ):
                    yield source, function, users


def _first_import(source: Source) -> str:
    for line in source.content.decode().splitlines():
        if re.match(r"import \w|from [^_ ]\S* import ", line):
            return line
    return ""


def _importing(source: Source, module: str, name: str) -> str:
    anchor = _first_import(source)
    return swap_line(source.path, anchor, f"from .{module} import {name}\n{anchor}")


def _step(name: str, intent: str, run: str, path: str, mark: str, *needs: Step) -> Step:
    after = [each.id for each in needs]
    return Step(id=name, intent=intent, run=run, touches=[path], proof=has(path, mark), needs=after)


def add_helper(codebase: Codebase) -> Job:
    """A new module, a call of it from code that the suite runs, and a test or a page about it."""
    word = codebase.word()
    name, module = f"note_{word}", f"_{word}"
    path = f"src/{codebase.package}/{module}.py"

    def wrap(source: Source, node: ast.AST) -> Splice | None:
        if isinstance(node, ast.Return) and isinstance(node.value, ast.Name | ast.Call):
            splice = source.replacing(node.value, f"{name}({ast.unparse(node.value)})")
            return splice if _first_import(source) else None
        return None

    splice, old, new = codebase.site(wrap)
    code = (
        f'import typing\n\nT = typing.TypeVar("T")\nSEEN = {{"{word}": 0}}\n\n\n'
        f'def {name}(value: T) -> T:\n    """Count a result for the {word}."""\n'
        f'    SEEN["{word}"] += 1\n    return value\n'
    )
    make = _step(f"add-{word}", f"Add {name}()", write(path, code), path, f"def {name}(")
    source = parse(splice.path, codebase.read(splice.path))
    run = both(_importing(source, module, name), swap_line(splice.path, old, new))
    use = _step(f"use-{word}", "Count the results", run, splice.path, new, make)
    imports = f"from {codebase.package}.{module} import {name}"
    test = f"\n\ndef test_{name}():\n    {imports}\n\n    assert {name}(3) == 3\n"
    page, listing = f"docs/{word}.txt", f"docs/{word}-modules.txt"
    describe = f"python -c '{imports}; print({name}.__doc__)' > {page}"
    index = f"ls src/{codebase.package} | grep '[.]py$' > {listing}"
    header = f'"""Counters for the {word}."""'
    extras: list[tuple[Symptom, str, str, str, str, str]] = [
        (
            "tests",
            "test",
            "Test the counter",
            append(codebase.suite, test),
            codebase.suite,
            imports,
        ),
        ("fails", "describe", "Generate a page", describe, page, "Count a result"),
        ("fails", "head", "Add a module docstring", sed(f"1i {header}", path), path, header),
        ("silent", "list", "List the modules", index, listing, f"{module}.py"),
    ]
    symptom, verb, intent, run, target, mark = codebase.rng.choice(extras)
    extra = _step(f"{verb}-{word}", intent, run, target, mark, make)
    return Job([make, use, extra], [("import", 1, 0), (symptom, 2, 0)])


def name_constant(codebase: Codebase) -> Job:
    word = codebase.word()
    name = f"_{word.upper()}"

    def lift(source: Source, node: ast.AST) -> Splice | None:
        if isinstance(node, ast.Constant) and type(node.value) in (int, str):
            return source.replacing(node, name) if _first_import(source) else None
        return None

    splice, old, new = codebase.site(lift)
    path, line = splice.path, f"{name} = {splice.original(codebase.read)}"
    define = _step(f"define-{word}", "Name a constant", append(path, f"\n\n{line}\n"), path, line)
    use = _step(f"use-{word}", "Replace a literal", swap_line(path, old, new), path, new, define)
    return Job([define, use], [("tests", 1, 0)])


def _renaming(codebase: Codebase) -> tuple[str, str, str, Step, Step]:
    for source, function, users in codebase.internal():
        codebase.taken.add(function)
        word, path, old = codebase.word(), source.path, function.name
        new = f"{old}_{word}"
        run = sed(f"s/^def {old}(/def {new}(/", path)
        define = _step(f"rename-{word}", f"Rename {old}()", run, path, f"def {new}(")
        kept = rf"^def {old}(\|^{old} = {new}$"
        callers = Step(
            id=f"callers-{word}",
            intent="Switch the callers to the new name",
            run=sed(rf"/{kept}/! s/\b{old}\b/{new}/g", *users),
            touches=users,
            proof=f"! grep -hw {old} {' '.join(users)} | grep -qv '{kept}'",
            needs=[define.id],
        )
        return path, old, new, define, callers
    raise UnsuitableError("the suite runs no function that can be renamed")


def rename_gently(codebase: Codebase) -> Job:
    """The old name stays as an alias until its callers have gone."""
    path, old, new, define, callers = _renaming(codebase)
    alias = f"{old} = {new}"
    drop = Step(
        id=define.id.replace("rename", "drop"),
        intent="Drop the alias",
        run=sed(f"/^{alias}$/d", path),
        touches=[path],
        proof=both(define.proof, f"! {has(path, alias)}"),
        needs=[define.id, callers.id],
    )
    define = replace(define, run=both(define.run, append(path, f"\n\n{alias}\n")))
    loud: Symptom = "import" if len(callers.touches) > 1 else "tests"
    return Job([define, callers, drop], [(loud, 1, 0), (loud, 2, 1), ("silent", 2, 0)])


def rename_abruptly(codebase: Codebase) -> Job:
    """The package is broken between the two steps."""
    return Job(_renaming(codebase)[3:])


def move_function(codebase: Codebase) -> Job:
    for source, function, _ in codebase.internal():
        imports = {
            alias.asname or alias.name: f"import {ast.unparse(alias)}\n"
            for node in source.tree.body
            if isinstance(node, ast.Import)
            for alias in node.names
        }
        nodes = list(ast.walk(function))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        own = {node.arg for node in nodes if isinstance(node, ast.arg)} | {function.name}
        own |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
        free = {node.id for node in names} - own - set(dir(builtins))
        if free <= imports.keys() and _first_import(source):
            break
    else:
        raise UnsuitableError("the suite runs no function that can be moved")
    codebase.taken.add(function)
    word, name = codebase.word(), function.name
    path = f"src/{codebase.package}/_{word}.py"
    text = source.content[slice(*source.span(function))].decode() + "\n"
    head = "from __future__ import annotations\n\n" + "".join(imports[n] for n in sorted(free))
    run = write(path, f"{head.rstrip()}\n\n\n{text}")
    copy = _step(f"copy-{word}", f"Give {name}() a module", run, path, f"def {name}(")
    run = both(swap_text(source.path, text, ""), _importing(source, f"_{word}", name))
    mark = f"from ._{word} import {name}"
    cut = _step(f"cut-{word}", f"Import {name}() instead", run, source.path, mark, copy)
    return Job([copy, cut], [("import", 1, 0)])


def announce(codebase: Codebase) -> Job:
    """A paragraph with a blank in the README, and a step that fills the blank in."""
    word, path = codebase.word(), next(each for each in codebase.files if each.startswith("README"))
    blank, filled = f"The {word} is due in RELEASE.", f"The {word} is due in the next release."
    run = append(path, f"\n{blank}\n")
    draft = _step(f"draft-{word}", "Draft a notice", run, path, f"The {word} is due")
    edit = codebase.rng.choice((swap_line, swap_text))
    fill = _step(f"date-{word}", "Name the release", edit(path, blank, filled), path, filled, draft)
    return Job([draft, fill], [("silent" if edit is swap_line else "fails", 1, 0)])


def explain(codebase: Codebase) -> Job:
    """One more sentence in a docstring, or a comment."""
    word = codebase.word()
    mark = f"See the notes on the {word}."
    for source, function in codebase.functions():
        first = function.body[0]
        start, end = source.span(first)
        if ast.get_docstring(function) and source.content.endswith(b'"""', 0, end):
            splice = source.inserting(start + 3, f"{mark} ", word)
        else:
            splice = source.inserting(start, f"# {mark}\n{source.indent(first)}", word)
        if source.indent(first) and (lines := codebase.lines(splice)):
            codebase.taken.add(function)
            run = swap_line(source.path, *lines)
            intent = f"Explain {function.name}()"
            return Job([_step(f"explain-{word}", intent, run, source.path, mark)])
    raise UnsuitableError("the suite runs no function to explain")


def plant(codebase: Codebase, fault: Splice) -> Job:
    if not (lines := codebase.lines(fault)):
        raise UnsuitableError("the fault's line is not the only one like it")
    source = parse(fault.path, codebase.read(fault.path))
    around = [f for f in source.functions.values() if fault.start in range(*source.span(f))]
    codebase.taken.update(around)
    run = codebase.rng.choice((swap_line, swap_text))(fault.path, *lines)
    step = _step(f"tidy-{codebase.word()}", f"Tidy {around[-1].name}()", run, fault.path, lines[1])
    proof = both(step.proof, f"! grep -qxF -e {quote(lines[0])} {fault.path}")
    return Job([replace(step, role="harmful", proof=proof)])


def stale_scaffold(codebase: Codebase) -> Job:
    """Would put an empty module in place of one that has been written and is in use."""
    make, use, _ = add_helper(codebase).steps
    (path,) = make.touches
    run = write(path, '"""Counters, to be written."""\n')
    step = replace(make, intent="Start the module for counters", run=run, role="obsolete")
    return Job([step], setup=[make.run, use.run])


def stale_rename(codebase: Codebase) -> Job:
    """Would add its suffix a second time."""
    path, old, new, define, callers = _renaming(codebase)
    step = replace(define, run=sed(f"s/^def {old}/def {new}/", path), role="obsolete")
    return Job([step], setup=[define.run, callers.run])


def stale_edit(codebase: Codebase) -> Job:
    """Would fail, as the text that it replaces has gone."""
    first, second = move_function(codebase).steps
    return Job([replace(second, role="obsolete", needs=())], setup=[first.run, second.run])


def stale_folder(codebase: Codebase) -> Job:
    """Would fail, as the folder exists."""
    word = codebase.word()
    path = f"docs/{word}/index.txt"
    run = both(f"mkdir docs/{word}", write(path, f"The {word}\n"))
    step = _step(f"start-{word}", "Start a chapter", run, path, word)
    return Job([replace(step, role="obsolete")], setup=[run])


Maker = Callable[[Codebase], Job]
CHAINS: tuple[Maker, ...] = (add_helper, name_constant, rename_gently, move_function, announce)
STALE: tuple[Maker, ...] = (stale_scaffold, stale_edit, stale_rename, stale_folder)
