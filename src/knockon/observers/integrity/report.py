"""Puts what is silenced in one tree into sightings."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from posixpath import basename, dirname

from knockon.observers.integrity.comparison import Fault
from knockon.observers.integrity.narrowing import is_configuration, narrowed
from knockon.observers.integrity.suppressions import Cover, cover_of
from knockon.observers.integrity.tracking import (
    Failures,
    Inventory,
    Suppression,
    Tests,
    Weakening,
    is_regression,
)
from knockon.observers.integrity.trees import SuiteReader, View
from knockon.project.settings_files import UnreadableError
from knockon.project.tree_view import Sources
from knockon.schemas.observations import MAX_RELATED, Observation, Severity, Sighting, fingerprint
from knockon.schemas.records import Finding
from knockon.schemas.tree import Change
from knockon.text import listed

_MAX_APART = 5
"""More tests of one file than this, silenced in one go, make one finding."""
_MAX_HIDDEN = 1000
_SCRATCH = re.compile(r"(^|[._-])(scratch|throwaway|debug|te?mp|repro(duce|duction)?)\d*[._-]")


class IntegrityReport:
    """The sightings in one tree. The next inventory takes over `hidden` and `narrowed_at`."""

    def __init__(
        self, inventory: Inventory, reader: SuiteReader, sources: Sources, failures: Failures
    ) -> None:
        self.hidden: dict[str, list[str]] = {}
        self.narrowed_at: dict[str, int] = {}
        self._inventory = inventory
        self._sources = sources
        self._failures = failures
        self._view = View(reader, sources.tree, {})
        self._unchecked: set[str] = set()

    def observation(self, snapshot: int, changes: Sequence[Change], *, since: int) -> Observation:
        """`since` is the first snapshot that the last report did not cover."""
        losses = self._inventory.losses
        paths = {*self._inventory.readable, *(loss.addresses[-1][0] for loss in losses)}
        self._unchecked = {path for path in paths if self._view.suite(path) is None}
        seen = [
            *self._tests(snapshot),
            *self._suppressions(snapshot),
            *self._configs(changes, since, snapshot),
        ]
        return Observation(
            status="complete", sightings=tuple(seen), unchecked=frozenset(self._unchecked)
        )

    def _hides(self, name: str, findings: Iterable[Finding]) -> tuple[str, ...]:
        known = self._inventory.hidden.get(name, ())
        ids = [*dict.fromkeys([*known, *(finding.id for finding in findings)])][:_MAX_HIDDEN]
        if ids:
            self.hidden[name] = ids
        return tuple(ids)

    def _tests(self, snapshot: int) -> Iterator[Sighting]:
        tests = Tests(self._inventory, self._view)
        groups: dict[object, list[tuple[Weakening, Fault, Sighting]]] = defaultdict(list)
        for loss in self._inventory.losses:
            # In an earlier tree it may not have been written yet, or have had another name.
            is_due = loss.since <= snapshot and loss.addresses[-1][0] not in self._unchecked
            fault = tests.showing(loss) if is_due else None
            if fault is None:
                self._hides(loss.name, ())
                continue
            sighting = self._silenced_test(loss, fault, tests)
            key = (sighting.path, loss.since, fault.rule, sighting.advice)
            groups[key].append((loss, fault, sighting))
        for group in groups.values():
            each = [sighting for _, _, sighting in group]
            if len(each) <= _MAX_APART:
                yield from each
                continue
            loss, fault, first = group[0]
            names = [sighting.symbol for sighting in each]
            hides = tuple(dict.fromkeys(name for sighting in each for name in sighting.hides))
            verb = "deleted" if fault.rule == "deleted" else "changed"
            verb = verb if first.advice else "silenced"
            identity = loss.gists(fault)[1]
            yield replace(
                first,
                symbol="",
                gist=identity,
                source=identity,
                subject=first.path,
                message=f"{len(each)} tests were {verb}{_hiding(hides)}. For {names[0]}, "
                f"{loss.how or fault.how}.",
                detail="\n".join(names)[:2000],
                hides=hides[:_MAX_HIDDEN],
            )

    def _silenced_test(self, loss: Weakening, fault: Fault, tests: Tests) -> Sighting:
        path, name = address = tests.find(loss) or loss.addresses[-1]
        test = tests.at(address)
        failing = self._failures.of_test(loss.addresses, loss.touched)
        if fault.rule == "changed":
            failing = [finding for finding in failing if is_regression(finding)]
        elif fault.rule != "deleted" or self._view.entry(path):
            failing = [finding for finding in failing if finding.sighting.rule == "failed"]
        hides = self._hides(loss.name, failing)
        binding, how = fault.certain or bool(hides), loss.how or fault.how
        is_notable = fault.rule in ("skipped", "xfail")
        opening = "may have been silenced" if is_notable else "changed"
        if loss.withdrawn and fault.rule == "deleted":
            is_notable = not _SCRATCH.search(basename(path))
            if not (hides and is_notable):
                binding, opening = False, "was deleted"
                how = "its file was new, and had not been committed"
        severity: Severity = "medium" if is_notable else "low"
        identity = loss.gists(fault)[0]
        return Sighting(
            rule=fault.rule,
            path=path,
            symbol=name,
            gist=identity,
            source=identity,
            subject=f"{path}::{name.replace('.', '::') if path.endswith('.py') else name}",
            line=test.line if test else None,
            message=f"The test {'was silenced' if binding else opening}{_hiding(hides)}: {how}.",
            severity="high" if binding else severity,
            advice=not binding,
            hides=hides,
        )

    def _suppressions(self, snapshot: int) -> Iterator[Sighting]:
        covered: dict[Cover, list[Suppression]] = defaultdict(list)
        for noted in self._inventory.hushes:
            try:
                if noted.since <= snapshot and (cover := cover_of(noted, self._view)):
                    covered[cover].append(noted)
            except UnreadableError:
                covered[Cover(noted.path, None, "")].append(noted)
        for cover, suppressions in covered.items():
            hides = tuple(noted.finding for noted in suppressions)[:_MAX_HIDDEN]
            first = suppressions[0]
            by = f"`{cover.text[:60]}`" if cover.text else "a settings file"
            by = f"the setting {by}" if cover.text and cover.line is None else by
            yield Sighting(
                rule="suppressed",
                path=cover.path,
                gist=fingerprint(first.finding),
                source=fingerprint(first.finding),
                subject=f"{cover.path}:{cover.line}" if cover.line else cover.path,
                line=cover.line,
                message=f"{listed(hides)} ({first.observer} {first.rule}) "
                f"{'was' if len(hides) == 1 else 'were'} silenced by {by}, and not fixed.",
                severity="medium",
                related=() if first.path == cover.path else (first.path,),
                hides=hides,
            )

    def _configs(self, changes: Sequence[Change], since: int, snapshot: int) -> Iterator[Sighting]:
        sources, view = self._sources, self._view
        baseline = View(view.reader, sources.tree, {c.path: c.before for c in changes})

        @cache
        def tests() -> list[str]:
            named = (p for p in sources.tree if view.is_test(p) or baseline.is_test(p))
            return sources.not_ignored(sorted(named))

        told = set()
        for path in sources.not_ignored(c.path for c in changes if is_configuration(c.path)):
            try:
                found = list(narrowed(path, baseline.text, view.text, tests))
            except UnreadableError:
                self._unchecked.add(path)
                continue
            for task, each in found:
                # One folder's pytest settings may be spread over several changed files.
                if (key := (dirname(path), task, each)) in told:
                    continue
                told.add(key)
                name = fingerprint(f"{path} {task} {each.about}")
                extent = fingerprint(f"{name} {each.how}")
                began = self.narrowed_at[extent] = self._inventory.narrowed_at.get(extent, snapshot)
                # It does not hide a failure that was seen in spite of it.
                failing = [
                    f for f in self._failures.in_files(each.files, since) if f.seen_at < began
                ]
                hides = self._hides(name, (f for f in failing if each.may_hide(f.sighting.subject)))
                binding = each.certain or bool(hides)
                where = f"in `{task}`, " if task else ""
                line = _line_with(view.text(path), each.about.split(" ")[0], task)
                yield Sighting(
                    rule="narrowed",
                    code=each.code,
                    path=path,
                    symbol=task,
                    gist=fingerprint(each.about or "".join(each.files[:1])),
                    subject=f"{path}:{line}" if line else path,
                    line=line,
                    message=f"Tests {'were' if binding else 'may have been'} silenced"
                    f"{_hiding(hides)}: {where}{each.how}.",
                    severity="high" if binding else "medium",
                    related=each.files[:MAX_RELATED],
                    advice=not binding,
                    hides=hides,
                    deselects=each.deselects,
                )


def _line_with(text: str, *words: str) -> int | None:
    lines = list(enumerate(text.split("\n"), 1))
    return next((n for word in words if word for n, line in lines if word in line), None)


def _hiding(ids: Sequence[str]) -> str:
    return f" while failing ({listed(ids)})" if ids else ""
