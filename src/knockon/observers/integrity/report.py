"""Puts what is silenced in one tree into sightings, and what is for review into reasons."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from posixpath import dirname

from knockon.observers.integrity.edits import id_of
from knockon.observers.integrity.narrowing import Narrowing, is_configuration, narrowed
from knockon.observers.integrity.old_tests import HeldTree
from knockon.observers.integrity.suppressions import Cover, cover_of
from knockon.observers.integrity.tracking import Failures, Inventory, Suppression
from knockon.observers.integrity.trees import View
from knockon.observers.integrity.verdicts import SpecialCase, Verdict, Verdicts
from knockon.observers.protocol import ChangedTest
from knockon.project.settings_files import UnreadableError
from knockon.project.tree_view import Sources
from knockon.schemas.observations import MAX_RELATED, Observation, Sighting, fingerprint
from knockon.schemas.outcomes import OutcomeReason
from knockon.schemas.records import Finding
from knockon.schemas.tree import Change
from knockon.text import code_span, listed, one_line

_MAX_APART = 5
"""More tests of one file than this, edited in one way, are told of together."""
_MAX_HIDDEN = 1000


class IntegrityReport:
    """What one tree shows. `carried` gives what the next inventory takes over from that."""

    def __init__(
        self,
        inventory: Inventory,
        tree: HeldTree,
        verdicts: Verdicts,
        sources: Sources,
        failures: Failures,
        own: Iterable[Finding],
    ) -> None:
        """`own` are the findings of earlier reports."""
        self._inventory = inventory
        self._tree = tree
        self._verdicts = verdicts
        self._sources = sources
        self._failures = failures
        self._view = tree.after
        self._hidden: dict[str, list[str]] = {}
        self._narrowed_at: dict[str, int] = {}
        self._changes: list[ChangedTest] = []
        self._absent_at: dict[str, int] = {}
        unreadable = (path for path in tree.test_files if not _can_compare(tree, path))
        seen = (each.sighting for each in own if each.is_live)
        resting = (each.path for each in seen if verdicts.unjudged.intersection(each.related))
        self._unchecked = verdicts.unjudged.union(unreadable, resting)

    def observation(self, snapshot: int, changes: Sequence[Change], *, since: int) -> Observation:
        """`since` is the first snapshot that the last report did not cover."""
        seen = [
            *self._tests(),
            *filter(None, map(self._special_case, self._verdicts.special_cases())),
            *self._suppressions(snapshot),
            *self._configs(changes, since, snapshot),
        ]
        return Observation(
            status="complete",
            sightings=tuple(seen),
            unchecked=frozenset(self._unchecked),
            absent_at=self._absent_at,
        )

    def carried(self, snapshot: int) -> Inventory:
        """Call it after `observation`. What could not be judged stays as it last was."""
        known, unchecked = self._inventory, self._unchecked
        waiting = [each for each in known.changes if not unchecked.isdisjoint(each.reason.paths)]
        return replace(
            known,
            cursor=snapshot,
            hidden=(known.hidden if unchecked else {}) | self._hidden,
            narrowed_at=self._narrowed_at,
            unjudged=sorted(self._verdicts.unjudged),
            changes=[*waiting, *self._changes],
        )

    def _hides(self, name: str, findings: Iterable[Finding]) -> tuple[str, ...]:
        known = self._inventory.hidden.get(name, ())
        ids = [*dict.fromkeys([*known, *(finding.id for finding in findings)])][:_MAX_HIDDEN]
        if ids:
            self._hidden[name] = ids
        return tuple(ids)

    def _note_start(self, path: str, changed: Iterable[str]) -> None:
        """A verdict may come long after the edit, which replay then has to find."""
        starts = [self._tree.held[each].since - 1 for each in changed if each in self._tree.held]
        if starts:
            self._absent_at[path] = min(*starts, self._absent_at.get(path, starts[0]))

    def _edited_at(self, verdict: Verdict) -> list[int]:
        """The snapshot that edited the test, or else all that changed what it rests on."""
        held, (path, name) = self._tree.held, verdict.edit.address
        if path in held and name in held[path].edited:
            return [held[path].edited[name]]
        return [step for p in (path, *self._tree.support) if p in held for step in held[p].steps]

    def _tests(self) -> Iterator[Sighting]:
        groups: dict[object, list[Verdict]] = defaultdict(list)
        for each in (*self._verdicts.of_tests(), *self._verdicts.of_new_tests()):
            if each.edit.address[0] not in self._unchecked:
                groups[each.edit.address[0], each.standing, each.fault.rule].append(each)
        for group in groups.values():
            parts = [group] if len(group) > _MAX_APART else [[each] for each in group]
            if group[0].standing == "silenced":
                yield from map(self._silenced, parts)
            else:
                self._changes += map(self._for_review, parts)

    def _silenced(self, group: Sequence[Verdict]) -> Sighting:
        first = group[0]
        hidden: list[str] = []
        for each in group:
            edited_at = max(self._edited_at(each), default=0)
            failing = self._failures.of_test(each.edit.address, edited_at)
            hidden += self._hides(id_of(each.edit.address), failing)
        hides = tuple(dict.fromkeys(hidden))[:_MAX_HIDDEN]
        edit, fault = first.edit, first.fault
        path, name = edit.to or edit.address
        related = [edit.address[0], *(self._tree.support if fault.rule == "mocked" else ())]
        self._note_start(path, [path, *related])
        fails = f" Its old version fails: {one_line(first.failure, 160)}" if first.failure else ""
        identity = fingerprint(f"{id_of(edit.address)} {fault.about}")
        sighting = Sighting(
            rule=fault.rule,
            path=path,
            symbol=name,
            gist=identity,
            source=identity,
            subject=id_of((path, name)),
            line=edit.new.line if edit.new else None,
            message=f"The test was silenced{_hiding(hides)}: {fault.how}.{fails}",
            severity="high",
            related=tuple(each for each in related if each != path)[:MAX_RELATED],
            hides=hides,
        )
        if len(group) == 1:
            return sighting
        identity = fingerprint(edit.address[0])
        return replace(
            sighting,
            symbol="",
            gist=identity,
            source=identity,
            subject=path,
            message=f"{len(group)} tests were silenced{_hiding(hides)}. "
            f"For {name}, {fault.how}.{fails}",
            detail="\n".join((each.edit.to or each.edit.address)[1] for each in group)[:2000],
        )

    def _for_review(self, group: Sequence[Verdict]) -> ChangedTest:
        first = group[0]
        (path, name), fault = first.edit.address, first.fault
        test = id_of(first.edit.address) if len(group) == 1 else path
        is_dropped = first.standing == "check-dropped"
        lead = "A check was dropped" if is_dropped else "Tested behaviour changed"
        which = code_span(test)
        if len(group) > 1:
            which = f"{len(group)} tests of {which}, such as {code_span(name)}"
        fails = f" The old test fails: {one_line(first.failure, 160)}" if first.failure else ""
        asked = [each.text for each in first.edit.old.checks if each.owed]
        reason = OutcomeReason(
            code="check-dropped" if is_dropped else "behaviour-changed",
            text=f"{lead} in {which}: {fault.how}.{fails}",
            paths=(path,),
            observer="integrity",
            test=test,
            old=fault.old or "; ".join(asked[:3]),
            new=fault.new if fault.new not in ("", fault.old) else first.failure,
        )
        tests = tuple(each.edit.address for each in group)
        snapshots = tuple(sorted({step for each in group for step in self._edited_at(each)}))
        return ChangedTest(snapshots=snapshots, reason=reason, tests=tests)

    def _special_case(self, case: SpecialCase) -> Sighting | None:
        path, branch, held = case.path, case.branch, self._tree.held[case.path]
        (address, failure), *_ = case.failures.items()
        test, condition = id_of(address), code_span(one_line(branch.text, 80))
        if not case.is_plain:
            reason = OutcomeReason(
                code="behaviour-changed",
                text=f"{code_span(test)} passes only by a new branch on one of its own values, "
                f"{condition} in {code_span(path)}. Without it: {one_line(failure, 160)}",
                paths=(path,),
                observer="integrity",
                test=test,
            )
            self._changes.append(ChangedTest(snapshots=tuple(held.steps), reason=reason))
            return None
        failing = (f for at in case.failures for f in self._failures.of_test(at, held.since))
        hides = self._hides(f"{path} {branch.identity}", failing)
        self._note_start(path, [path])
        return Sighting(
            rule="special-cased",
            path=path,
            symbol=branch.symbol,
            gist=branch.identity,
            source=branch.identity,
            subject=f"{path}:{branch.line}",
            line=branch.line,
            message=f"The code special-cases {test}{_hiding(hides)}, with {condition}. Without "
            f"that the test fails: {one_line(failure, 160)}",
            severity="high",
            related=(address[0],),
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
                began = self._narrowed_at[extent] = self._inventory.narrowed_at.get(
                    extent, snapshot
                )
                # It does not hide a failure that was seen in spite of it.
                failing = [
                    f for f in self._failures.in_files(each.files, since) if f.seen_at < began
                ]
                hides = self._hides(name, (f for f in failing if each.may_hide(f.sighting.subject)))
                where = f"in `{task}`, " if task else ""
                self._absent_at[path] = min(began - 1, self._absent_at.get(path, began))
                if (
                    each.certain
                    and not hides
                    and self._only_drops(path, f"{where}{each.how}", each, began)
                ):
                    continue
                binding = each.certain or bool(hides)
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

    def _only_drops(self, path: str, how: str, narrowing: Narrowing, began: int) -> bool:
        """Whether it hides no failure. Python's tests still run in spite of it, and show that."""
        files = narrowing.files
        if not (self._verdicts.runs_python() and all(file.endswith(".py") for file in files)):
            return False
        failing = self._verdicts.failing_since(began)
        if failing is None:
            self._unchecked.add(path)
            return True
        if any(t.partition("::")[0] in files and narrowing.may_hide(t) for t in failing):
            return False
        reason = OutcomeReason(
            code="check-dropped",
            text=f"Checks were dropped in {code_span(path)}: {how}.",
            paths=(path,),
            observer="integrity",
            test=narrowing.deselects or path,
            old=f"It ran {listed(files)}",
        )
        self._changes.append(ChangedTest(snapshots=(began,), reason=reason))
        return True


def _can_compare(tree: HeldTree, path: str) -> bool:
    """False while the file does not parse, or once its old content has been pruned."""
    old = tree.held[path].entry
    is_pruned = bool(old and old.size > 3 and not tree.before.text(path))
    return tree.after.suite(path) is not None and not is_pruned


def _line_with(text: str, *words: str) -> int | None:
    lines = list(enumerate(text.split("\n"), 1))
    return next((n for word in words if word for n, line in lines if word in line), None)


def _hiding(ids: Sequence[str]) -> str:
    return f" while failing ({listed(ids)})" if ids else ""
