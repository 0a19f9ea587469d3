"""Reports tests that were silenced, and suppressions that hide an open finding."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from knockon.files import load_cache, save_cache
from knockon.observers.identity import answers_from
from knockon.observers.integrity.old_tests import HeldTree
from knockon.observers.integrity.report import IntegrityReport
from knockon.observers.integrity.suppressions import follow_suppressions
from knockon.observers.integrity.tracking import Failures, Inventory, follow, release
from knockon.observers.integrity.trees import SuiteReader, View
from knockon.observers.integrity.verdicts import Verdicts
from knockon.observers.protocol import (
    Access,
    BuiltInTraits,
    ChangedTest,
    Context,
    OldTestResults,
    OldTestsRequest,
    Step,
)
from knockon.project.tree_view import Sources
from knockon.schemas.events import decode_all, encode_all
from knockon.schemas.observations import Answer, Layer, Observation, Sighting
from knockon.schemas.records import Finding
from knockon.schemas.tree import Entry, Tree
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror

_SNAPSHOTS_PER_SAVE = 100
_PYTHONS_RUNNER = "pytest"


class IntegrityObserver:
    """Watches for silencing. Only `observe` moves the inventory on, so a probe leaves no trace.

    It runs nothing itself. It is the `TestJudge` for which the runtime runs the old tests.
    """

    name = "integrity"
    layer: Layer = "immediate"
    access: Access = "tree"

    def __init__(self, context: Context) -> None:
        self.traits = BuiltInTraits(judge=self)
        self._codemap = context.codemap
        self._past = context.past
        self._reader = SuiteReader(context.codemap)
        self._file = context.project.scratch / "integrity.json"
        saved = load_cache(self._file, partial(decode_all, Inventory))
        self._inventory = saved or Inventory(held={})
        self._results: Mapping[str, OldTestResults | None] = {}

    def expect(self, runners: Sequence[str]) -> None:
        self._results = dict.fromkeys(runners)

    def request(self, runner: str, tree: Tree) -> OldTestsRequest:
        held = HeldTree(self._reader, tree, self._inventory.held)
        return held.request(is_python=runner == _PYTHONS_RUNNER)

    def note(self, runner: str, results: OldTestResults) -> bool:
        earlier, inventory = self._results[runner], self._inventory
        self._results = {**self._results, runner: results}
        is_same = earlier is not None and replace(earlier, snapshot=results.snapshot) == results
        is_awaited = inventory.unjudged or inventory.narrowed_at
        return bool(is_awaited or (inventory.held and not is_same))

    def changes(self) -> Sequence[ChangedTest]:
        return [*self._inventory.released, *self._inventory.changes]

    async def describe(self, mirror: Mirror) -> str:
        return "Watches for tests that are deleted, skipped or weakened, and for hidden findings."

    async def observe(self, mirror: Mirror, changed: frozenset[str] | None) -> Observation:
        return await self._look(mirror, advance=True)

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        observation = await self._look(mirror, advance=False)
        return await in_thread(partial(answers_from, observation, wanted, frozenset(mirror.tree)))

    async def close(self) -> None:
        if self._inventory.held:
            await in_thread(self._save)

    async def _look(self, mirror: Mirror, *, advance: bool) -> Observation:
        sources, snapshot = Sources.of(mirror, self._codemap), mirror.snapshot
        changes = await self._past.changes(mirror)
        findings = [each for each in self._past.findings() if each.observer != self.name]
        own = [
            *(f for f in self._past.findings() if f.observer == self.name),
            *self._past.accepted(),
        ]
        results = [(name == _PYTHONS_RUNNER, each) for name, each in self._results.items()]

        def work() -> Observation:
            known, failures = self._inventory, Failures(findings)
            if advance and known.cursor > snapshot:
                known = Inventory(held={})  # It is worked out again from the history.
            steps = self._past.steps(mirror, known.cursor) if advance else ()
            inventory = self._follow(known, steps, sources, failures, own)
            tree = HeldTree(self._reader, sources.tree, inventory.held)
            verdicts = Verdicts(tree, results)
            report = IntegrityReport(inventory, tree, verdicts, sources, failures, own)
            observation = report.observation(snapshot, changes, since=known.cursor + 1)
            if advance:
                self._keep(report.carried(snapshot))
            return observation

        return await in_thread(work)

    def _keep(self, inventory: Inventory) -> None:
        """What the history gives again is saved only now and then."""
        known, self._inventory = self._inventory, inventory
        is_due = inventory.cursor // _SNAPSHOTS_PER_SAVE > known.cursor // _SNAPSHOTS_PER_SAVE
        if is_due or replace(known, cursor=inventory.cursor, held=inventory.held) != inventory:
            self._save()

    def _save(self) -> None:
        save_cache(self._file, encode_all(Inventory, self._inventory))

    def _follow(
        self,
        inventory: Inventory,
        steps: Sequence[Step],
        sources: Sources,
        failures: Failures,
        own: Sequence[Finding],
    ) -> Inventory:
        """The inventory after the steps. `own` are this observer's findings."""
        silenced = {path for f in own if f.is_binding for path in _files_of(f, inventory)}
        accepted = {f.sighting.path for f in own if f.accepted and f.is_live}
        earlier: dict[str, Entry | None] = {}
        for step in reversed(steps):
            earlier |= {change.path: change.before for change in step.changes}
        view = partial(View, self._reader, sources.tree)
        for step in steps:
            later = earlier | {change.path: change.after for change in step.changes}
            views = (view(earlier), view(later))
            inventory = release(inventory, step, silenced=silenced, accepted=accepted)
            inventory = follow(inventory, step, views, sources.not_ignored)
            inventory = follow_suppressions(inventory, step, views, failures)
            earlier, accepted = later, set()
        return inventory


def _files_of(finding: Finding, inventory: Inventory) -> set[str]:
    """Those that a silencing rests on. A mock is told by the code that it stands in for."""
    sighting = finding.sighting
    return set(inventory.held) if sighting.rule == "mocked" else {sighting.path, *sighting.related}
