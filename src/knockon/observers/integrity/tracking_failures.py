"""What the other observers knew of the tests at each point in the history. Pure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from knockon.observers.integrity.model import Address
from knockon.observers.integrity.tracking_inventory import Draft
from knockon.schemas.records import Finding

_TEST_RULES = ("failed", "collection")


@dataclass(frozen=True)
class Failures:
    findings: Sequence[Finding]
    runs: Sequence[int]
    """The latest snapshots on which pytest ran to the end."""
    accepted: frozenset[tuple[str, str]] = frozenset()
    """The paths and gists of the silencings that an operator has accepted."""

    @cached_property
    def _by_file(self) -> dict[str, list[Finding]]:
        failing: dict[str, list[Finding]] = {}
        for finding in self.findings:
            if finding.sighting.rule in _TEST_RULES:
                failing.setdefault(finding.sighting.path, []).append(finding)
        return failing

    def open_at(self, snapshot: int) -> list[Finding]:
        """Those that were open when this snapshot's changes were made."""
        return [f for f in self.findings if _was_open(f, snapshot)]

    def of_test(self, addresses: Iterable[Address], snapshot: int) -> list[Finding]:
        return [
            finding
            for path, name in addresses
            for finding in self._by_file.get(path, ())
            if _was_open(finding, snapshot) and _is_about(finding, name)
        ]

    def in_files(self, paths: Iterable[str], snapshot: int) -> list[Finding]:
        """The failing tests there that are open, or that closed in `snapshot` or later."""
        return [
            finding
            for path in paths
            for finding in self._by_file.get(path, ())
            if (finding.closed_at or snapshot) >= snapshot
        ]

    def has_yet_to_pass(self, draft: Draft, snapshot: int) -> bool:
        if failing := self.of_test([draft.address], snapshot):
            return all(f.in_progress or f.absent_at < draft.written <= f.seen_at for f in failing)
        is_run = bool(self.runs) and draft.address[0].endswith(".py")
        return (
            is_run
            and not any(draft.written <= run < snapshot for run in self.runs)
            and (self.runs[0] < snapshot)
        )


def is_regression(finding: Finding) -> bool:
    """Whether an action broke a test that had passed."""
    caused = bool(finding.causes) and finding.verdict not in ("flaky", "environment")
    return caused and not finding.in_progress and finding.sighting.rule == "failed"


def _was_open(finding: Finding, snapshot: int) -> bool:
    return finding.seen_at < snapshot <= (finding.closed_at or snapshot)


def _is_about(finding: Finding, name: str) -> bool:
    sighting = finding.sighting
    if sighting.path.endswith(".py") or sighting.rule == "collection":
        return sighting.symbol in (name, "")
    # Each runner has its own way to join a test's title to those of its groups.
    return sighting.subject.endswith(name.rpartition(" > ")[2])
