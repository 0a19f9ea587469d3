"""Carries a call's edits out in memory, and reads the result for the findings they would bring."""

import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Literal

from knockon.codemap.imports import Dependents
from knockon.codemap.modules import Modules
from knockon.codemap.scanner import scan
from knockon.observers import syntax
from knockon.project.installed import Installed
from knockon.project.resolution import BadImport, FileCheck, Surroundings, interface_of
from knockon.schemas.calls import Draft, Swap
from knockon.schemas.tree import Change, Entry, Tree, parents_of
from knockon.text import listed
from knockon.workspace.blobs.encoding import digest

MAX_BYTES = 1_000_000
_MAX_FILES = 300
_MAX_SWAPS = 1000
_MAX_CHECKED = 500
_ALONE = Surroundings(plants=frozenset(), test_folders=(), loose_folders=())


class DryRun(Mapping[str, Entry]):
    """The tree as it would be. Nothing is written, and `tree` must not change meanwhile."""

    def __init__(self, tree: Tree, read: Callable[[str], bytes], drafts: Sequence[Draft]) -> None:
        self.obstacles: list[str] = []
        """Why some of the edits could not be tried."""
        self._tree = tree
        self._read = read
        self._contents: dict[str, bytes] = {}
        self._altered: dict[str, Entry | None] = {}
        self._entries: Mapping[str, Entry | None] = ChainMap(self._altered, tree)  # type: ignore[arg-type]
        for draft in drafts[:_MAX_FILES]:
            self._apply(draft)

    def __getitem__(self, path: str) -> Entry:
        if (entry := self._entries[path]) is None:
            raise KeyError(path)
        return entry

    def __iter__(self) -> Iterator[str]:
        return (path for path in self._entries if self._entries[path] is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def read(self, blob: str) -> bytes:
        return self._contents[blob] if blob in self._contents else self._read(blob)

    def is_new(self, blob: str) -> bool:
        return blob in self._contents

    def changes(self) -> list[Change]:
        changes = (
            Change(path=path, before=self._tree.get(path), after=after)
            for path, after in sorted(self._altered.items())
        )
        return [c for c in changes if c.before != c.after and not c.only_folder]

    def _apply(self, draft: Draft) -> None:
        path = draft.path
        if draft.content is not None or draft.swaps:
            self._rewrite(draft)
        if (draft.delete or draft.moved_to) and path in self:
            is_folder = self[path].kind == "folder"
            inside = [each for each in self if each.startswith(f"{path}/")] if is_folder else []
            for each in [path, *inside]:
                entry = self[each]
                self._altered[each] = None
                if draft.moved_to:
                    self._put(draft.moved_to + each.removeprefix(path), entry)

    def _rewrite(self, draft: Draft) -> None:
        path, old = draft.path, self.get(draft.path)
        too_large = (old and old.size > MAX_BYTES) or len(draft.content or "") > MAX_BYTES
        if too_large or len(draft.swaps) > _MAX_SWAPS or (old and old.kind != "file"):
            self.obstacles.append(f"The edit to {path} is too large to try out, or not to a file.")
            return
        text = draft.content or ""
        if draft.content is None and old:
            # These bytes must survive the round trip, which `as_text` does not promise.
            text = self.read(old.blob).decode(errors="surrogateescape")
        for swap in draft.swaps:
            swapped = _swapped(text, swap)
            if swapped is None or len(swapped) > 2 * MAX_BYTES:
                self.obstacles.append(f"The text to replace is not in {path}, so it may fail.")
                return
            text = swapped
        try:
            content = text.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            content = text.encode(errors="replace")
        blob = digest(content)
        self._contents[blob] = content
        mode = old.mode if old else 0o644
        self._put(path, Entry(kind="file", blob=blob, mode=mode, size=len(content)))

    def _put(self, path: str, entry: Entry) -> None:
        self._altered[path] = entry
        for folder in parents_of([path]):
            if folder not in self:
                self._altered[folder] = Entry(kind="folder")


def _swapped(text: str, swap: Swap) -> str | None:
    old, new = swap.old, swap.new
    if not old:
        return text + new
    if "\r\n" in text and "\r" not in old + new and ("\n" not in old or old not in text):
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    if old not in text and text.endswith(old.rstrip("\r\n")):
        old = old.rstrip("\r\n")  # A patch's last line has an end, even where the file's has none.
    count = text.count(old) if swap.everywhere else int(old in text)
    if not count or count * len(new) > 2 * MAX_BYTES:
        return None
    if swap.whole_word:
        return re.sub(rf"\b{re.escape(old)}\b", lambda _: new, text, count=count)
    return text.replace(old, new, count)


def foresee(dry_run: DryRun, dependents: Dependents, installed: Installed) -> list[str]:
    """Only what is new: a problem that the files have already is left out."""
    drafted = cache(lambda blob: scan(dry_run.read(blob)))
    before = Modules(dependents.tree, dependents.roots, dependents.outline, installed.aliases)
    after = Modules(
        dry_run,
        dependents.roots,
        lambda blob: drafted(blob) if dry_run.is_new(blob) else dependents.outline(blob),
        installed.aliases,
    )
    changes = dry_run.changes()
    foreseen = [
        f"This leaves {change.path} with a syntax error."
        for change in changes
        if _stops_parsing(change, dry_run, before, after)
    ]
    sources = [change.path for change in changes if change.path.endswith(".py")]
    reshaped = [
        path
        for path in sources
        if interface_of(before.outline(path)) != interface_of(after.outline(path))
    ]
    affected: dict[tuple[Literal["removal", "other"], str], list[str]] = {}
    for path in [*sources, *sorted(dependents.direct(reshaped) - {*sources})][:_MAX_CHECKED]:
        problems = FileCheck(path, after, installed, _ALONE).problems() if path in dry_run else []
        old = FileCheck(path, before, installed, _ALONE).problems() if problems else []
        for problem in problems:
            if all(problem.message != known.message for known in old):
                if removed := _removed(problem, reshaped, before, after):
                    affected.setdefault(("removal", removed), []).append(path)
                else:
                    affected.setdefault(("other", problem.message), []).append(path)
    for (kind, what), repeated in affected.items():
        paths = list(dict.fromkeys(repeated))
        if kind == "removal":
            users = "1 file imports" if len(paths) == 1 else f"{len(paths)} files import"
            foreseen.append(f"This removes {what}, which {users}: {listed(paths)}.")
        else:
            foreseen.append(f"An import in {listed(paths)} would fail. {what}.")
    return foreseen


def _stops_parsing(change: Change, dry_run: DryRun, before: Modules, after: Modules) -> bool:
    language = syntax.dialect_of(change.path)

    def parses(entry: Entry | None, modules: Modules) -> bool:
        if entry is None or entry.kind != "file" or entry.size > MAX_BYTES:
            return True
        if language in ("py", "pyi"):
            return modules.outline(change.path).parsed
        return syntax.check(dry_run.read(entry.blob), language) in (None, syntax.UNCHECKED)

    known = language in ("py", "pyi", "json", "jsonc", "toml", "yaml")
    return known and not parses(change.after, after) and parses(change.before, before)


def _removed(problem: BadImport, reshaped: Sequence[str], before: Modules, after: Modules) -> str:
    """What the edit takes away that the problem is about, if it does."""
    name = problem.name
    for path in reshaped:
        if path in problem.related and path in before.tree:
            outline = before.outline(path)
            if path not in after.tree:
                return path
            if name in outline.names or any(each.binds == name for each in outline.imports):
                return f"`{name}` from {path}"
    return ""
