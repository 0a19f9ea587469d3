"""Makes and connects every part of a daemon, starts their background work, and ends both in order.

Each part gets all that it needs through its constructor. To reach a part that is made later, it
either appends to the log, where that part has subscribed, or is answered by a `Policy`.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

from knockon.adaptation.plans.run.current import CurrentPlan
from knockon.adaptation.plans.run.service import Plans
from knockon.adaptation.rollback import Adaptations
from knockon.adaptation.sessions.policy import SessionPolicy
from knockon.api.local_history import LocalHistory
from knockon.api.parts import Parts
from knockon.causation.evidence import Attributor
from knockon.codemap.codemap import CodeMap
from knockon.confinement.outside import Outside
from knockon.daemon.heap import keep_trimming
from knockon.exports.exports import Exports
from knockon.hosts.hook import HookSessions
from knockon.maintenance.gc.collector import Collector
from knockon.maintenance.repair.after_kill import sweep
from knockon.missions.service import Missions
from knockon.observers.protocol import Context
from knockon.observers.registry import Maker, make_observers, observer_makers
from knockon.project.project import Project
from knockon.runtime.calls.admission import Approvals
from knockon.runtime.calls.calls import Calls
from knockon.runtime.calls.checkpoints import Checkpoints
from knockon.runtime.calls.feedback import FeedbackSender
from knockon.runtime.calls.policy import Policy
from knockon.runtime.calls.predictor import Predictor
from knockon.runtime.calls.reviewer import Reviewer
from knockon.runtime.calls.sessions import Sessions
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.past import Archive, ObserversPast
from knockon.runtime.checking.reports import Reports
from knockon.runtime.checking.scheduler import Scheduler
from knockon.runtime.outcome.evidence import EvidenceGatherer
from knockon.runtime.recording.actions import Actions
from knockon.runtime.recording.authorship import AuthorshipRecorder
from knockon.runtime.recording.outage import Outage
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.recording.refresher import Refresher
from knockon.runtime.runtime import Runtime
from knockon.runtime.state import State
from knockon.runtime.undo.undoer import Undoer
from knockon.threads import in_thread
from knockon.workspace.trash import discard
from knockon.worktrees.guard import PlanGuard
from knockon.worktrees.routing import RoutedCalls
from knockon.worktrees.trees import WorkingTree, Worktrees
from knockon.worktrees.visits import Visits

_LAST_FLUSH_S = 5


@contextlib.asynccontextmanager
async def build(
    state: State,
    *,
    new_baseline: bool = False,
    strict_exports: bool = True,
    outside: Outside | None = None,
    makers: Sequence[Maker] | None = None,
    main: WorkingTree | None = None,
) -> AsyncIterator[Parts]:
    """A daemon that has caught up with the disk. Nothing works in the background until `running`.

    With `new_baseline`, no session answers for what has changed since the last daemon. `makers`
    stand in for the configured observers. For a worktree, `main` is the tree whose daemon has it.
    """
    workspace, folder, config = state.workspace, state.folder, state.config
    if makers is None:
        makers = observer_makers(config.observers)

    async with contextlib.AsyncExitStack() as closing:  # It closes in the reverse order.
        # What needs only the log.
        project = Project(
            workspace, config, folder / "scratch", states=[folder.parent, folder], outside=outside
        )
        sweep(folder)
        closing.push_async_callback(in_thread, lambda: discard(folder / "mirrors", folder))
        codemap = CodeMap(state.blobs.get)
        findings = Findings(state)
        checkpoints = Checkpoints(state, project.processes)
        authorship = AuthorshipRecorder(state)
        archive = Archive(state)
        outage = Outage(state)
        plan = CurrentPlan(state)
        worktrees = Worktrees(state)
        visits = Visits(state, worktrees)
        collector = Collector(state, outage, authorship, archive, {maker.name for maker in makers})
        closing.callback(collector.close)

        # Recording.
        recorder = Recorder(state, project, outage, make_room=collector.make_room)
        closing.callback(recorder.close)
        actions = Actions(state, recorder, label=plan.label)
        refresher = Refresher(state, recorder, actions)
        undoer = Undoer(state, recorder, actions)
        # What has changed since a run was killed may be its agent's work.
        was_cut_off = any(each.host == "run" for each in state.catalog.open_sessions())
        await refresher.start(new_baseline=new_baseline and not was_cut_off)
        closing.push_async_callback(refresher.finish)

        # Checking.
        def context_for(name: str) -> Context:
            settings = config.observers.settings(name)
            past = ObserversPast(state, archive, findings, name)
            return Context(
                name=name, settings=settings, project=project, codemap=codemap, past=past
            )

        await asyncio.gather(project.confinement.choose(), project.credentials.pin())
        attributor = Attributor(state.snapshots, state.catalog, state.blobs, codemap, project)
        scheduler = Scheduler(
            make_observers(makers, context_for),
            state,
            recorder,
            project,
            findings,
            attributor,
            tests_running=actions.tests_running,
        )
        await scheduler.describe()

        # Admitting and answering calls.
        gatherer = EvidenceGatherer(state, recorder, findings, scheduler, codemap)
        sessions = Sessions(
            state,
            recorder,
            actions,
            findings,
            scheduler,
            gatherer,
            plan_over=plan.over,
            in_worktrees=visits.assess,
        )
        sessions.end_orphans()
        reviewer = Reviewer(state, findings.signals, scheduler)
        predictor = Predictor(state, recorder, project, codemap, reviewer.model)
        closing.push_async_callback(predictor.close)
        closing.callback(reviewer.save)
        runtime = Runtime(
            state=state,
            project=project,
            codemap=codemap,
            recorder=recorder,
            actions=actions,
            refresher=refresher,
            authorship=authorship,
            undoer=undoer,
            scheduler=scheduler,
            findings=findings,
            reports=Reports(state, recorder, findings, scheduler, attributor, authorship),
            sessions=sessions,
            predictor=predictor,
            reviewer=reviewer,
            checkpoints=checkpoints,
            approvals=Approvals(state, recorder, actions, sessions, checkpoints),
            feedback=FeedbackSender(state, recorder, findings, scheduler, sessions, checkpoints),
        )

        # What is built on the runtime.
        adaptations = Adaptations(runtime)
        session_policy = SessionPolicy(runtime, adaptations)
        plans = Plans(runtime, plan, adaptations)
        policies: tuple[Policy, ...] = (plans.policy, session_policy)
        if main:
            policies = (PlanGuard(main.plan_policy), *policies)
        tree = WorkingTree(
            runtime=runtime,
            calls=Calls(runtime, policies),
            plan=plan,
            plan_policy=plans.policy,
            session_policy=session_policy,
        )
        calls = RoutedCalls(tree, policies, worktrees, visits, main)
        history = LocalHistory(runtime, plan)
        closing.callback(history.reader.close)
        yield Parts(
            runtime=runtime,
            calls=calls,
            hooks=HookSessions(runtime, calls),
            session_policy=session_policy,
            plans=plans,
            missions=Missions(runtime, plans),
            collector=collector,
            exports=Exports(runtime, strict=strict_exports),
            history=history,
            tree=tree,
            worktrees=worktrees,
            visits=visits,
        )


async def work(parts: Parts) -> None:
    """Watch, check and adapt between requests, until cancelled."""
    runtime = parts.runtime
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(runtime.scheduler.run(), name="observers")
        tasks.create_task(runtime.refresher.run(), name="watcher")
        tasks.create_task(runtime.reviewer.run(), name="reviewer")
        tasks.create_task(runtime.checkpoints.run(), name="notifier")
        tasks.create_task(parts.plans.plan_loop.run(), name="plans")
        tasks.create_task(parts.missions.run(), name="missions")
        tasks.create_task(parts.collector.run(runtime.recorder), name="disk")


@contextlib.asynccontextmanager
async def running(parts: Parts, tasks: asyncio.TaskGroup) -> AsyncIterator[None]:
    """All of the background work: `work`, and what follows the log by cursor.

    Leaving ends what writes events before what sends them, so that the last ones go out too. After
    an error nothing is flushed, and `tasks` cancels them all.
    """
    authorship = parts.runtime.authorship
    working = tasks.create_task(work(parts), name="work")
    noting = tasks.create_task(authorship.run(), name="authorship")
    sending = tasks.create_task(parts.exports.run(), name="exports")
    indexing = tasks.create_task(parts.history.run(), name="history")
    caches = (parts.runtime.state.release_memory, parts.history.reader.release_memory)
    trimming = tasks.create_task(keep_trimming(*caches), name="heap")
    yield
    for task in (trimming, indexing, working, noting):
        task.cancel()
    await asyncio.wait([working, noting])
    await authorship.finish()
    await parts.exports.flush(_LAST_FLUSH_S, patient=False)
    sending.cancel()
