"""Gathers the evidence on findings from the history, for the estimate and for replay."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import product

from knockon.causation.edits import Edit, read_edit, words
from knockon.causation.estimate import Evidence, Suspect, estimate
from knockon.causation.provenance import Provenance
from knockon.causation.search import Timeline
from knockon.causation.window import Span, Window
from knockon.codemap.codemap import CodeMap
from knockon.errors import KnockonError
from knockon.project.file_kinds import is_test_file
from knockon.project.project import Project
from knockon.schemas.observations import Reach, Sighting
from knockon.schemas.records import MAX_CAUSES, Cause, Finding, Snapshot
from knockon.schemas.tree import Entry, Tree
from knockon.store.catalog import Catalog
from knockon.text import as_text
from knockon.workspace.blobs.blobs import Blobs, MissingBlobError
from knockon.workspace.mirror.mirror import Mirror
from knockon.workspace.snapshots import Snapshots

Ranker = Callable[[Finding, Reach], list[Cause]]
Weigher = Callable[[Finding, Reach, Sequence[Suspect]], list[Cause]]

_MAX_EDITS = 300
_MAX_EARLIER_EDITS = 100
_OF_TESTS = ("failed", "collection", "missing-module", "missing-name")
"""The last two are what a test that was written before its code shows at once."""


class Attributor:
    """The reader of evidence from snapshots. All but `roots` may be slow, so use a thread."""

    def __init__(
        self,
        snapshots: Snapshots,
        catalog: Catalog,
        blobs: Blobs,
        codemap: CodeMap,
        project: Project,
    ) -> None:
        self._snapshots = snapshots
        self._catalog = catalog
        self._blobs = blobs
        self._codemap = codemap
        self._project = project
        self._edit = lru_cache(maxsize=4096)(partial(read_edit, blobs=blobs))
        self.provenance = Provenance(snapshots, catalog, blobs)

    def window(self, span: Span) -> Window:
        return Window(self._snapshots, self.provenance, self._blobs, span)

    async def roots(self, mirror: Mirror) -> tuple[str, ...]:
        try:
            return self._project.roots_of(await self._project.interpreter(), mirror.tree)
        except KnockonError:
            return ("src", "")

    def estimate(
        self,
        findings: Sequence[Finding],
        reaches: Sequence[Reach],
        tree: Tree,
        roots: Sequence[str],
    ) -> list[Finding]:
        """The findings with their likely causes. `tree` is where they were seen."""
        rank = self.ranker(tree, roots)
        estimated = []
        for finding, reached in zip(findings, reaches, strict=True):
            if finding.verdict == "estimated":
                causes = tuple(rank(finding, reached)[:MAX_CAUSES])
                snapshots = self._straight(Span.of(finding))
                in_progress = self.wrote_test(finding.sighting, snapshots)
                finding = replace(finding, causes=causes, in_progress=in_progress)
            estimated.append(finding)
        return estimated

    def ranker(self, tree: Tree, roots: Sequence[str]) -> Ranker:
        """Ranks every action since a finding was last absent. `tree` must not change meanwhile."""
        weigh, suspects = self.weigher(tree, roots), cache(self._suspects)
        return lambda finding, reached: weigh(finding, reached, suspects(Span.of(finding)))

    def weigher(self, tree: Tree, roots: Sequence[str]) -> Weigher:
        """The same for suspects of the caller's choice, such as one action's hunks."""
        reach = cache(self._codemap.graph(tree, roots).reach)
        record = cache(self._guilt_rate)

        def weigh(finding: Finding, reached: Reach, suspects: Sequence[Suspect]) -> list[Cause]:
            sighting = finding.sighting
            evidence = Evidence(
                sighting=sighting,
                reach=reach(sighting.path) if _is_python(sighting.path, tree) else {},
                reached=reached,
                nearby=self._nearby(sighting, tree),
                record=partial(record, sighting.path),
            )
            return estimate(evidence, suspects)

        return weigh

    def timeline(self, window: Window) -> Timeline:
        """The window's steps for a search, without the weights, which differ for each finding."""
        by_path: dict[str, list[tuple[int, Edit]]] = {}
        rewrites = set()
        files = {}
        for n, step in window.steps.items():
            edits = self._edits_in(step.snapshots)
            files[n] = frozenset(edit.path for edit in edits)
            for edit in edits:
                earlier = by_path.setdefault(edit.path, [])
                recent = earlier[-_MAX_EARLIER_EDITS:]
                rewrites |= {(m, n) for m, other in recent if m < n and edit.rewrites(other)}
                earlier.append((n, edit))
        return Timeline(weights={}, rewrites=frozenset(rewrites), files=files)

    def outdated(self, findings: Sequence[Finding], snapshot: int, *, tests: bool) -> list[Finding]:
        """Those whose guilty lines were rewritten, and not just moved, after they were judged.

        A test can be mended on another line, so with `tests` any edit to that file counts.
        """

        @cache
        def rewritten(action: str, path: str, since: int) -> bool:
            own = self._edits_in(self._catalog.snapshots_of(action))
            guilty = [edit for edit in own if edit.path == path]
            for later in self._snapshots.between(since, snapshot):
                edits = self._edits(later)
                moved = frozenset().union(*(e.written for e in edits if e.path != path))
                here = (e for e in edits if e.path == path and not e.inert)
                unmoved = (old for old in guilty if not (old.written and old.written <= moved))
                if any(tests or new.rewrites(old) for new, old in product(here, unmoved)):
                    return True
            return False

        return [
            finding
            for finding in findings
            if any(
                rewritten(c.action, c.chain[0], finding.seen_at) for c in finding.causes if c.chain
            )
        ]

    def was_added(self, path: str, window: Window) -> bool:
        delta = self._snapshots.delta(window.floor, window.snapshot(window.last))
        return any(change.path == path and change.before is None for change in delta)

    def wrote_test(self, sighting: Sighting, snapshots: Sequence[Snapshot]) -> bool:
        """Whether these snapshots wrote the failing test, or rewrote it and nothing but tests."""
        # A file in which a test ran is a test file, whatever its name.
        in_test_file = sighting.rule == "failed" or is_test_file(sighting.path)
        if sighting.rule not in _OF_TESTS or not in_test_file:
            return False
        for snapshot in snapshots:
            changes = [c for c in self._snapshots.changes(snapshot) if not c.only_folder]
            change = next((c for c in changes if c.path == sighting.path), None)
            if change is None or snapshot.arrival:
                continue
            if change.before is None:
                return not any(c.after is None and is_test_file(c.path) for c in changes)
            try:
                before = self._digest(change.before, sighting.symbol)
                after = self._digest(change.after, sighting.symbol)
            except MissingBlobError:
                continue
            only_tests = all(c is change or is_test_file(c.path) for c in changes)
            if after and before != after and (only_tests or not before):
                return True
        return False

    def _straight(self, span: Span) -> Sequence[Snapshot]:
        return self.provenance.history(span.absent_at, span.seen_at, span.reverts).snapshots

    def _suspects(self, span: Span) -> list[Suspect]:
        by_action: dict[str, list[Snapshot]] = {}
        for snapshot in self._straight(span):
            # The last counts as the latest, and a call should lead the person that it shares with.
            for action in () if snapshot.arrival else reversed(snapshot.actions):
                by_action[action] = [*by_action.pop(action, ()), snapshot]
        return [
            Suspect(
                action=action,
                edits=tuple(self._edits_in(snapshots)),
                packages=tuple(package for s in snapshots for package in s.packages),
            )
            for action, snapshots in by_action.items()
        ]

    def _edits_in(self, snapshots: Sequence[Snapshot]) -> list[Edit]:
        return [edit for snapshot in snapshots for edit in self._edits(snapshot)]

    def _edits(self, snapshot: Snapshot) -> list[Edit]:
        changes = self._snapshots.changes(snapshot)
        return [
            self._edit(change)
            if position < _MAX_EDITS
            else Edit(path=change.path, verb="changed", before=change.before, after=change.after)
            for position, change in enumerate(c for c in changes if not c.only_folder)
        ]

    def _guilt_rate(self, broken: str, path: str) -> float:
        edits, guilty, broke = self._catalog.record_of(path, broken)
        return round(min(1, (guilty + 2 * broke) / (edits + 2)), 3)

    def _nearby(self, sighting: Sighting, tree: Tree) -> frozenset[str]:
        if not _is_python(sighting.path, tree):
            return frozenset()
        blob = tree[sighting.path].blob
        symbol = self._codemap.outline(blob).symbol(sighting.symbol)
        line = sighting.line or 1
        first, last = (symbol.first_line, symbol.last_line) if symbol else (line, line)
        lines = self._blobs.get(blob).splitlines()[first - 1 : last]
        return words(as_text(b"\n".join(lines)))

    def _digest(self, entry: Entry | None, name: str) -> str:
        if entry is None or entry.kind != "file":
            return ""
        symbol = self._codemap.outline(entry.blob).symbol(name)
        return symbol.digest if symbol else ""


def _is_python(path: str, tree: Tree) -> bool:
    return path.endswith((".py", ".pyi")) and path in tree and tree[path].kind == "file"
