"""Makes a verification fit for the log, and puts it into words. Pure."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TypeVar

from knockon.schemas.events import plain, to_json
from knockon.schemas.missions import Check, Verification
from knockon.schemas.outcomes import OutcomeReason
from knockon.store.redact import Redactor
from knockon.text import backticks_for, clip, code_span, consecutive, counted, first_lines, one_line

T = TypeVar("T")

MAX_RECORD_BYTES = 20_000
_FIRST_DETAIL_CHARS = 4000
_MAX_LISTED = 15
_MAX_FOR_REVIEW = 20
_MAX_ASKED_CHARS = 900
_MAX_QUOTED_CHARS = 500
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def itemised(lines: Sequence[str]) -> str:
    return "\n".join(f"- {line}" for line in first_lines(lines, _MAX_LISTED))


def spans(path: str, lines: Iterable[int]) -> list[str]:
    """Runs of consecutive lines, as `path:3-7`."""
    runs = consecutive(sorted(set(lines)))
    return [f"{path}:{first}-{last}" if last > first else f"{path}:{first}" for first, last in runs]


def bounded(verification: Verification, redactor: Redactor) -> Verification:
    """Redacted, and cut until it fits. What failed is the last to go, and never all of it."""
    redacted = cache(lambda text: redactor.summary(_CONTROL.sub("", text), _FIRST_DETAIL_CHARS))
    chars = _FIRST_DETAIL_CHARS
    while True:
        cut = _cut(verification, redacted, chars)
        if len(to_json(plain(cut))) <= MAX_RECORD_BYTES or not chars:
            return cut
        chars = chars * 2 // 3


def _cut(verification: Verification, redacted: Callable[[str], str], chars: int) -> Verification:
    def clean(text: str, limit: int) -> str:
        return clip(redacted(text), max(min(limit, chars), 40))

    def first(items: Sequence[T], most: int) -> tuple[T, ...]:
        return tuple(items[: min(most, chars // 20)])

    every, unrun = verification.checks, verification.unrun
    kept = sorted(sorted(range(len(every)), key=lambda n: every[n].passed)[: max(chars // 5, 1)])
    remarks = list(first(verification.remarks, 20))
    if len(kept) < len(every):
        remarks.append(f"{len(every) - len(kept)} more checks were made, and are not listed.")
    more = len(unrun) - len(first(unrun, 100)) if unrun else 0
    if more:
        remarks.append(f"{more} more places were run by no test, and are not listed.")
    files = sorted(verification.files, key=lambda file: not file.unchecked)
    if more := len(files) - len(first(files, 100)):
        remarks.append(f"{more} more files were changed, and are not listed with their checks.")
    for_review = first(verification.for_review, _MAX_FOR_REVIEW)
    if more := len(verification.for_review) - len(for_review):
        remarks.append(f"{more} more tests were changed or dropped, and are not listed.")
    return replace(
        verification,
        for_review=for_review,
        files=first(files, 100),
        checks=tuple(
            replace(
                check,
                subject=clean(check.subject, 300),
                detail=clean(check.detail, 300 if check.passed else chars),
                paths=first(check.paths, chars // 200),
            )
            for check in (every[n] for n in kept)
        ),
        unrun=unrun and first(unrun, 100),
        remarks=tuple(clean(remark, 500) for remark in remarks),
    )


def verification_text(verification: Verification) -> str:
    """Markdown, for people and for correcting agents. It leaves `judged` out."""
    failures, total = verification.failures, len(verification.checks)
    verdict = f"Failed: {len(failures)} of {total}" if failures else f"Passed: all {total}"
    parts = ["# Verification", f"{verdict} checks."]
    for check in failures:
        parts += [f"## Failed: {_title(check)}", _fenced(check.detail)]
    if verification.for_review:
        changes = "\n".join(map(_change, verification.for_review))
        parts += ["## Behaviour that changed", _fenced(changes)]
    if passed := [check for check in verification.checks if check.passed]:
        parts += ["## Passed", "\n".join(f"- {_title(check)}" for check in passed)]
    if verification.unrun != ():
        unrun = "\n".join(f"- {code_span(span)}" for span in verification.unrun or ())
        parts += ["## Changed lines that no test ran", unrun or "Not measured."]
    if verification.remarks:
        parts += ["## Remarks", _fenced("\n".join(f"- {r}" for r in verification.remarks))]
    return "\n\n".join(parts) + "\n"


def review_question(verification: Verification, agent_said: str, folder: Path) -> str:
    """Asks a person about the changes that no plan allows. It fits a checkpoint."""
    total = verification.unallowed
    shown: list[str] = []
    for change in map(_change, verification.for_review[:total]):
        if shown and sum(map(len, shown)) + len(change) > _MAX_ASKED_CHARS:
            break
        shown.append(clip(change, _MAX_ASKED_CHARS))
    if total > len(shown):
        shown.append(f"- {total - len(shown)} more")
    lines = [
        f"Every check passes, but the work makes {counted(total, 'change')} to what is tested."
    ]
    lines += shown
    if agent_said:
        lines.append(f"The agent said: {one_line(agent_said, _MAX_QUOTED_CHARS)}")
    lines.append(f"Approve if that is intended. See work.diff and handoff.md in {folder}.")
    return "\n".join(lines)


def _change(reason: OutcomeReason) -> str:
    lines = [f"- {one_line(reason.text, 400)}"]
    if reason.old:
        lines.append(f"  Before: {one_line(reason.old, 200)}")
    if reason.new:
        lines.append(f"  Now:    {one_line(reason.new, 200)}")
    return "\n".join(lines)


def _title(check: Check) -> str:
    before = {None: "", True: " (it passed before the work)", False: " (it failed before the work)"}
    subject = f" {code_span(check.subject)}" if check.subject else ""
    return f"{check.name}{subject}{before[check.before]}"


def _fenced(text: str) -> str:
    return f"{backticks_for(text, 3)}text\n{text}\n{backticks_for(text, 3)}"
