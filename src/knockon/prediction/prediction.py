"""Predicts what a call will do, from the gate's reading of it, the code, and the model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from knockon.codemap.imports import Dependents
from knockon.codemap.modules import is_test
from knockon.gate.ruling import Ruling
from knockon.prediction.dry_run import DryRun, foresee
from knockon.prediction.model import Model, of_changes, of_reach
from knockon.project.installed import Installed
from knockon.schemas.records import Prediction
from knockon.text import counted

_MAX_LISTED = 20
_MAX_PROGRAMS = 5
_NOTABLE_LESSON = 0.4
_HARMLESS = {
    "inert": "It changes only comments, docstrings or blank lines, if anything.",
    "prose": "It changes only documentation.",
    "renames-locals": "It only renames local variables.",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class CodeImpact:
    """What the code says about a call's writes."""

    files: Sequence[str]
    dependents: Sequence[str] = ()
    tests: Sequence[str] = ()
    findings: Sequence[str] = ()
    """What the immediate observers are expected to report."""
    features: Sequence[str] = ()
    obstacles: Sequence[str] = ()


def study(
    ruling: Ruling, dependents: Dependents, read: Callable[[str], bytes], installed: Installed
) -> CodeImpact:
    """It reads files, and so belongs in a thread."""
    dry_run = DryRun(dependents.tree, read, ruling.drafts)
    changes = dry_run.changes()
    drafted = {path for draft in ruling.drafts for path in (draft.path, draft.moved_to)}
    unseen = [path for path in ruling.writes if dry_run.obstacles or path not in drafted]
    files = list(dict.fromkeys([*(change.path for change in changes), *unseen]))
    reached = dependents.all(files)
    tests = [p for p in (*files, *reached) if is_test(p) and not p.endswith("conftest.py")]
    findings = foresee(dry_run, dependents, installed)
    words = of_changes(changes, dry_run.read) if changes or not unseen else []
    if unseen or ruling.opaque or findings:
        words = [word for word in words if word not in _HARMLESS]
    if unseen:
        words += ["unseen-edit", f"path:{unseen[0]}"]
    if any(path.endswith(".py") for path in files) and _HARMLESS.keys().isdisjoint(words):
        words += of_reach(len(tests), len(files))
    if findings:
        words.append("foreseen")
    return CodeImpact(
        files=files or ruling.writes,
        dependents=[path for path in reached if not is_test(path)],
        tests=tests,
        findings=findings,
        features=words,
        obstacles=dry_run.obstacles,
    )


def unstudied(ruling: Ruling, obstacle: str = "") -> CodeImpact:
    words = ["unseen-edit"] if ruling.writes else []
    return CodeImpact(files=ruling.writes, features=words, obstacles=[obstacle] if obstacle else [])


def predict(tool: str, ruling: Ruling, found: CodeImpact, model: Model) -> Prediction:
    programs = list(dict.fromkeys(ruling.programs))[:_MAX_PROGRAMS]
    words = list(found.features)
    if ruling.opaque:
        words += ["opaque", *(f"runs:{name[:100]}" for name in programs or [tool])]
    words = list(dict.fromkeys(["writes", *words])) if words else []
    kind = (", ".join(programs) or tool)[:200]
    reasons = list(_reasons(ruling, found, words, model))
    return Prediction(
        decision=ruling.decision,
        reason=reasons[0],
        reversible=ruling.reversible,
        chance=round(model.chance(words), 4),
        reasons=tuple(reasons[:_MAX_LISTED]),
        files=tuple(found.files[:_MAX_LISTED]),
        exact=not ruling.opaque and len(found.files) <= _MAX_LISTED,
        dependents=tuple(found.dependents[:_MAX_LISTED]),
        dependent_count=len(found.dependents),
        tests=tuple(found.tests[:_MAX_LISTED]),
        test_count=len(found.tests),
        findings=tuple(found.findings[:_MAX_LISTED]),
        usage=model.usage(kind),
        kind=kind,
        features=tuple(words),
        bounds=ruling.bounds,
    )


def _reasons(
    ruling: Ruling, found: CodeImpact, words: Sequence[str], model: Model
) -> Iterator[str]:
    """The weightiest first."""
    if ruling.decision == "allow":
        yield from (*found.findings, ruling.reason)
    else:
        yield from (ruling.reason, *found.findings)
    yield from found.obstacles
    yield from (_HARMLESS[word] for word in words if word in _HARMLESS)
    if found.dependents or found.tests:
        others = counted(len(found.dependents), "other file")
        tests = counted(len(found.tests), "test file")
        yield f"What it changes is reached by {others} and {tests}."
    elif "tests:0" in words:
        yield "No test imports what it changes."
    for word in words:
        family, _, name = word.partition(":")
        if family in ("path", "runs") and model.lesson(word) > _NOTABLE_LESSON:
            what = f"Changes to {name}" if family == "path" else f"Calls of `{name}`"
            yield f"{what} have caused more findings here than expected."
