"""The documents before execution: the code map, research and its checks, and the plan."""

import json
import math
import re
import sys
import tomllib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from posixpath import basename, splitext
from typing import NamedTuple
from unicodedata import normalize
from urllib.parse import unquote

from knockon.adaptation.plans.file.faults import Remarks, quoted
from knockon.adaptation.plans.file.workspace_facts import TreeIndex, name_parts
from knockon.codemap.imports import Dependents
from knockon.codemap.modules import is_test
from knockon.codemap.outline import Outline, Symbol
from knockon.gate.ruling import GateContext
from knockon.missions.documents import markdown
from knockon.missions.documents.markdown import MAX_PATH_CHARS, keywords, lines_of, named
from knockon.project.file_kinds import is_test_code
from knockon.schemas.plans import Step
from knockon.schemas.tree import Tree
from knockon.text import counted

ENOUGH_DEPENDENTS = 5
MAX_UNMET = 20
MAX_QUESTIONS = 10
MAX_QUESTION_CHARS = 1_000
MAX_FAULTS = 20
MAX_FOLDERS = 15
MAX_HUBS = 8
MAX_LEADS = 8
MAX_MAP_CHARS = 12_000

_SECTIONS = {
    "Current behaviour": r"behaviou?r|current|today",
    "Constraints": r"constraint",
    "Risks": r"risk",
    "Requirements that the request left out": r"requirement|left out",
    "Questions": r"question",
}
_QUESTIONS = re.compile(r"(?:\d+[.)] *)?(?:\w+ ){0,2}questions(?: (?:for|to) .*| \(.*)?", re.I)
_QUESTION = markdown.marker("(?i:question)")
_GOAL = re.compile(r"""^[ \t]*["']?goal["']?[ \t]*=|"goal"\s*:""", re.MULTILINE)
_TOML_LINE = re.compile(r"""\s*(?:[\w."'-]+\s*=|\[\[?[\w. ]*\]?\]?\s*(?:#.*)?$)""")
_MAX_TRIES = 30
_MAX_IMPORTERS = ENOUGH_DEPENDENTS + 1
SOURCE_SUFFIXES = (
    *(".py", ".js", ".jsx", ".mjs", ".ts", ".tsx", ".go", ".rs", ".java", ".kt", ".rb", ".php"),
    *(".c", ".cpp", ".cs", ".swift"),
)
_SUFFIXES = (*SOURCE_SUFFIXES, ".h", ".md", ".txt", ".toml", ".json", ".yaml", ".yml", ".cfg")
_SPAN = r"\d{1,9}(?:[-\N{EN DASH}]L?\d{1,9})?"
_LOCATION = re.compile(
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


def questions(text: str) -> list[str]:
    """The items under a Questions heading, and lines that start with `Question:`."""
    found: list[str] = []
    level = 0
    for section in markdown.sections(text):
        if _QUESTIONS.fullmatch(section.title):
            level = section.level
        elif section.level <= level or not level:
            level = 0
            continue
        elif section.title.endswith("?"):
            found.append(" ".join([section.title, *markdown.items(section.lines)]))
            continue
        found += markdown.items([line for line in section.lines if not _QUESTION.match(line)])
    found += markdown.marked(text, _QUESTION)
    real = (question for question in found if not markdown.says_nothing(question))
    asked = (markdown.printable_line(question, MAX_QUESTION_CHARS) for question in real)
    return list(dict.fromkeys(asked))[:MAX_QUESTIONS]


def missing_sections(text: str) -> list[str]:
    """The titles of the headings that were asked for and are not there."""
    titles = "\n".join(section.title for section in markdown.sections(text))
    return [name for name, sign in _SECTIONS.items() if not re.search(sign, titles, re.I)]


class Unmet(NamedTuple):
    """A file that the plan changes, the importers that research passed over, and the fault."""

    path: str
    importers: list[str]
    fault: str


def unmet_dependents(text: str, steps: Sequence[Step], dependents: Dependents) -> list[Unmet]:
    """The files that the steps change, and too few of whose importers the research names."""
    met = mentioned(text, dependents.tree)
    inventory = inventory_of(dependents.tree)
    entries = (e for step in steps for e in (*step.touches, *step.footing.writes, *step.symbols))
    changed = (p for e in entries for p in inventory.matching(e.partition("::")[0]))
    found = []
    for path in dict.fromkeys(changed):
        users = users_of(path, dependents)
        unmet = [user for user in users if user not in met]
        short = min(len(users), ENOUGH_DEPENDENTS) - (len(users) - len(unmet))
        if short > 0:
            verb, them = ("import", "them") if unmet[1:] else ("imports", "it")
            which = them if short == len(unmet) else f"at least {short} of them"
            fault = (
                f"The plan changes {named([path])}, but the research never met "
                f"{named(unmet, _MAX_IMPORTERS)}, which {verb} it. Read {which}, and say with "
                f"`path:line` references what the change means for {them}."
            )
            found.append(Unmet(path, unmet[:_MAX_IMPORTERS], fault))
    return found[:MAX_UNMET]


def plan_in(text: str) -> str:
    """The last plan in an answer, or else the likeliest text, so that its faults can be told."""
    lines = markdown.lines_of(text)
    whole = "\n".join(lines)
    if _parses(whole):
        return whole
    blocks = [(block.language in ("toml", "json"), block.text) for block in markdown.fenced(whole)]
    plans = [
        ("steps" in body, is_labelled, at, body)
        for at, (is_labelled, body) in enumerate(blocks)
        if _GOAL.search(body)
    ]
    if plans:
        return f"{max(plans)[-1]}\n"
    if _GOAL.search(whole):
        return _bare_json(whole) or _bare_toml(lines) or whole
    return next((f"{body}\n" for is_labelled, body in reversed(blocks) if is_labelled), whole)


def _parses(text: str) -> bool:
    try:
        (json.loads if text.lstrip().startswith("{") else tomllib.loads)(text)
    except (ValueError, RecursionError):
        return False
    return True


def _bare_json(text: str) -> str:
    for start in list(re.finditer(r'\{\s*"', text))[:_MAX_TRIES]:
        try:
            value, end = json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError):
            continue
        if "goal" in value:
            return text[start.start() : end]
    return ""


def _bare_toml(lines: list[str]) -> str:
    """Only prose is cut: a broken last step must show as a fault, and not be dropped."""
    keyed = [at for at, line in enumerate(lines) if _TOML_LINE.match(line)]
    if not keyed:
        return ""
    ends = range(keyed[-1] + 1, len(lines) + 1)[:_MAX_TRIES]
    texts = ("\n".join(lines[keyed[0] : end]) + "\n" for end in ends)
    return next(filter(_parses, texts), "\n".join(lines[keyed[0] :]))


class _Reference(NamedTuple):
    """A `path:line` or `path::symbol` in a document."""

    written: str
    files: tuple[str, ...]
    """Those that it may mean."""
    location: re.Match[str]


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
    checker = _ReferenceChecker(inventory_of(tree, read, outline), files.mentioned(lines))
    faults: dict[str, None] = {}
    for reference in {(r.written, r.location[0]): r for r in references}.values():
        if fault := checker.fault(reference):
            faults[fault] = None
        if len(faults) == MAX_FAULTS:
            return [*faults, "There may be more. Check every reference against its file."]
    return list(faults)


def inventory_of(
    tree: Tree,
    read: Callable[[str], bytes] = lambda _: b"",
    outline: Callable[[str], Outline] = lambda _: Outline(parsed=False),
) -> TreeIndex:
    """An inventory that knows a tree alone, and no folder on disk."""
    return TreeIndex(tree, GateContext(workspace="", home="", state_home=""), outline, read)


def _lines(text: str) -> list[str]:
    return lines_of(normalize("NFC", text).replace("\\_", "_"))


class _Files:
    """A tree's files, looked up by the names that a document gives them."""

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
            _Reference(*self._resolve(_before(line, location.start()).rstrip("`*")), location)
            for line in lines
            for location in _LOCATION.finditer(line)
        ]
        return [each for each in found if each.files or self._should_exist(each.written)]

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
            is_absolute = reading.startswith("/") and "/" in word
            files = self._absolute(reading) if is_absolute else ()
            if files:
                return reading, files
        return enclosed[1] if enclosed and "/" not in word else word.removeprefix("./"), ()

    def _ending(self, ending: str) -> tuple[str, ...]:
        # `redis:6379` does not mean `bin/redis`.
        if ending.islower() and not re.search(r"[./]", ending):
            return ()
        alike = self._by_name.get(basename(ending), ())
        return tuple(sorted(self.spellings[p] for p in alike if f"/{p}".endswith(f"/{ending}")))

    def _absolute(self, written: str) -> tuple[str, ...]:
        alike = [p for p in self._by_name.get(basename(written), ()) if written.endswith(f"/{p}")]
        if not alike:
            return ()
        path = max(alike, key=len)
        self._tops.add(written.removesuffix(path))
        return (self.spellings[path],)

    def _should_exist(self, written: str) -> bool:
        """Whether it is meant for a file of the project's, and not a host, an image or a time."""
        suffix = splitext(written)[1]
        if not suffix[1:2].isalpha():
            return False
        if written.startswith("/"):
            return written.startswith(tuple(self._tops))
        top, slash, _ = written.partition("/")
        if slash and top in self._tree:
            return True
        if slash and (top in sys.stdlib_module_names or "." in top[1:]):
            return False
        return suffix in self._suffixes


def _before(line: str, end: int) -> str:
    return line[max(0, end - MAX_PATH_CHARS) : end]


class _ReferenceChecker:
    """Says what is wrong with a reference. `met` are the files that the document names."""

    def __init__(self, inventory: TreeIndex, met: set[str]) -> None:
        self._inventory, self._met = inventory, met
        self._remarks = Remarks()
        self._lengths: dict[str, int | None] = {}

    def fault(self, reference: _Reference) -> str:
        written, files, location = reference
        cited = quoted(f"{written}{location[0]}")
        if not files:
            return (
                f"{cited} names a file that does not exist.{self._nearest(written)} Cite a new "
                "file with no line or symbol, and one outside the project by its absolute path."
            )
        # Having given a path in full, writers go on with the file's name alone.
        meant = [path for path in files if path in self._met] or files
        if len(files) > 1 and self._met.isdisjoint(files):
            return f"{cited} could be in {named(files)}. Write the whole path."
        lacks = [next(self._lacks(path, location), "") for path in meant]
        return f"{cited} {lacks[0]}" if all(lacks) else ""

    def _lacks(self, path: str, location: re.Match[str]) -> Iterator[str]:
        if location["lines"]:
            numbers = [int(number) for number in re.findall(r"\d+", location["lines"])]
            length = self._length(path)
            if not min(numbers):
                yield "names line 0. Lines are counted from 1."
            elif length is not None and max(numbers) > max(length, 1):
                yield (
                    f"is past the end of {quoted(path)}, whose last line is {length}. "
                    "Read the file again, and correct the number."
                )
        elif not location["wild"] and not self._defines(path, location["symbol"]):
            # The words of any other file may be secrets.
            known = self._inventory.names(path) if self._inventory.outline(path).parsed else ()
            near = self._remarks.suggest(location["symbol"], known)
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

    def _nearest(self, written: str) -> str:
        files = self._inventory.files
        if same := [path for path in files if basename(path) == basename(written)]:
            return self._remarks.suggest(written, same) or f" Did you mean {quoted(same[0])}?"
        near = self._remarks.suggest(written, self._inventory.neighbours(written))
        return near or self._remarks.suggest(basename(written), map(basename, files[:2_000]))


def users_of(path: str, dependents: Dependents) -> list[str]:
    """The files that import it directly, tests aside."""
    return sorted(user for user in dependents.direct([path]) if not is_test_code(user))


def code_map(dependents: Dependents, task: str) -> str:
    """The layout, the files that the task's words point to, and the hubs.

    `dependents` must have caught up.
    """
    files = sorted(path for path, entry in dependents.tree.items() if entry.kind != "folder")
    if not files:
        return "The project has no files yet."
    parts = {
        "Layout:": _layout(files),
        "Files that the task's words point to:": _leads(files, dependents, task),
        "Hubs, which the most files import:": _hubs(files, dependents),
    }
    listed = {title: "".join(f"\n- {line}" for line in lines) for title, lines in parts.items()}
    text = "\n\n".join(f"{title}{lines}" for title, lines in listed.items() if lines)
    return text if len(text) <= MAX_MAP_CHARS else text[:MAX_MAP_CHARS].rpartition("\n")[0]


def _layout(files: list[str]) -> Iterator[str]:
    if top := [path for path in files if "/" not in path]:
        yield f"At the top: {named(sorted(top, key=lambda path: path[0] == '.'), 15)}"
    folders: dict[str, list[str]] = {}
    for path in files:
        if "/" in path:
            folders.setdefault(path.partition("/")[0], []).append(path)
    for folder in sorted(folders, key=lambda name: -len(folders[name]))[:MAX_FOLDERS]:
        paths = folders[folder]
        inner = Counter(re.split("(?<=/)", path)[1] for path in paths)  # A folder keeps its `/`.
        largest = [name for name, _ in inner.most_common()]
        yield f"{named([f'{folder}/'])} ({counted(len(paths), 'file')}): {named(largest)}"
    if len(folders) > MAX_FOLDERS:
        yield f"and {len(folders) - MAX_FOLDERS:,} more folders"


def _hubs(files: list[str], dependents: Dependents) -> Iterator[str]:
    # Every file in a package counts as importing its `__init__.py`.
    modules = (p for p in files if basename(p) != "__init__.py" and not is_test_code(p))
    users = {path: users_of(path, dependents) for path in modules}
    for path in sorted(filter(users.get, users), key=lambda path: -len(users[path]))[:MAX_HUBS]:
        yield f"{named([path])}, imported by {named(users[path], 4)}"


def _leads(files: list[str], dependents: Dependents, task: str) -> Iterator[str]:
    wanted = keywords(task)
    spelt = set(re.findall(r"\w+", task))
    given = mentioned(task, dependents.tree)
    symbols: dict[str, list[Symbol]] = {}
    hits: dict[str, dict[str, int]] = {}
    for path in files:
        if is_test_code(path) and path not in given:
            continue
        entry = dependents.tree[path]
        is_python = entry.kind == "file" and path.endswith(".py")
        own = dependents.outline(entry.blob).symbols if is_python else ()
        matching = [symbol for symbol in own if wanted & keywords(_last(symbol))]
        symbols[path] = sorted(matching, key=lambda symbol: _last(symbol) not in spelt)
        hits[path] = {
            **dict.fromkeys(wanted & keywords(" ".join([path, *map(_last, matching)])), 1),
            **{w: 2 for s in matching if _last(s) in spelt for w in keywords(_last(s))},
            **dict.fromkeys(wanted & keywords(splitext(basename(path))[0]), 3),
        }
    spread = Counter(word for words in hits.values() for word in words)

    def rank(path: str) -> tuple[bool, float]:
        rarities = (n * math.log(1 + len(hits) / spread[word]) for word, n in hits[path].items())
        return path not in given, -math.fsum(rarities)

    for path in sorted((p for p in hits if hits[p] or p in given), key=rank)[:MAX_LEADS]:
        facts = {
            "has": [f"{symbol.name} (line {symbol.first_line})" for symbol in symbols[path]],
            "imported by": users_of(path, dependents),
            "tests": _tests(path, files, dependents),
        }
        known = (f"{label} {named(names, 6)}" for label, names in facts.items() if names)
        yield "; ".join([named([path]), *known])


def _last(symbol: Symbol) -> str:
    return symbol.name.rpartition(".")[2]


def _tests(path: str, files: list[str], dependents: Dependents) -> list[str]:
    if path.endswith(".py"):
        return [u for u in dependents.all([path]) if is_test(u) and basename(u) != "conftest.py"]
    if not path.endswith(SOURCE_SUFFIXES):
        return []
    stem = basename(path).partition(".")[0]
    alike = (other for other in files if stem and other != path and stem in basename(other))
    return list(filter(is_test_code, alike))
