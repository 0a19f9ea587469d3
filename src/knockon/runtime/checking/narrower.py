"""Narrows one observer's confirmed findings to their guilty hunks, and follows those."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from knockon.causation.edits import Edit, read_edit
from knockon.causation.estimate import Suspect
from knockon.causation.evidence import Attributor, Weigher
from knockon.causation.narrowing import Hunks, fewest
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.ledger import Ledger
from knockon.runtime.checking.runner import ObserverRunner
from knockon.runtime.state import State
from knockon.schemas.observations import Answer, Presence, Sighting, Trial
from knockon.schemas.records import MAIN, Cause, Finding, GuiltyHunk, WrittenHunk, culprits
from knockon.threads import give_way, in_thread
from knockon.workspace.blobs.blobs import MissingBlobError
from knockon.workspace.undo.written_hunks import WrittenHunks

_MAX_A_RUN = 500
_MAX_CHANGED = 2000
_MAX_WEIGHED = 300
_MAX_HINTS = 3
_HUNG_LIMIT_S = 5
_Taken = frozenset[WrittenHunk]


@dataclass(frozen=True, slots=True)
class _Work:
    """What one guilty action changed."""

    edits: dict[WrittenHunk, Edit]
    """Each hunk that an experiment can take out, summed up."""
    is_whole: bool
    """Those are all that it changed."""


class _HunkExperiments:
    """The experiments on one snapshot for findings with the same causes, which share the runs."""

    def __init__(
        self,
        runner: ObserverRunner,
        written: WrittenHunks,
        snapshot: int,
        known: Sequence[Sighting],
    ) -> None:
        self.snapshot = snapshot
        self._runner = runner
        self._written = written
        self._known = known
        self._answers: dict[tuple[str, _Taken, Trial], Answer] = {}

    async def answer(self, company: Sequence[Finding], taken: _Taken, how: Trial) -> Answer:
        """For the first of `company`. A run answers for the others too."""
        if (company[0].id, taken, how) not in self._answers:
            due = [each for each in company if (each.id, taken, how) not in self._answers]
            answers = await self._run([each.sighting for each in due], taken, how)
            for finding, answer in zip(due, answers, strict=True):
                self._answers[finding.id, taken, how] = answer
        return self._answers[company[0].id, taken, how]

    async def removable(self, hunks: Sequence[WrittenHunk]) -> list[WrittenHunk]:
        """Those that no later work is in the way of."""
        await self._runner.show(self.snapshot)
        plan = partial(
            self._written.plan_without, last=self.snapshot, tree=self._runner.mirror.tree
        )

        def find() -> list[WrittenHunk]:
            made = [hunk for hunk in hunks if hunk.snapshot <= self.snapshot]
            if not (made and plan(made).conflicts):
                return made
            return [hunk for hunk in made[:_MAX_WEIGHED] if not plan([hunk]).conflicts]

        return await in_thread(find)

    async def _run(self, wanted: Sequence[Sighting], taken: _Taken, how: Trial) -> Sequence[Answer]:
        runner, snapshot = self._runner, self.snapshot
        if not taken:
            return await runner.probe_tree(snapshot, (), wanted, self._known, how)
        await runner.show(snapshot)
        tree = runner.mirror.tree
        plan = await in_thread(lambda: self._written.plan_without(taken, snapshot, tree))
        if plan.conflicts:
            return [Answer(presence="unknown")] * len(wanted)
        return await runner.probe_tree(snapshot, plan.changes, wanted, self._known, how)


class _Narrowing:
    """The search for the guilty hunks of findings that have the same causes."""

    def __init__(
        self,
        runner: ObserverRunner,
        written: WrittenHunks,
        work: dict[str, _Work],
        weigh: Weigher,
        trees: Sequence[_HunkExperiments],
    ) -> None:
        """`trees` are tried in turn, since later work may have rewritten the guilty lines."""
        self._runner = runner
        self._written = written
        self._work = work
        self._weigh = weigh
        self._trees = trees
        self._found: dict[_Taken, tuple[GuiltyHunk, ...]] = {}

    async def causes(self, company: Sequence[Finding]) -> tuple[Cause, ...]:
        """Those of the first of `company`, with hunks if every one of them could be narrowed."""
        finding = company[0]
        # The first of many failing tests goes alone, and the others mostly need only its answer.
        if finding.sighting.hung or not (self._found or self._runner.repeatable):
            company = company[:1]
        causes = [await self._narrowed(cause, company) for cause in finding.causes]
        return tuple(causes) if all(cause.hunks for cause in causes) else finding.causes

    async def _narrowed(self, cause: Cause, company: Sequence[Finding]) -> Cause:
        finding, work = company[0], self._work[cause.action]
        hunks = list(work.edits)
        if work.is_whole and len(hunks) == 1:  # The verdict's own experiments were about this.
            return replace(cause, hunks=await self._located(hunks, finding.seen_at), whole=True)
        suspects = [Suspect(action=str(n), edits=(work.edits[h],)) for n, h in enumerate(hunks)]
        reached = await self._runner.reach(finding.sighting)
        ranked = await in_thread(lambda: self._weigh(finding, reached, suspects))
        effects = {hunks[int(each.action)]: each for each in ranked}
        for tree in self._trees:
            if guilty := await self._search(tree, list(effects), work, company):
                return replace(
                    cause,
                    hunks=await self._located(guilty, finding.seen_at),
                    whole=work.is_whole and len(guilty) == len(hunks),
                    mechanism=effects[guilty[0]].mechanism,
                    chain=effects[guilty[0]].chain,
                )
        return cause

    async def _located(self, hunks: list[WrittenHunk], snapshot: int) -> tuple[GuiltyHunk, ...]:
        key = frozenset(hunks)
        if key not in self._found:
            self._found[key] = await in_thread(lambda: self._written.located(hunks, snapshot))
        return self._found[key]

    async def _search(
        self,
        tree: _HunkExperiments,
        ranked: Sequence[WrittenHunk],
        work: _Work,
        company: Sequence[Finding],
    ) -> list[WrittenHunk]:
        """The guilty among `ranked`, likeliest first; none if this tree does not show them."""
        hunks = await tree.removable(ranked)
        how = await self._how_it_fails(tree, company) if hunks else None
        if how is None:
            return []
        others = [hunk for each in self._work.values() if each is not work for hunk in each.edits]

        async def presence(taken: _Taken) -> Presence:
            return (await tree.answer(company, taken, how)).presence

        # Where each of several actions makes it fail, the others have to stay out meanwhile.
        aside: _Taken = frozenset()
        if others and await presence(frozenset(hunks)) != "absent":
            aside = frozenset(await tree.removable(others))
            if await presence(aside) != "present":
                return []

        async def passes(numbers: Hunks) -> bool:
            return await presence(aside.union(hunks[n] for n in numbers)) == "absent"

        usable = [found for found in reversed(self._found) if found.issubset(hunks)]
        hints = [frozenset(map(hunks.index, found)) for found in usable[:_MAX_HINTS]]
        numbers = await fewest([work.edits[hunk].words for hunk in hunks], passes, hints)
        return [hunks[n] for n in sorted(numbers or ())]

    async def _how_it_fails(
        self, tree: _HunkExperiments, company: Sequence[Finding]
    ) -> Trial | None:
        """A pass without some hunks proves nothing, unless the same run fails with them."""
        finding = company[0]
        how = Trial(limit_s=_HUNG_LIMIT_S if finding.sighting.hung else None)
        if self._runner.repeatable and tree.snapshot == finding.seen_at:
            return how
        presence = (await tree.answer(company, frozenset(), how)).presence
        if presence == "absent":
            earlier = await self._runner.predecessors(tree.snapshot, finding.sighting)
            how = replace(how, after=tuple(earlier))
            presence = (await tree.answer(company[:1], frozenset(), how)).presence
        return how if presence == "present" else None


class Narrower:
    """Takes one observer's confirmed findings on from their verdicts. It may be cancelled."""

    def __init__(
        self,
        state: State,
        findings: Findings,
        ledger: Ledger,
        runner: ObserverRunner,
        attributor: Attributor,
    ) -> None:
        self._state = state
        self._findings = findings
        self._ledger = ledger
        self._runner = runner
        self._attributor = attributor
        self._located_at: dict[str, int] = {}

    async def run(self, budget_s: Callable[[], float]) -> None:
        """What cannot be narrowed within its budget keeps its verdict, and has no hunks."""
        began_at = self._head()
        groups: dict[tuple[object, ...], list[Finding]] = {}
        for finding in sorted(self._ledger.live(), key=lambda each: each.sighting.hung):
            is_proved = finding.replayed and finding.verdict == "confirmed"
            if is_proved and finding.is_binding and not finding.narrowed:
                groups.setdefault((finding.seen_at, culprits(finding)), []).append(finding)
        for group in groups.values():
            await self._narrow_all(group[:_MAX_A_RUN], budget_s, began_at)
        await self._follow()

    async def _narrow_all(
        self, group: list[Finding], budget_s: Callable[[], float], began_at: int
    ) -> None:
        try:
            narrowing = await self._prepared(group[0])
        except MissingBlobError:
            self._save([(finding, finding.causes) for finding in group])
            return
        done: list[tuple[Finding, tuple[Cause, ...]]] = []
        try:
            for position, finding in enumerate(group):
                causes = finding.causes
                with contextlib.suppress(TimeoutError, MissingBlobError):
                    async with asyncio.timeout(budget_s()):
                        causes = await narrowing.causes(group[position:])
                done.append((finding, causes))
                if self._head() != began_at:  # A call may be waiting. The next run goes on here.
                    return
        finally:
            self._save(done)

    async def _prepared(self, finding: Finding) -> _Narrowing:
        state, runner = self._state, self._runner
        written = WrittenHunks(state.snapshots, state.blobs)
        await runner.show(finding.seen_at)
        roots = await self._attributor.roots(runner.mirror)
        weigh = self._attributor.weigher(dict(runner.mirror.tree), roots)
        work = await in_thread(
            lambda: {name: self._work(written, name, finding.seen_at) for name in culprits(finding)}
        )
        made_at = (hunk.snapshot for each in work.values() for hunk in each.edits)
        snapshots = dict.fromkeys([finding.seen_at, max(made_at, default=finding.seen_at)])
        known = self._ledger.known()
        trees = [_HunkExperiments(runner, written, snapshot, known) for snapshot in snapshots]
        return _Narrowing(runner, written, work, weigh, trees)

    def _work(self, written: WrittenHunks, name: str, seen_at: int) -> _Work:
        catalog = self._state.catalog
        action = catalog.action(name)
        every = [each for each in catalog.snapshots_of(name) if each.arrival != "git"]
        own = [s for s in every if s.id <= seen_at and s.actions == (name,) and not s.arrival]
        hunks = written.of(own) if action.changed_count <= _MAX_CHANGED else []
        edits = {}
        for hunk in hunks:
            give_way()
            change = written.file_change(hunk)
            is_saved = all(e.kind != "uncaptured" for e in (change.before, change.after) if e)
            if not is_saved or self._runner.mirror.withholds(hunk.path):
                continue
            if len(hunks) <= _MAX_WEIGHED:
                edits[hunk] = read_edit(written.change_by([hunk]), written)
            else:
                edits[hunk] = Edit(path=hunk.path, verb="changed")
        is_whole = action.result != "running" and own == every and len(edits) == len(hunks)
        return _Work(edits, is_whole)

    def _save(self, done: Sequence[tuple[Finding, tuple[Cause, ...]]]) -> None:
        live = self._findings.live
        narrowed = [
            replace(live[finding.id], causes=causes, narrowed=True)
            for finding, causes in done
            if finding.id in live
        ]
        self._located_at.update((finding.id, finding.seen_at) for finding in narrowed)
        self._findings.save("finding.narrowed", narrowed)

    async def _follow(self) -> None:
        """Keep the hunks' paths and lines up with the workspace."""
        state, head = self._state, self._head()
        narrowed = [f for f in self._ledger.live() if any(cause.hunks for cause in f.causes)]
        located_at = {f.id: self._located_at.get(f.id, f.seen_at) for f in narrowed}
        due = [finding for finding in narrowed if located_at[finding.id] != head]

        def relocate() -> dict[Cause, Cause]:
            written = WrittenHunks(state.snapshots, state.blobs)
            touched = {
                since: {change.path for change in state.snapshots.delta(since, head)}
                for since in set(located_at.values())
            }
            causes = {
                cause
                for finding in due
                for cause in finding.causes
                if any(hunk.path in touched[located_at[finding.id]] for hunk in cause.hunks)
            }
            return {
                cause: replace(cause, hunks=written.located([h.written for h in cause.hunks], head))
                for cause in causes
            }

        with contextlib.suppress(MissingBlobError):
            now = await in_thread(relocate) if due else {}
            moved = [
                replace(finding, causes=causes)
                for finding in (self._ledger.live() if now else ())
                if (causes := tuple(now.get(c, c) for c in finding.causes)) != finding.causes
            ]
            self._findings.save("finding.moved", moved)
        self._located_at = dict.fromkeys(located_at, head)

    def _head(self) -> int:
        head = self._state.catalog.head(MAIN)
        return head.id if head else 0
