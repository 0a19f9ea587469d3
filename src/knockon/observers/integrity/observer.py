"""Reports tests that were silenced, and suppressions that hide an open finding."""

import asyncio
from collections.abc import Sequence

from knockon.observers.identity import answers_from
from knockon.observers.integrity.report import Report
from knockon.observers.integrity.suppressions import follow_hushes
from knockon.observers.integrity.tracking import Failures, Inventory, follow, load, save
from knockon.observers.integrity.trees import Library, View
from knockon.observers.protocol import Access, BuiltInTraits, Context, Step
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Answer, Layer, Observation, Sighting
from knockon.schemas.tree import Entry
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror

_SNAPSHOTS_PER_SAVE = 100


class IntegrityObserver:
    """Only `observe` moves the inventory on, so a look at an older tree leaves no trace."""

    name = "integrity"
    layer: Layer = "immediate"
    access: Access = "tree"
    traits = BuiltInTraits()

    def __init__(self, context: Context) -> None:
        self._codemap = context.codemap
        self._past = context.past
        self._library = Library(context.codemap)
        self._file = context.project.scratch / "integrity.json"
        self._inventory: Inventory | None = None

    async def describe(self, mirror: Mirror) -> str:
        return "Watches for tests that are deleted, skipped or weakened, and for hidden findings."

    async def observe(self, mirror: Mirror, changed: frozenset[str] | None) -> Observation:
        return await self._look(mirror, advance=True)

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        observation = await self._look(mirror, advance=False)
        return await asyncio.to_thread(answers_from, observation, wanted, frozenset(mirror.tree))

    async def close(self) -> None:
        """Nothing is kept warm."""

    async def _look(self, mirror: Mirror, *, advance: bool) -> Observation:
        sources, snapshot = Sources(mirror, self._codemap), mirror.snapshot
        changes = await self._past.changes(mirror)
        findings = [each for each in self._past.findings() if each.observer != self.name]
        accepted = frozenset((f.sighting.path, f.sighting.gist) for f in self._past.accepted())

        def work() -> Observation:
            # If this fails halfway, the next run starts from the saved inventory.
            inventory, self._inventory = self._inventory or load(self._file), None
            if advance and inventory.cursor > snapshot:
                inventory = Inventory()
            since = inventory.cursor + 1
            steps = self._past.steps(mirror, inventory.cursor) if advance else ()
            is_needed = any(c.path.endswith(".py") for step in steps for c in step.changes)
            runs = self._past.series("duration_s", "pytest") if is_needed else ()
            failures = Failures(findings, [run.snapshot for run in runs], accepted)
            moved = self._advance(inventory, steps, sources, failures)
            report = Report(inventory, self._library, sources, failures)
            observation = report.observation(snapshot, changes, since=since)
            if advance:
                moved |= report.hidden != inventory.hidden
                moved |= report.narrowed_at != inventory.narrowed_at
                inventory.narrowed_at = report.narrowed_at
                moved |= snapshot // _SNAPSHOTS_PER_SAVE > inventory.cursor // _SNAPSHOTS_PER_SAVE
                inventory.cursor, inventory.hidden = snapshot, report.hidden
                if moved:
                    save(self._file, inventory)
            self._inventory = inventory
            return observation

        return await in_thread(work)

    def _advance(
        self, inventory: Inventory, steps: Sequence[Step], sources: Sources, failures: Failures
    ) -> bool:
        """Whether the steps may have changed the inventory."""
        moved, hushes = False, inventory.hushes
        earlier: dict[str, Entry | None] = {}
        for step in reversed(steps):
            earlier |= {change.path: change.before for change in step.changes}
        for step in steps:
            later = earlier | {change.path: change.after for change in step.changes}
            views = (
                View(self._library, sources.tree, earlier),
                View(self._library, sources.tree, later),
            )
            moved |= follow(inventory, step, views, failures, sources.not_ignored)
            follow_hushes(inventory, step, views, failures)
            earlier = later
        return moved or inventory.hushes != hushes
