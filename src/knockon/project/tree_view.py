"""A tree held still, so that a thread can work on it after the mirror has moved on."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from knockon.codemap.codemap import CodeMap
from knockon.codemap.parsing import decode
from knockon.files import read_small
from knockon.project.settings_files import table
from knockon.schemas.observations import Severity, Sighting, fingerprint, gist
from knockon.schemas.toml import read_toml
from knockon.schemas.tree import Tree
from knockon.text import as_text
from knockon.threads import giving_way
from knockon.workspace.ignore import IgnoreMatcher, Ignores
from knockon.workspace.mirror.mirror import Mirror


@dataclass(frozen=True, eq=False)
class Sources:
    """The files of a mirror's tree, read by their content."""

    tree: Tree
    root: Path
    view: Path
    """`root`, as the programs that run there see it."""
    workspace: Path
    codemap: CodeMap

    @classmethod
    def of(cls, mirror: Mirror, codemap: CodeMap) -> "Sources":
        return cls(dict(mirror.tree), mirror.root, mirror.view, mirror.workspace, codemap)

    @cached_property
    def _spellings(self) -> list[str]:
        return sorted({str(self.root), str(self.view)}, key=len)[::-1]

    def paths(self, *suffixes: str) -> list[str]:
        """The files with these endings, sorted, those whose content was not captured too."""
        return sorted(
            path
            for path, entry in giving_way(self.tree.items())
            if path.endswith(suffixes) and entry.kind in ("file", "uncaptured")
        )

    def is_file(self, path: str) -> bool:
        return path in self.tree and self.tree[path].kind == "file"

    def read(self, path: str) -> bytes:
        """A file's content; empty if there is no such file."""
        return self.codemap.read(self.tree[path].blob) if self.is_file(path) else b""

    def text(self, path: str) -> str:
        """A settings file's text; empty if there is no such file."""
        return as_text(self.read(path))

    def tool_table(self, path: str, tool: str) -> dict[str, Any] | None:
        """`[tool.<tool>]` of a pyproject.toml. Raises `ValueError` if it is there but broken."""
        text = self.text(path)
        try:
            found = table(read_toml(text), "tool").get(tool)
        except ValueError:
            if f"tool.{tool}" in text:
                raise
            return None
        return found if isinstance(found, dict) else None

    def relative(self, printed: str) -> str:
        """The tree's name for a path that a tool printed. One outside stays as it is."""
        path = os.path.normpath(printed)
        for root in self._spellings:
            path = path.removeprefix(f"{root}/")
        return path

    def scrub(self, text: str) -> str:
        """`text` with the mirror's paths made relative to the workspace."""
        for root in self._spellings:
            text = text.replace(f"{root}/", "").replace(root, ".")
        return text

    def not_ignored(self, paths: Iterable[str]) -> list[str]:
        """Those of `paths` that git would not ignore. It ignores no file that it tracks."""
        local_rules = as_text(read_small(self.workspace / ".git/info/exclude"))
        matcher = IgnoreMatcher(self.text, [local_rules])
        asked = list(paths)
        ignored = {path for path in giving_way(asked) if matcher.covers(path)}
        if ignored:
            ignored -= Ignores(self.workspace).tracked_among(ignored)
        return [path for path in asked if path not in ignored]

    def sighting(
        self,
        path: str,
        line: int | None,
        *,
        rule: str,
        message: str,
        severity: Severity,
        identity: str = "",
        detail: str = "",
        related: Iterable[str] = (),
        score: float | None = None,
        advice: bool = False,
    ) -> Sighting:
        """A sighting in a text file. `identity` stands in for a message that may vary."""
        blob, is_python = self.tree[path].blob, path.endswith((".py", ".pyi"))
        message = " ".join(self.scrub(message).split())
        return Sighting(
            rule=rule,
            path=path,
            symbol=self.codemap.outline(blob).enclosing(line or 0) if is_python else "",
            gist=gist(self.scrub(identity) or message),
            source=fingerprint(self.line(path, line)),
            subject=f"{path}:{line}" if line else path,
            line=line,
            message=message[:500],
            detail=self.scrub(detail)[:2000],
            severity=severity,
            related=tuple(other for other in dict.fromkeys(related) if other != path),
            score=score,
            advice=advice,
        )

    def line(self, path: str, line: int | None) -> str:
        """The line's text, stripped; empty if there is no such line."""
        lines = _lines(self.codemap, self.tree[path].blob)
        return lines[line - 1].strip() if line and 0 < line <= len(lines) else ""


@lru_cache(maxsize=16)
def _lines(codemap: CodeMap, blob: str) -> list[str]:
    return decode(codemap.read(blob)).split("\n")
