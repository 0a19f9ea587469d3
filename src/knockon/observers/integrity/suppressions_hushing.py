"""Notes the suppressions that were written over open findings, and follows them."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import lru_cache
from posixpath import basename

from knockon.observers.integrity.narrowing_configs import UnreadableError
from knockon.observers.integrity.suppressions import (
    LINT_CONFIGS,
    code_of,
    comment_over,
    comments_in,
    setting_over,
    tool_of,
)
from knockon.observers.integrity.tracking_failures import Failures
from knockon.observers.integrity.tracking_inventory import Hush, Inventory
from knockon.observers.integrity.trees import View
from knockon.observers.protocol_context import Step
from knockon.schemas.observations import fingerprint
from knockon.schemas.records import Finding

_MAX_VERSIONS = 20


@dataclass(frozen=True, slots=True)
class Cover:
    """What suppresses a finding."""

    path: str
    line: int | None
    text: str


def cover_of(hush: Hush, view: View) -> Cover | None:
    """Raises `UnreadableError` if a settings file does not parse."""
    if view.entry(hush.path) is None:
        return None
    lines = view.text(hush.path).split("\n")
    same = (n for n, line in enumerate(lines, 1) if fingerprint(code_of(line)) in hush.code)
    line = min(same, key=lambda number: abs(number - hush.line), default=0)
    if comment := comment_over(
        lines, line, tool_of(hush.observer, hush.rule, hush.path), hush.rule
    ):
        return Cover(hush.path, comment[1], comment[0])
    setting = setting_over(hush.path, hush.observer, hush.rule, view.text)
    return Cover(setting[0], None, setting[1]) if setting else None


def follow_hushes(
    inventory: Inventory, step: Step, views: tuple[View, View], failures: Failures
) -> None:
    if step.arrived:
        return
    paths = {change.path for change in step.changes}
    reconfigured = any(basename(path) in LINT_CONFIGS for path in paths)
    known = {hush.finding for hush in inventory.hushes}
    still_open = failures.open_at(step.snapshot)
    commented = {
        path
        for path in paths.intersection(finding.sighting.path for finding in still_open)
        if comments_in(views[1].text(path)) - comments_in(views[0].text(path))
    }
    suspects = [
        hush
        for finding in still_open
        if finding.id not in known
        and (reconfigured or finding.sighting.path in commented)
        and (hush := _suspect(finding, views[0], step.snapshot))
    ]
    kept = []
    for hush in (*inventory.hushes, *suspects):
        later: Hush | None = hush
        if reconfigured or hush.path in paths:
            later = _followed(hush, step, views)
        kept += [later] if later else []
    inventory.hushes = kept


def _suspect(finding: Finding, view: View, snapshot: int) -> Hush | None:
    sighting = finding.sighting
    if finding.advice or not tool_of(finding.observer, sighting.rule, sighting.path):
        return None
    lines = view.text(sighting.path).split("\n")
    same = (n for n, line in enumerate(lines, 1) if fingerprint(line.strip()) == sighting.source)
    last_seen = sighting.line or 0
    line = min(same, key=lambda number: abs(number - last_seen), default=last_seen)
    if not 0 < line <= len(lines):
        return None
    hush = Hush(
        finding=finding.id,
        observer=finding.observer,
        rule=sighting.rule,
        path=sighting.path,
        line=line,
        code=[fingerprint(code_of(lines[line - 1]))],
        since=snapshot,
    )
    with contextlib.suppress(UnreadableError):
        if cover_of(hush, view):  # It was open in spite of that.
            return None
    return hush


def _followed(hush: Hush, step: Step, views: tuple[View, View]) -> Hush | None:
    """`hush` after the step, if something covers it then."""
    old = views[0].text(hush.path).split("\n")
    places = [hush.path]
    if views[1].entry(hush.path) is None:
        places = [change.path for change in step.changes if change.before is None]
    for path in places:
        new = views[1].text(path).split("\n")
        for line in _descendants(old, new, hush.line, exactly=path != hush.path):
            code = [*dict.fromkeys([*hush.code, fingerprint(code_of(new[line - 1]))])]
            moved = replace(hush, path=path, line=line, code=code[-_MAX_VERSIONS:])
            try:
                cover = cover_of(moved, views[1])
            except UnreadableError:
                return moved if hush.since < step.snapshot else None
            if cover:
                return moved
    return None


@lru_cache(1)
def _aligned(
    old: tuple[str, ...], new: tuple[str, ...]
) -> tuple[list[str], list[str], Sequence[tuple[str, int, int, int, int]]]:
    before, after = ([code_of(each) for each in side] for side in (old, new))
    return before, after, SequenceMatcher(None, before, after).get_opcodes()


def _descendants(old: Sequence[str], new: Sequence[str], line: int, *, exactly: bool) -> range:
    """The numbers of the lines that one line has become."""
    if old == new:
        return range(line, min(line, len(new)) + 1)
    before, after, blocks = _aligned(tuple(old), tuple(new))
    for kind, start, end, first, last in blocks:
        if start < line <= end:
            if kind == "equal":
                return range(first + line - start, first + line - start + 1)
            if before[line - 1] in after[first:last] or (
                kind == "delete" and before[line - 1] in after
            ):
                found = after.index(before[line - 1], first if kind != "delete" else 0)
                return range(found + 1, found + 2)
            return range(0) if exactly else range(first + 1, last + 1)
    return range(0)
