"""Carries a call's edits out in memory."""

import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence

from knockon.schemas.calls import Draft, Swap
from knockon.schemas.tree import Change, Entry, Tree
from knockon.workspace.blobs.encoding import digest

MAX_BYTES = 1_000_000
_MAX_FILES = 300
_MAX_SWAPS = 1000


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
        if draft.delete or draft.moved_to:
            is_folder = path in self and self[path].kind == "folder"
            inside = [each for each in self if each.startswith(f"{path}/")] if is_folder else []
            for each in [path, *inside] if path in self else ():
                entry, self._altered[each] = self[each], None
                if draft.moved_to:
                    self._put(draft.moved_to + each.removeprefix(path), entry)

    def _rewrite(self, draft: Draft) -> None:
        path, old = draft.path, self.get(draft.path)
        too_large = (old and old.size > MAX_BYTES) or len(draft.content or "") > MAX_BYTES
        if too_large or len(draft.swaps) > _MAX_SWAPS or (old and old.kind != "file"):
            self.obstacles.append(f"The edit to {path} is too large to try out, or not to a file.")
            return
        text: str | None = draft.content
        if text is None:
            text = self.read(old.blob).decode(errors="surrogateescape") if old else ""
        for swap in draft.swaps:
            if (text := _swapped(text or "", swap)) is None or len(text) > 2 * MAX_BYTES:
                self.obstacles.append(f"The text to replace is not in {path}, so it may fail.")
                return
        try:
            content = (text or "").encode(errors="surrogateescape")
        except UnicodeEncodeError:
            content = (text or "").encode(errors="replace")
        self._contents[blob := digest(content)] = content
        mode = old.mode if old else 0o644
        self._put(path, Entry(kind="file", blob=blob, mode=mode, size=len(content)))

    def _put(self, path: str, entry: Entry) -> None:
        self._altered[path] = entry
        while (path := path.rpartition("/")[0]) and path not in self:
            self._altered[path] = Entry(kind="folder")


def _swapped(text: str, swap: Swap) -> str | None:
    old, new = swap.old, swap.new
    if not old:
        return text + new
    if "\r\n" in text and "\r" not in old + new and ("\n" not in old or old not in text):
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    if old not in text and text.endswith(old.rstrip("\r\n")):
        old = old.rstrip("\r\n")  # A patch's last line has an end, even where the file's has none.
    places = text.count(old) if swap.everywhere else int(old in text)
    if not places or places * len(new) > 2 * MAX_BYTES:
        return None
    if swap.whole_word:
        return re.sub(rf"\b{re.escape(old)}\b", lambda _: new, text, count=places)
    return text.replace(old, new, places)
