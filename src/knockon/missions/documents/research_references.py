"""Which of a project's files a document names, and whether its references resolve."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from posixpath import basename, splitext
from typing import NamedTuple
from unicodedata import normalize
from urllib.parse import unquote

from knockon.adaptation.plans.file.faults import Remarks, quoted
from knockon.adaptation.plans.file.workspace_facts import Inventory, name_parts
from knockon.codemap.outline import Outline
from knockon.gate.ruling import GateContext
from knockon.missions.documents.markdown import MAX_PATH_CHARS, lines_of, named
from knockon.schemas.tree import Tree

MAX_FAULTS = 20
SOURCE_SUFFIXES = (
    *(".py", ".js", ".jsx", ".mjs", ".ts", ".tsx", ".go", ".rs", ".java", ".kt", ".rb", ".php"),
    *(".c", ".cpp", ".cs", ".swift"),
)

_SUFFIXES = (*SOURCE_SUFFIXES, ".h", ".md", ".txt", ".toml", ".json", ".yaml", ".yml", ".cfg")
_SPAN = r"\d{1,9}(?:[-\N{EN DASH}]L?\d{1,9})?"
_PLACE = re.compile(
    rf"(?<=[\w`*])(?:(?::L?|#L)(?P<lines>{_SPAN}(?:,{_SPAN})*)(?!\.?\d|[^\W_])"
    r"|::(?P<symbol>[^\W\d]\w*(?:(?:\.|::)[^\W\d]\w*)*)(?P<wild>\*(?!\*))?)"
)
_BREAK = re.compile(r"""[\s`'"“”()\[\]<>*|,;=:—]""")
_WORD = re.compile(r"[\w.+-]*\w")
_ENCLOSED = re.compile(r"""(?:^|(?<=[\s(\[*]))[`<"](?=\S)([^`<>"]+)$""")
_URL = re.compile(r"(?<!file)://[^\s)>\]`]*$")
_FOREIGN = re.compile(
    r"(^|/)((site|dist)-packages|node_modules|\.?venv|\.git|lib/python[\d.]+)/"
    r"|^(\.\./|~|\$|/(etc|proc|usr/(lib|include|share))/)"
)


class _Reference(NamedTuple):
    typed: str
    """The path."""
    files: tuple[str, ...]
    """Those that it may mean."""
    place: re.Match[str]


def mentioned(text: str, tree: Tree) -> set[str]:
    """The files that it names: by path, by an ending that only one has, or as a dotted module."""
    return _Files(tree).mentioned(_lines(text))


def reference_faults(
    text: str, tree: Tree, read: Callable[[str], bytes], outline: Callable[[str], Outline]
) -> list[str]:
    """A sentence for each `path:line` or `path::symbol` that does not resolve, up to a limit.

    `read` and `outline` take a blob.
    """
    files, lines = _Files(tree), _lines(text)
    references = files.references(lines)
    if not references:
        if not files.spellings:
            return []
        return [
            "The research has no reference to the project's code. Read the files that the task "
            "concerns, and cite each as `path:line` or `path::symbol`, from the project's top."
        ]
    judge = _Judge(inventory_of(tree, read, outline), files.mentioned(lines))
    faults: dict[str, None] = {}
    for reference in {(r.typed, r.place[0]): r for r in references}.values():
        if fault := judge.fault(reference):
            faults[fault] = None
        if len(faults) == MAX_FAULTS:
            return [*faults, "There may be more. Check every reference against its file."]
    return list(faults)


def inventory_of(
    tree: Tree,
    read: Callable[[str], bytes] = lambda _: b"",
    outline: Callable[[str], Outline] = lambda _: Outline(parsed=False),
) -> Inventory:
    """One that knows a tree alone, and no folder on disk."""
    return Inventory(tree, GateContext(workspace="", home="", state_home=""), outline, read)


def _lines(text: str) -> list[str]:
    return lines_of(normalize("NFC", text).replace("\\_", "_"))


class _Files:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.spellings = {normalize("NFC", p): p for p, e in tree.items() if e.kind != "folder"}
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in self.spellings:
            self._by_name[basename(path)].append(path)
        self._suffixes = {splitext(name)[1] for name in self._by_name}.union(_SUFFIXES)
        self._tops: set[str] = set()
        """Absolute folders that have turned out to be the workspace."""

    def mentioned(self, lines: list[str]) -> set[str]:
        last_words = {word for name in self._by_name for word in _WORD.findall(name)[-1:]}
        found: set[str] = set()
        for line in lines:
            for word in re.finditer(r"[\w.+-]+", line):
                name = word[0].rstrip(".")
                files: tuple[str, ...] = ()
                if name in last_words:
                    files = self._resolve(_before(line, word.start() + len(name)))[1]
                elif "." in name:
                    files = self._ending(f"{name.replace('.', '/')}.py")
                found.update(files if len(files) == 1 else ())
        return found

    def references(self, lines: list[str]) -> list[_Reference]:
        found = [
            _Reference(*self._resolve(_before(line, place.start()).rstrip("`*")), place)
            for line in lines
            for place in _PLACE.finditer(line)
        ]
        return [each for each in found if each.files or self._should_exist(each.typed)]

    def _resolve(self, before: str) -> tuple[str, tuple[str, ...]]:
        """The path that `before` ends in, and the files that it may mean."""
        if _URL.search(before):
            return "", ()
        starts = [0, *(each.end() for each in _BREAK.finditer(before))]
        word = before[starts[-1] :]
        # A name may hold spaces and brackets, so the longest reading that exists is the one meant.
        readings = [before[at:].removeprefix("./") for at in starts[-12:]]
        readings.append(normalize("NFC", unquote(readings[-1])))
        enclosed = _ENCLOSED.search(before)
        whole = enclosed[1] if enclosed and enclosed[1].startswith("/") else readings[-1]
        for reading in readings:
            if reading in self.spellings:
                return reading, (self.spellings[reading],)
        if _FOREIGN.search(whole):
            return "", ()
        if whole.startswith("/"):
            return whole, self._absolute(whole)
        for reading in readings:
            if files := self._ending(reading):
                return reading, files
        # The workspace's own path may hold spaces too.
        for reading in readings[-4:]:
            if reading.startswith("/") and "/" in word and (files := self._absolute(reading)):
                return reading, files
        return enclosed[1] if enclosed and "/" not in word else word.removeprefix("./"), ()

    def _ending(self, ending: str) -> tuple[str, ...]:
        # `redis:6379` does not mean `bin/redis`.
        if ending.islower() and not re.search(r"[./]", ending):
            return ()
        alike = self._by_name.get(basename(ending), ())
        return tuple(sorted(self.spellings[p] for p in alike if f"/{p}".endswith(f"/{ending}")))

    def _absolute(self, typed: str) -> tuple[str, ...]:
        alike = [p for p in self._by_name.get(basename(typed), ()) if typed.endswith(f"/{p}")]
        if not alike:
            return ()
        path = max(alike, key=len)
        self._tops.add(typed.removesuffix(path))
        return (self.spellings[path],)

    def _should_exist(self, typed: str) -> bool:
        """Whether it is meant for a file of the project's, and not a host, an image or a time."""
        suffix = splitext(typed)[1]
        if not suffix[1:2].isalpha():
            return False
        if typed.startswith("/"):
            return typed.startswith(tuple(self._tops))
        top, slash, _ = typed.partition("/")
        if slash and top in self._tree:
            return True
        if slash and (top in sys.stdlib_module_names or "." in top[1:]):
            return False
        return suffix in self._suffixes


def _before(line: str, end: int) -> str:
    return line[max(0, end - MAX_PATH_CHARS) : end]


class _Judge:
    def __init__(self, inventory: Inventory, met: set[str]) -> None:
        self._inventory, self._met = inventory, met
        self._remarks = Remarks()
        self._lengths: dict[str, int | None] = {}

    def fault(self, reference: _Reference) -> str:
        typed, files, place = reference
        cited = quoted(f"{typed}{place[0]}")
        if not files:
            return (
                f"{cited} names a file that does not exist.{self._nearest(typed)} Cite a new "
                "file with no line or symbol, and one outside the project by its absolute path."
            )
        # Having given a path in full, writers go on with the file's name alone.
        meant = [path for path in files if path in self._met] or files
        if len(files) > 1 and self._met.isdisjoint(files):
            return f"{cited} could be in {named(files)}. Write the whole path."
        lacks = [next(self._lacks(path, place), "") for path in meant]
        return f"{cited} {lacks[0]}" if all(lacks) else ""

    def _lacks(self, path: str, place: re.Match[str]) -> Iterator[str]:
        if place["lines"]:
            numbers = [int(number) for number in re.findall(r"\d+", place["lines"])]
            length = self._length(path)
            if not min(numbers):
                yield "names line 0. Lines are counted from 1."
            elif length is not None and max(numbers) > max(length, 1):
                yield (
                    f"is past the end of {quoted(path)}, whose last line is {length}. "
                    "Read the file again, and correct the number."
                )
        elif not place["wild"] and not self._defines(path, place["symbol"]):
            # The words of any other file may be secrets.
            known = self._inventory.names(path) if self._inventory.outline(path).parsed else ()
            near = self._remarks.suggest(place["symbol"], known)
            yield f"names a symbol that {quoted(path)} does not have.{near} Cite only what exists."

    def _defines(self, path: str, symbol: str) -> bool:
        inner = f".{'.'.join(name_parts(symbol))}"
        methods = self._inventory.outline(path).symbols
        return self._inventory.defines(path, symbol) or any(m.name.endswith(inner) for m in methods)

    def _length(self, path: str) -> int | None:
        if path not in self._lengths:
            text = self._inventory.text(path)
            lines = lines_of(text or "")
            self._lengths[path] = None if text is None else len(lines) - (not lines[-1])
        return self._lengths[path]

    def _nearest(self, typed: str) -> str:
        files = self._inventory.files
        if same := [path for path in files if basename(path) == basename(typed)]:
            return self._remarks.suggest(typed, same) or f" Did you mean {quoted(same[0])}?"
        near = self._remarks.suggest(typed, self._inventory.neighbours(typed))
        return near or self._remarks.suggest(basename(typed), map(basename, files[:2_000]))
