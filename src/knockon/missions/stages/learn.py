"""Ends a mission, and keeps what it has to teach."""

import time
from dataclasses import replace

from knockon.missions.record import MissionRecord
from knockon.missions.stages import learn_lessons
from knockon.missions.stages.learn_decisions import decision_record
from knockon.schemas.missions import MissionState
from knockon.threads import in_thread


async def conclude(dossier: MissionRecord, state: MissionState, note: str = "") -> None:
    runtime, changes = dossier.runtime, dossier.changes()
    dossier.amend(state=state, note=note, questions=(), ended=time.time())
    mission = dossier.mission
    written = dossier.written() if mission.stage in ("execute", "verify", "apply") else None
    if state == "failed":
        dossier.amend(traced_to=learn_lessons.traced(mission, dossier.text("research"), written))
    if state == "applied":
        before = dossier.tree(mission.base)
        roots = runtime.project.roots_of(await runtime.project.interpreter(), before)
        record = await in_thread(
            lambda: decision_record(mission, changes, before, roots, runtime.codemap, written)
        )
        if record:
            dossier.put("decision", record, snapshot=runtime.recorder.head)
    paths = [change.path for change in changes if not change.only_folder]
    learnt = (*mission.lessons, *learn_lessons.from_mission(dossier.mission, paths))
    dossier.save("ended", lessons=tuple(dict.fromkeys(learnt)))
    dossier.close_checkpoints()
    session = replace(
        dossier.state.catalog.session(mission.session),
        ended=mission.ended,
        outcome="verified" if state in ("applied", "verified") else "unverified",
    )
    dossier.state.record("session.ended", session)
