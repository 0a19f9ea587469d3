"""Takes one observer's unjudged findings through replay."""

import contextlib
import time
from collections import Counter
from dataclasses import replace

from knockon.causation.evidence import Attributor
from knockon.causation.experiments import Experiments, FlakyError
from knockon.causation.verdict import Inquiry
from knockon.causation.window import Span
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.ledger import Ledger
from knockon.runtime.checking.narrower import Narrower
from knockon.runtime.checking.runner import ObserverRunner
from knockon.runtime.state import State
from knockon.schemas.observations import VANISHED, Reach, TestRef
from knockon.schemas.records import Cause, Finding, culprits
from knockon.threads import in_thread

_MAX_COMPANY = 500
_BUDGETS_A_RUN = 3
_LEAST_BUDGET_S = 0.5


class Replayer:
    """The queue of one observer's new findings, each of which it has judged by experiments.

    It may be cancelled at any point, and then goes on from the experiments that it has.
    """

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
        self._narrower = Narrower(state, findings, ledger, runner, attributor)
        self._deadline = 0.0
        self._experiments: dict[tuple[str, Span], Experiments] = {}
        self._earlier_tests: tuple[TestRef, ...] = ()

    def forget(self) -> None:
        """Old experiments no longer hold once the environment has changed."""
        self._experiments.clear()
        self._earlier_tests = ()

    async def run(self) -> None:
        spans: dict[Span, list[Finding]] = {}
        for finding in sorted(self._findings.open(advice=True), key=lambda f: f.sighting.hung):
            if finding.observer == self._runner.observer.name and not finding.replayed:
                spans.setdefault(Span.of(finding), []).append(finding)
        self._deadline = time.monotonic() + _BUDGETS_A_RUN * self._state.config.replay.budget_s
        for span, findings in spans.items():
            for start in range(0, len(findings), _MAX_COMPANY):
                await self._judge_all(span, findings[start : start + _MAX_COMPANY])
        self._findings.signal()
        self.forget()
        await self._narrower.run(self._budget_s)

    def _budget_s(self) -> float:
        """For one more finding."""
        left_s = max(_LEAST_BUDGET_S, self._deadline - time.monotonic())
        return min(left_s, self._state.config.replay.budget_s)

    async def _judge_all(self, span: Span, findings: list[Finding]) -> None:
        runner, state = self._runner, self._state
        window = await in_thread(lambda: self._attributor.window(span))
        await runner.show(span.seen_at)
        roots = await self._attributor.roots(runner.mirror)
        ranker = self._attributor.ranker(dict(runner.mirror.tree), roots)

        async def rank(finding: Finding, reached: Reach) -> list[Cause]:
            return await in_thread(lambda: ranker(finding, reached))

        known = self._ledger.known()
        group = [
            self._experiments.setdefault((f.id, span), Experiments(f, window, runner, known))
            for f in findings
        ]
        if not runner.repeatable and (wider := await in_thread(window.widened)):
            for experiments in group:
                experiments.widen(wider)
        convicted = Counter(
            finding.causes[0].action
            for finding in self._findings.open()
            if finding.verdict == "confirmed"
        )
        older: dict[Span, list[Finding]] = {}
        for position, (finding, experiments) in enumerate(zip(findings, group, strict=True)):
            # The first of many failing tests goes alone, since its verdict is awaited and the
            # others will mostly need just two probes to share it.
            alone = position == 0 and not convicted and not runner.repeatable
            experiments.share_runs(() if alone else group[position:])
            inquiry = Inquiry(finding, experiments, runner, rank, self._attributor, state.catalog)
            likeliest = [action for action, _ in convicted.most_common()]
            judged = await inquiry.judge(likeliest, self._earlier_tests, budget_s=self._budget_s())
            self._earlier_tests = experiments.after or self._earlier_tests
            if reverts := await self._mends_taken_back(judged, experiments):
                again = replace(finding, reverts=(*finding.reverts, *reverts))
                older.setdefault(Span.of(again), []).append(again)
                continue
            if judged.verdict == "confirmed":
                convicted[judged.causes[0].action] += 1
            self._record(judged)
            if position == 0:
                self._findings.signal()
        for without_mends, again_due in older.items():
            await self._judge_all(without_mends, again_due)

    async def _mends_taken_back(self, judged: Finding, experiments: Experiments) -> tuple[int, ...]:
        """The snapshots in which a guilty action only took back a mend that no check had seen.

        It failed before that mend too, so its cause is older. A call that destroys somebody
        else's mend stays the cause.
        """
        if judged.verdict != "confirmed":
            return ()
        span, provenance, window = Span.of(judged), self._attributor.provenance, experiments.window
        guilty = {s.id for a in culprits(judged) for s in self._state.catalog.snapshots_of(a)}
        reverting = await in_thread(lambda: provenance.reverting(span.absent_at, span.seen_at))
        reverts = tuple(sorted(guilty.intersection(reverting).difference(span.reverts)))
        if not reverts:
            return ()
        straight = replace(span, reverts=(*span.reverts, *reverts))
        trips = (await in_thread(lambda: self._attributor.window(straight))).trips - window.trips
        if not trips or any(map(provenance.destroys_others_work, trips)):
            return ()
        mend = min(trip.left for trip in trips)
        with contextlib.suppress(FlakyError):
            if mend > span.absent_at and await experiments.ask(window.step_of(mend) - 1) == "fails":
                return reverts
        return ()

    def _record(self, judged: Finding) -> None:
        current = self._findings.live.get(judged.id)
        if current is None:
            return
        judged = replace(judged, state=current.state, accepted=current.accepted)
        causes = tuple(replace(cause, hunks=(), whole=False) for cause in judged.causes)
        judged = replace(judged, causes=causes, narrowed=False, undo_trial=None)
        if judged.sighting.rule == VANISHED:
            judged = _of_vanished_tests(judged, current.causes)
        pruned = self._state.snapshots.pruned
        if pruned and judged.absent_at < pruned.snapshot:
            is_told = pruned.text.rstrip(".") in judged.note  # As the obstacle of an experiment.
            if judged.verdict == "unresolved" and not is_told:
                judged = replace(judged, note=f"{judged.note} {pruned.text}".strip())
        if judged.verdict == "preexisting" and not judged.sighting.check:
            self._ledger.inherit(judged.sighting)
            judged = replace(judged, state="baseline")
        self._findings.save("finding.judged", [judged])


def _of_vanished_tests(judged: Finding, estimated: tuple[Cause, ...]) -> Finding:
    """Two verdicts mean something else for tests that do not run than for one that fails."""
    was_seen = any(each.presence == "present" for each in judged.experiments)
    if judged.verdict == "flaky" and not was_seen:
        # That is no luck: a hook, or an earlier test, keeps them out of the whole suite.
        note = "They run when asked for by themselves, but not with the whole suite."
        return replace(judged, verdict="unresolved", causes=estimated, note=note)
    if judged.verdict == "environment" and judged.sighting.code == "absent":
        note = (
            "The last good tree now lacks them too: either the cause is not in the project's "
            "files, or their ids change on each run."
        )
        return replace(judged, note=note)
    return judged
