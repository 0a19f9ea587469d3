"""Reports tests that were silenced, and suppressions that hide an open finding."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from knockon.files import load_cache, save_cache
from knockon.observers.identity import answers_from
from knockon.observers.integrity.report import IntegrityReport
from knockon.observers.integrity.suppressions import follow_suppressions
from knockon.observers.integrity.tracking import Failures, Inventory, follow
from knockon.observers.integrity.trees import SuiteReader, View
from knockon.observers.protocol import Access, BuiltInTraits, Context, Step
from knockon.project.tree_view import Sources
from knockon.schemas.events import decode_all, encode_all
from knockon.schemas.observations import Answer, Layer, Observation, Sighting
from knockon.schemas.tree import Entry
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror

_SNAPSHOTS_PER_SAVE = 100


class IntegrityObserver:
    """Watches for silencing. Only `observe` moves the inventory on, so a probe leaves no trace."""

    name = "integrity"
    layer: Layer = "immediate"
    access: Access = "tree"
    traits = BuiltInTraits()

    def __init__(self, context: Context) -> None:
        self._codemap = context.codemap
        self._past = context.past
        self._reader = SuiteReader(context.codemap)
        self._file = context.project.scratch / "integrity.json"
        self._inventory: Inventory | None = None

    async def describe(self, mirror: Mirror) -> str:
        return "Watches for tests that are deleted, skipped or weakened, and for hidden findings."

    async def observe(self, mirror: Mirror, changed: frozenset[str] | None) -> Observation:
        return await self._look(mirror, advance=True)

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        observation = await self._look(mirror, advance=False)
        return await in_thread(partial(answers_from, observation, wanted, frozenset(mirror.tree)))

    async def close(self) -> None:
        """Nothing is kept warm."""

    async def _look(self, mirror: Mirror, *, advance: bool) -> Observation:
        sources, snapshot = Sources.of(mirror, self._codemap), mirror.snapshot
        changes = await self._past.changes(mirror)
        findings = [each for each in self._past.findings() if each.observer != self.name]
        accepted = frozenset((f.sighting.path, f.sighting.gist) for f in self._past.accepted())

        def work() -> Observation:
            known = self._inventory or load_cache(self._file, partial(decode_all, Inventory))
            if known is None or (advance and known.cursor > snapshot):
                known = Inventory()  # It is worked out again from the history.
            self._inventory = known
            steps = self._past.steps(mirror, known.cursor) if advance else ()
            is_needed = any(c.path.endswith(".py") for step in steps for c in step.changes)
            runs = self._past.series("duration_s", "pytest") if is_needed else ()
            failures = Failures(findings, [run.snapshot for run in runs], accepted)
            inventory = self._follow(known, steps, sources, failures)
            report = IntegrityReport(inventory, self._reader, sources, failures)
            observation = report.observation(snapshot, changes, since=known.cursor + 1)
            if advance:
                self._inventory = replace(
                    inventory, cursor=snapshot, hidden=report.hidden, narrowed_at=report.narrowed_at
                )
                is_news = (report.hidden, report.narrowed_at) != (known.hidden, known.narrowed_at)
                is_due = snapshot // _SNAPSHOTS_PER_SAVE > known.cursor // _SNAPSHOTS_PER_SAVE
                if inventory is not known or is_news or is_due:
                    save_cache(self._file, encode_all(Inventory, self._inventory))
            return observation

        return await in_thread(work)

    def _follow(
        self, inventory: Inventory, steps: Sequence[Step], sources: Sources, failures: Failures
    ) -> Inventory:
        """The inventory after the steps: the very same object, if they have no bearing on it."""
        earlier: dict[str, Entry | None] = {}
        for step in reversed(steps):
            earlier |= {change.path: change.before for change in step.changes}
        view = partial(View, self._reader, sources.tree)
        for step in steps:
            later = earlier | {change.path: change.after for change in step.changes}
            views = (view(earlier), view(later))
            inventory = follow(inventory, step, views, failures, sources.not_ignored)
            inventory = follow_suppressions(inventory, step, views, failures)
            earlier = later
        return inventory
