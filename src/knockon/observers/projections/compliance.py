"""Drift against the operator's rules: licences, imports, patterns and protected paths."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import cast

from packaging.utils import canonicalize_name

from knockon.observers.base_analysis import Analysis, Scene
from knockon.observers.projections.compliance_bans import Bans
from knockon.observers.projections.compliance_licences import LicenceVerdict, judge, licences_of
from knockon.observers.projections.growth_pace import at_this_pace
from knockon.observers.protocol import Traits
from knockon.observers.protocol_context import Context
from knockon.project.file_kinds import baseline_tree
from knockon.project.installed_environment import Distribution, Environments
from knockon.project.manifests import Declared
from knockon.project.packages import Packages
from knockon.schemas.observations import Observation, Sighting, fingerprint
from knockon.schemas.settings.observers_rule_settings import ComplianceSettings
from knockon.workspace.ignore import compile_patterns

_NO_RULES = "There are no rules under [observers.compliance]."
_HORIZON_WEEKS = 2
_MEASURES = {
    "licence": "licences",
    "forbidden-import": "imports",
    "forbidden-pattern": "patterns",
    "protected": "protected",
}


class ComplianceObserver(Analysis):
    name = "compliance"
    layer = "projected"
    suffixes = ("",)
    description = "Checks the rules under [observers.compliance]."

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._rules = rules = cast(ComplianceSettings, context.settings)
        self._bans = Bans(rules)
        self._protected = compile_patterns(rules.protected, setting="protected")
        self._has_licences = bool(rules.allowed_licences or rules.denied_licences)
        has_rules = self._has_licences or self._bans or rules.protected
        self.traits = Traits(
            advisory=not rules.binding,
            declines={"violations": 3},
            idle=lambda tree: "" if has_rules else _NO_RULES,
        )

    def _analyse(self, scene: Scene) -> Observation:
        results = self._bans.check(scene.sources)
        sightings = [each for result in results.values() for each in result.sightings]
        unchecked = {path for path, result in results.items() if not result.is_whole}
        sightings += self._touched(scene)
        if self._has_licences:
            packages = Packages(scene.sources.tree, self._codemap)
            sightings += self._licensed(scene, packages)
            unchecked |= packages.unchecked()
        for path, result in results.items():
            if result.stuck:
                note = result.complaint(path)
                return Observation(status="partial", sightings=tuple(sightings), note=note)
        # A file that has just been broken hides its violations, which is no improvement.
        measures = self._measures(sightings, hold=any(c.path in unchecked for c in scene.changes))
        projection = at_this_pace(
            "violations",
            "Violations of the rules",
            self._past.series("violations"),
            value=measures["violations"],
            now=time.time(),
            horizon=f"{_HORIZON_WEEKS} weeks",
            horizon_s=_HORIZON_WEEKS * 7 * 86400,
        )
        return Observation(
            status="complete",
            sightings=tuple(sightings),
            unchecked=frozenset(unchecked),
            measures=tuple(measures.items()),
            projections=(projection,),
        )

    def _measures(self, sightings: list[Sighting], *, hold: bool) -> dict[str, float]:
        by_rule = Counter(sighting.rule for sighting in sightings)
        measures: dict[str, float] = {}
        for rule, name in _MEASURES.items():
            last = self._past.series(name)[-1:] if hold else ()
            measures[name] = max([by_rule[rule], *(point.value for point in last)])
        return {"violations": sum(measures.values())} | measures

    def _touched(self, scene: Scene) -> Iterator[Sighting]:
        for change in scene.changes:
            if self._protected.match_file(change.path):
                how = "deleted" if not change.after else "changed" if change.before else "added"
                yield Sighting(
                    rule="protected",
                    path=change.path,
                    gist=fingerprint(change.path),
                    subject=change.path,
                    message=f"{change.path} is protected, and was {how}. Take that change back.",
                    severity="high",
                )

    def _licensed(self, scene: Scene, packages: Packages) -> Iterator[Sighting]:
        sources = scene.sources
        environments = Environments(self._project, scene.interpreter, sources)
        before = Packages(baseline_tree(sources.tree, scene.changes), self._codemap)
        old = {each.name for package in before for each in package.declared}
        exempt = packages.names | set(map(canonicalize_name, self._rules.exempt_packages))
        for package in packages:
            installed = environments.of(package.folder).installed
            kept = set(sources.not_ignored(package.files))
            places = {each.name: each for each in package.declared if each.path in kept}
            for name, declared in places.items():
                if name not in exempt and (fault := self._fault(declared, installed.get(name))):
                    is_barred, message = fault
                    yield sources.sighting(
                        declared.path,
                        declared.line,
                        rule="licence" if is_barred else "licence-unclear",
                        message=message,
                        identity=name,
                        severity="high" if is_barred else "medium",
                        # Installing an old requirement only brings its licence to light.
                        advice=not is_barred or name in old,
                    )

    def _fault(self, declared: Declared, installed: Distribution | None) -> tuple[bool, str] | None:
        name = declared.name
        if installed is None:
            return False, f"{name} is not installed, so its licence could not be checked."
        licences = licences_of(installed)
        standing = judge(licences, self._rules.allowed_licences, self._rules.denied_licences)
        shown = ", ".join(licences)
        if standing is LicenceVerdict.BARRED:
            return True, f"{name} is licensed under {shown}, which the rules do not allow."
        if standing is LicenceVerdict.UNCLEAR:
            said = (
                f"says {shown}, which may be allowed or not" if shown else "names no known licence"
            )
            return False, f"The metadata of {name} {said}. Have a person check it."
        return None
