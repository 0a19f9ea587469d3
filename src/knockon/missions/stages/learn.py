"""Ends a mission, and keeps what it taught: lessons, the cause of a failure, a decision record."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from posixpath import basename, dirname
from types import SimpleNamespace

from knockon.adaptation.plans.file.reading import Written
from knockon.adaptation.plans.scope import breaches, covers, is_pattern
from knockon.codemap.codemap import CodeMap
from knockon.codemap.modules import Modules
from knockon.missions.documents.handoff import Json
from knockon.missions.documents.markdown import bullets, keywords, named, printable_line
from knockon.missions.documents.research import SOURCE_SUFFIXES, mentioned
from knockon.missions.record import MissionRecord
from knockon.missions.verify.observers import EVIDENCE
from knockon.project.file_kinds import is_test_code
from knockon.project.manifests import is_manifest, read_manifest
from knockon.schemas.missions import Check, Lesson, Mission, MissionState, Stage
from knockon.schemas.outcomes import Assessment, OutcomeReason
from knockon.schemas.tree import Change, Entry, Tree, apply_changes
from knockon.threads import in_thread
from knockon.workspace.diff.renames import find_renames

MAX_KEPT = 12
"""From one execution, and again from the mission as a whole."""
MAX_GIVEN = 12
MAX_MISSIONS = 200
MAX_PATHS = 10
MAX_LINES = 30

_NOT_BREAKAGE = ("scope", "integrity", "acceptance", "invariant", "reproduce")
"""Checks whose paths are files that the executor should have left alone."""


async def conclude(record: MissionRecord, state: MissionState, note: str = "") -> None:
    runtime, changes = record.runtime, record.changes()
    record.amend(state=state, note=note, questions=(), ended=time.time())
    mission = record.mission
    written = record.written() if mission.stage in ("execute", "verify", "apply") else None
    if state == "failed":
        record.amend(traced_to=traced(mission, record.text("research"), written))
    if state == "applied":
        before = record.tree(mission.base)
        roots = runtime.project.roots_of(await runtime.project.interpreter(), before)
        decision = await in_thread(
            lambda: decision_record(mission, changes, before, roots, runtime.codemap, written)
        )
        if decision:
            record.put("decision", decision, snapshot=runtime.recorder.head)
    paths = [change.path for change in changes if not change.only_folder]
    learnt = (*mission.lessons, *from_mission(record.mission, paths))
    record.save("mission.ended", lessons=tuple(dict.fromkeys(learnt)))
    record.close_checkpoints()
    session = record.state.catalog.session(mission.session)
    runtime.sessions.conclude(session, _assessment(record.mission))


def _assessment(mission: Mission) -> Assessment:
    verification = mission.verification
    files = verification.files if verification else ()
    changes = verification.for_review if verification else ()
    for_review = tuple(replace(each, answer=mission.agent_said) for each in changes)
    if mission.state in ("applied", "verified"):
        return Assessment(reasons=for_review, files=files)
    failures = verification.failures if verification else ()
    gaps = (check.detail for check in failures if check.name == EVIDENCE)
    text = f"Mission {mission.id} {mission.state}, and nothing was applied. {mission.note}"
    reason = OutcomeReason(code="unfinished", text=" ".join([text.strip(), *gaps]))
    return Assessment(reasons=(reason, *for_review), files=files)


def from_execution(
    plans: Sequence[Json], findings: Sequence[Json], actions: Sequence[Json]
) -> list[Lesson]:
    """The lessons of one sandbox. An action's id that occurs twice is blamed for nothing."""
    counts = Counter(action["id"] for action in actions)
    known = {action["id"]: action for action in actions if counts[action["id"]] == 1}
    found = [*_from_findings(findings, known), *(x for plan in plans for x in _from_plan(plan))]
    return list(dict.fromkeys(found))[:MAX_KEPT]


def from_mission(mission: Mission, changed: Sequence[str]) -> list[Lesson]:
    """The lessons of a mission that has ended. The first is always its outcome."""
    found = [_outcome(mission, changed)]
    for turn in mission.turns:
        for path, *users in turn.overlooked:
            text = f"{named([path])} is imported by {named(users)}, which research overlooked."
            found.append(Lesson(kind="dependency", text=text, paths=_paths([path, *users])))
        if turn.stage == "understand" and turn.note and not turn.overlooked:
            text = f"Research was turned down: {printable_line(turn.note, 240)}"
            found.append(Lesson(kind="fix", text=text))
    if mission.corrections and mission.verification:
        failing = {check.name for check in mission.verification.failures}
        passing = {check.name for check in mission.verification.checks} - failing
        for check in mission.failures:
            if check.name in passing or not failing:
                text = (
                    f"A change to {named(changed) or 'the project'} first failed verification, "
                    f"and a correction mended it: {_failure(check)}"
                )
                found.append(Lesson(kind="fix", text=text, paths=_paths([*check.paths, *changed])))
    return list(dict.fromkeys(found))[:MAX_KEPT]


def relevant(earlier: Iterable[Mission], task: str, tree: Tree) -> list[Lesson]:
    """The best few, by the words that they share with the task. `earlier` is newest first."""
    wanted = keywords(task)
    scored: dict[str, tuple[float, Lesson]] = {}
    real = (mission for mission in islice(earlier, MAX_MISSIONS) if not mission.dry_run)
    for age, mission in enumerate(real):
        likeness = len(wanted & keywords(mission.task)) / 2
        for lesson in mission.lessons:
            if not lesson.paths or any(path in tree for path in lesson.paths):
                shared = wanted & keywords(" ".join([lesson.text, *lesson.paths]))
                scored.setdefault(lesson.text, (len(shared) + likeness + 1 / (1 + age), lesson))
    return [lesson for _, lesson in sorted(scored.values(), key=lambda s: -s[0])[:MAX_GIVEN]]


def traced(mission: Mission, research: str, written: Written | None) -> Stage | None:
    """The stage that a failure goes back to, by a rule of thumb. `None` unless it `failed`."""
    if mission.state != "failed":
        return None
    failures = mission.verification.failures if mission.verification else ()
    if written is None or not failures:
        return mission.stage
    planned = [path for step in written.steps for path in (*step.touches, *step.footing.writes)]
    broken = {
        path
        for check in failures
        if check.name not in _NOT_BREAKAGE
        for path in check.paths
        if not covers(planned, path)
    }
    strayed = {path for check in failures if check.name == "scope" for path in check.paths}
    met = mentioned(research, dict.fromkeys(broken | strayed, Entry(kind="file")))
    if broken - met:
        return "understand"
    names = {check.name for check in failures}
    unnoticed = (broken or "reproduce" in names) and names.isdisjoint(("acceptance", "invariant"))
    needed = [p for p in met if p in strayed or not is_test_code(p)]
    left_out = [p for p in needed if not covers(written.contract.off_limits, p)]
    return "plan" if unnoticed or breaches(written.contract, left_out) else mission.stage


def _outcome(mission: Mission, changed: Sequence[str]) -> Lesson:
    task = f'The task "{printable_line(mission.task, 200)}"'
    checks = mission.verification.checks if mission.verification else ()
    if mission.state in ("applied", "verified"):
        proofs = [c.subject for c in checks if c.name in ("acceptance", "reproduce") and c.subject]
        proof = f" It was proved by {named(proofs, 3)}." if proofs else ""
        text = f"{task} was {mission.state}, and changed {named(changed) or 'nothing'}.{proof}"
        return Lesson(kind="outcome", text=text, paths=_paths(changed))
    ended = "failed" if mission.state == "failed" else "was stopped"
    tried = f" It had changed {named(changed)}." if changed else ""
    why = [printable_line(mission.note, 240), *[_failure(c) for c in checks if not c.passed][:2]]
    text = f"{task} {ended} in the stage {mission.stage}, and nothing was applied.{tried}"
    # With no paths, since the files that it made never reached the tree.
    return Lesson(kind="outcome", text=" ".join(filter(None, [text, *why])))


def _failure(check: Check) -> str:
    subject = f" {named([check.subject])}" if check.subject else ""
    detail = f" ({printable_line(check.detail, 160)})" if check.detail else ""
    return f"{check.name}{subject} failed{detail}."


def _paths(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(path for path in paths if path and not is_pattern(path)))[:MAX_PATHS]


def _from_plan(plan: Json) -> Iterator[Lesson]:
    files = {s["id"]: s.get("changed") or s.get("touches", ()) for s in plan.get("steps", ())}
    declared = {step["id"]: step.get("touches", ()) for step in plan.get("steps", ())}
    wording = {
        "needs": "Changing {} {}had to wait for a change to {}.",
        "overlaps": "Changing {} {}got in the way of a change to {}.",
        "touched": "Changing {} {}took a change to {} too, which the plan had not foreseen.",
        "broke": "Changing {} {}broke something in {}.",
    }
    for edge in plan.get("dependencies", ()):
        target = edge["target"]
        ours = (declared if edge["kind"] == "touched" else files).get(edge["source"], ())
        theirs = [target.removeprefix("file:")] if target.startswith("file:") else files.get(target)
        if ours and theirs:
            doubt = "probably " if edge["strength"] < 0.9 else ""
            text = wording[edge["kind"]].format(named(ours, 3), doubt, named(theirs, 3))
            yield Lesson(kind="dependency", text=text, paths=_paths([*ours, *theirs]))
    for step in plan.get("steps", ()):
        if files[step["id"]] and step["state"] in ("failed", "rolled_back"):
            intent, paths = printable_line(step["intent"], 120), files[step["id"]]
            why = printable_line(step.get("note", ""), 160)
            text = f'The step "{intent}" in {named(paths, 3)} did not stand. {why}'
            yield Lesson(kind="fragile", text=text.rstrip(), paths=_paths(paths))
    for each in plan.get("adaptations", ()):
        if each.get("helped") and each["kind"] in ("reorder", "insert", "rollback"):
            text = f"This helped ({each['kind']}): {printable_line(each['reason'], 240)}"
            yield Lesson(kind="fix", text=text, paths=_paths(files.get(each.get("step"), ())))


def _from_findings(findings: Sequence[Json], actions: dict[str, Json]) -> Iterator[Lesson]:
    harms: dict[tuple[str, ...], list[Json]] = {}
    for finding in findings:
        if finding.get("advice") or finding.get("in_progress"):
            continue
        if finding.get("verdict") == "flaky":
            text = f"{named([finding['subject']])} is flaky: it failed and passed on the same code."
            yield Lesson(kind="fragile", text=text, paths=_paths([finding["path"]]))
        elif finding.get("verdict") in ("confirmed", "estimated") and finding["causes"]:
            changed = actions.get(finding["causes"][0]["action"], {}).get("changed")
            if changed and finding["severity"] != "low":
                harms.setdefault(tuple(changed), []).append(finding)
    for changed, broken in sorted(harms.items(), key=lambda harm: -len(harm[1])):
        proved = [each for each in broken if each["verdict"] == "confirmed"]
        told = proved or broken
        subjects = list(dict.fromkeys(each["subject"] for each in told))
        paths = _paths([*changed[:5], *(each["path"] for each in told)])
        text = (
            f"A change to {named(changed, 3)} {'broke' if proved else 'probably broke'} "
            f"{named(subjects, 3)} ({printable_line(told[0]['message'], 160)})."
        )
        yield Lesson(kind="fragile", text=text, paths=paths)
        if fix := _fixing_action(told[0], list(actions.values())):
            how = "undoing that change" if fix.get("undoes") else "a change"
            text = (
                f"{named(subjects[:1])} broke after a change to {named(changed, 3)}, and was "
                f"mended after {how} to {named(fix['changed'], 3)}."
            )
            yield Lesson(kind="fix", text=text, paths=_paths([*fix["changed"][:5], *paths]))


def _fixing_action(finding: Json, actions: list[Json]) -> Json | None:
    """The last change before it closed, by preference to a file that it involves."""
    if finding.get("state") != "fixed" or not finding.get("closed"):
        return None
    cause = finding["causes"][0]
    culprit = next(action for action in actions if action["id"] == cause["action"])
    between = [
        action
        for action in actions[actions.index(culprit) + 1 :]
        if action.get("changed") and action["started"] <= finding["closed"]
    ]
    involved = {finding["path"], *culprit["changed"], *cause.get("chain", ())}
    near = [action for action in between if not involved.isdisjoint(action["changed"])]
    return next(reversed(near or between), None)


def decision_record(
    mission: Mission,
    changes: Sequence[Change],
    before: Tree,
    roots: Sequence[str],
    codemap: CodeMap,
    written: Written | None,
) -> str:
    """Markdown, or nothing unless modules, imports between packages or dependencies changed."""
    after = dict(before)
    apply_changes(after, changes)
    sources = [change for change in changes if _is_module(change.path) and not change.only_folder]
    old, new = (Modules(tree, roots, codemap.outline) for tree in (before, after))
    effects = [
        *_modules(sources, codemap),
        *_imports(sources, old, new),
        *(line for change in changes for line in _dependencies(change, codemap)),
    ]
    if not effects:
        return ""
    goal = written.contract.goal if written else mission.task
    day = datetime.fromtimestamp(mission.ended or mission.started, UTC).date()
    review = "A person reviewed the plan." if mission.reviewed else "No person reviewed a plan."
    steps = [step.intent for step in written.steps] if written else []
    risks = [f"Risk: {risk}" for risk in written.contract.risks] if written else []
    parts = [
        f"# {printable_line(goal, 100)}",
        f"Mission {mission.id}, {day}. {review}",
        "## Context",
        f"The task: {printable_line(mission.task, 2_000)}",
        _bullets(mission.answers),
        "## Decision",
        printable_line(goal, 2_000) if written else "It was done in one session, with no plan.",
        _bullets(steps),
        "## Consequences",
        _bullets(effects),
        _bullets(risks),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _bullets(lines: Sequence[str]) -> str:
    return bullets(lines, most=MAX_LINES, chars=600)


def _is_module(path: str) -> bool:
    return path.endswith(SOURCE_SUFFIXES) and not is_test_code(path)


def _modules(sources: Sequence[Change], codemap: CodeMap) -> Iterator[str]:
    moves = find_renames(sources, SimpleNamespace(get=codemap.read))
    arrivals = set(moves.values())
    for change in sources:
        path = change.path
        is_package = basename(path) == "__init__.py" and "/" in path
        what = f"The package {named([dirname(path)])}" if is_package else named([path])
        if path in moves:
            goal = dirname(moves[path]) if is_package else moves[path]
            yield f"{what} moved to {named([goal])}."
        elif not change.before and path not in arrivals:
            yield f"{what} was added."
        elif not change.after:
            yield f"{what} was removed."


def _imports(sources: Sequence[Change], old: Modules, new: Modules) -> Iterator[str]:
    for folder in sorted({dirname(c.path) for c in sources if c.path.endswith(".py")}):
        then, now = _used_by(folder, old), _used_by(folder, new)
        for verb, others in (("now imports", now - then), ("no longer imports", then - now)):
            for other in sorted(others):
                yield f"{_package(folder)} {verb} {_package(other)}."


def _package(folder: str) -> str:
    return named([folder or "./"])


def _used_by(folder: str, modules: Modules) -> set[str]:
    """The other folders that its files import from. Packages passed on the way do not count."""
    return {
        dirname(used)
        for path in filter(_is_module, modules.sources.get(folder, ()))
        for wanted in modules.outline(path).imports
        for used in list(modules.files_run_by(path, wanted))[-1:]
    } - {folder}


def _dependencies(change: Change, codemap: CodeMap) -> Iterator[str]:
    then, now = (_declared(change.path, entry, codemap) for entry in (change.before, change.after))
    if then is None or now is None:
        return
    where = named([change.path])
    for name in sorted(then.keys() | now.keys()):
        if name not in then:
            yield f"{where} now declares {named(now[name])}."
        elif name not in now:
            yield f"{where} no longer declares {named(then[name])}."
        elif then[name] != now[name]:
            yield f"{where} declares {named(now[name])} instead of {named(then[name])}."


def _declared(path: str, entry: Entry | None, codemap: CodeMap) -> dict[str, list[str]] | None:
    """Each dependency's requirements, or `None` if the file cannot be read."""
    if entry is None or not (is_manifest(path) or basename(path) == "package.json"):
        return {}
    if entry.kind != "file":
        return None
    if is_manifest(path):
        manifest = read_manifest(codemap, path, entry.blob)
        if manifest.broken:
            return None
        pairs = [
            (each.name, f"{each.name}{each.requirement.specifier}") for each in manifest.declared
        ]
    else:
        try:
            tables = json.loads(codemap.read(entry.blob))
            pairs = [
                (name, f"{name}@{version}")
                for key, table in tables.items()
                if key.lower().endswith("dependencies") and isinstance(table, dict)
                for name, version in table.items()
            ]
        except (ValueError, AttributeError, RecursionError):
            return None
    found: dict[str, list[str]] = {}
    for name, requirement in sorted(set(pairs)):
        found.setdefault(name, []).append(requirement)
    return found
