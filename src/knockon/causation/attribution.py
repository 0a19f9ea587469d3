"""Gathers the evidence on new findings and names their likely causes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial

from knockon.causation.edits import Edit, read_edit, words
from knockon.causation.estimate import Evidence, Suspect, estimate
from knockon.codemap.codemap import CodeMap
from knockon.errors import KnockonError
from knockon.observers.project import Project
from knockon.schemas.records import Cause, Finding, Snapshot
from knockon.schemas.sightings import Sighting
from knockon.schemas.tree import Entry, Tree
from knockon.store.catalog import Catalog
from knockon.workspace.blobs import Blobs
from knockon.workspace.history import History
from knockon.workspace.mirror import Mirror

_MAX_CAUSES = 5
_MAX_EDITS = 300


class Attributor:
    def __init__(
        self, history: History, catalog: Catalog, blobs: Blobs, codemap: CodeMap, project: Project
    ) -> None:
        self._history = history
        self._catalog = catalog
        self._blobs = blobs
        self._codemap = codemap
        self._project = project
        self._edits = lru_cache(maxsize=256)(self._read_edits)

    async def roots(self, mirror: Mirror) -> tuple[str, ...]:
        try:
            return self._project.import_roots(await self._project.interpreter(), mirror)
        except KnockonError:
            return ("src", "")

    def estimate(
        self, findings: Sequence[Finding], tree: Tree, roots: Sequence[str]
    ) -> list[Finding]:
        """The findings with their causes. `tree` is where they were seen. It blocks."""
        estimated = []
        for finding, causes in zip(findings, self.rank(findings, tree, roots), strict=True):
            if finding.verdict == "estimated":
                finding = replace(
                    finding,
                    causes=tuple(causes[:_MAX_CAUSES]),
                    in_progress=self._is_in_progress(finding, tree),
                )
            estimated.append(finding)
        return estimated

    def rank(
        self, findings: Sequence[Finding], tree: Tree, roots: Sequence[str]
    ) -> list[list[Cause]]:
        """For each finding, every action since it was last absent, most likely first."""
        reach = cache(self._codemap.graph(tree, roots).reach)
        suspects = cache(self._suspects)
        record = cache(self._record)
        return [
            estimate(
                Evidence(
                    sighting=f.sighting,
                    reach=reach(f.sighting.path) if _is_python(f.sighting.path, tree) else {},
                    nearby=self._nearby(f.sighting, tree),
                    record=partial(record, f.sighting.path),
                ),
                suspects(f.absent_at, f.seen_at),
            )
            for f in findings
        ]

    def _suspects(self, absent_at: int, seen_at: int) -> list[Suspect]:
        deeds: dict[str, list[Snapshot]] = {}
        for snapshot in self._history.between(absent_at, seen_at):
            for action in () if snapshot.arrival else snapshot.actions:
                deeds[action] = [*deeds.pop(action, ()), snapshot]
        return [
            Suspect(
                action=action,
                edits=tuple(edit for s in snapshots for edit in self._edits(s.id)),
                packages=tuple(package for s in snapshots for package in s.packages),
            )
            for action, snapshots in deeds.items()
        ]

    def _read_edits(self, snapshot: int) -> list[Edit]:
        changes = [
            c for c in self._history.changes(self._history.snapshot(snapshot)) if not c.only_folder
        ]
        return [
            read_edit(change, self._blobs, self._codemap)
            if position < _MAX_EDITS
            else Edit(path=change.path, verb="changed")
            for position, change in enumerate(changes)
        ]

    def _record(self, victim: str, path: str) -> float:
        edits, guilty, broke = self._catalog.record_of(path, victim)
        return round(min(1, (guilty + 2 * broke) / (edits + 2)), 3)

    def _nearby(self, sighting: Sighting, tree: Tree) -> frozenset[str]:
        if not _is_python(sighting.path, tree):
            return frozenset()
        blob = tree[sighting.path].blob
        symbol = self._codemap.outline(blob).symbol(sighting.symbol)
        line = sighting.line or 1
        first, last = (symbol.first_line, symbol.last_line) if symbol else (line, line)
        lines = self._blobs.get(blob).splitlines()[first - 1 : last]
        return words(b"\n".join(lines).decode("utf-8", "replace"))

    def _is_in_progress(self, finding: Finding, tree: Tree) -> bool:
        """Whether it is a test that was written, or rewritten on its own, since it last passed."""
        sighting = finding.sighting
        if sighting.rule not in ("failed", "collection"):
            return False
        for snapshot in self._history.between(finding.absent_at, finding.seen_at):
            changes = self._history.changes(snapshot)
            change = next((c for c in changes if c.path == sighting.path), None)
            if change is None or snapshot.arrival or not _is_test_file(change.path):
                continue
            if change.before is None:
                moved = any(c.after is None and _is_test_file(c.path) for c in changes)
                return not moved
            before, after = (
                self._digest(e, sighting.symbol) for e in (change.before, change.after)
            )
            alone = all(_is_test_file(c.path) for c in changes if not c.only_folder)
            if after and before != after and (alone or not before):
                return True
        return False

    def _digest(self, entry: Entry | None, name: str) -> str:
        is_file = entry is not None and entry.kind == "file"
        symbol = self._codemap.outline(entry.blob).symbol(name) if entry and is_file else None
        return symbol.digest if symbol else ""


def _is_python(path: str, tree: Tree) -> bool:
    return path.endswith((".py", ".pyi")) and path in tree and tree[path].kind == "file"


def _is_test_file(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name.startswith("test") or name.endswith("_test.py")
