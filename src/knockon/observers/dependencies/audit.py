"""Asks the operator's pip-audit about the declared dependencies and what they bring."""

import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

from packaging.utils import canonicalize_name
from packaging.version import Version

from knockon.errors import KnockonError
from knockon.observers.base import WholeTreeObserver
from knockon.observers.dependencies.observer import pin, without_manifests
from knockon.observers.protocol import BuiltInTraits, Context
from knockon.project.installed import Environments
from knockon.project.manifests import Declared
from knockon.project.packages import Packages
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Observation, Sighting
from knockon.schemas.settings.observers import AuditSettings
from knockon.schemas.tree import tree_before
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror

_FRESH_S = 6 * 3600
_OFF = "It needs the network, so it is off until enabled = true is set under [observers.audit]."

_Release = tuple[str, Version]


@dataclass(frozen=True, slots=True, kw_only=True)
class _Advisory:
    """One known vulnerability of a release."""

    names: tuple[str, ...]
    """Its id, then its aliases."""
    fixes: tuple[str, ...]
    description: str


class AuditObserver(WholeTreeObserver):
    """Gives pip-audit a list of exact releases, and never the project: it would install that."""

    name = "audit"
    layer = "short-term"
    suffixes = ("",)
    default_timeout_s = 300

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._own = cast(AuditSettings, context.settings)
        self.traits = BuiltInTraits(
            slow=True, idle=lambda tree: without_manifests(tree) if self._own.enabled else _OFF
        )
        self._known: dict[_Release, tuple[_Advisory, ...]] = {}
        self._known_since = time.time()

    async def _describe(self, mirror: Mirror, sources: Sources) -> str:
        program = self._program((await self._project.interpreter()).executable)
        service = self._own.osv_url or "its vulnerability service"
        return f"Has {program} send the dependencies' names and versions to {service}."

    async def _check(self, mirror: Mirror, sources: Sources, *, afresh: bool) -> Observation:
        interpreter = await self._project.interpreter()
        program = self._program(interpreter.executable)
        environments = await in_thread(lambda: Environments(self._project, interpreter, sources))
        before = tree_before(sources.tree, await self._past.changes(mirror))
        packages = await in_thread(lambda: Packages(sources.tree, self._codemap))
        releases = await in_thread(lambda: _releases(packages, environments))
        kept = sources.not_ignored({declared.path for declared in releases.values()})
        releases = {release: at for release, at in releases.items() if at.path in kept}
        old = await in_thread(lambda: _releases(Packages(before, self._codemap), environments))
        if time.time() - self._known_since > _FRESH_S:
            self._known, self._known_since = {}, time.time()
        # pip-audit takes one version of each name at a time.
        while batch := dict(release for release in releases if release not in self._known):
            self._known |= await self._ask(program, batch)
        sightings = await in_thread(lambda: tuple(self._sightings(sources, releases, old)))
        return Observation(
            status="complete",
            sightings=sightings,
            unchecked=frozenset(packages.unchecked()),
            tool="pip-audit",
            measures=(("audited", len(releases)), ("vulnerabilities", len(sightings))),
        )

    def _program(self, python: str) -> str:
        name = os.path.expanduser(self._own.program)
        path = self._own.env.get("PATH") or os.environ.get("PATH", os.defpath)
        wanted = str(self._project.workspace / name) if os.sep in name else name
        if found := shutil.which(wanted, path=os.pathsep.join([os.path.dirname(python), path])):
            return found
        raise KnockonError(
            f"{name} was not found. Install it, for example with `pipx install pip-audit`, or "
            "give its path as program under [observers.audit] and restart Knockon."
        )

    async def _ask(
        self, program: str, batch: Mapping[str, Version]
    ) -> dict[_Release, tuple[_Advisory, ...]]:
        folder = self._project.scratch / "audit"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "releases.txt").write_text("".join(f"{n}=={v}\n" for n, v in batch.items()))
        argv = [program, "--requirement=releases.txt", "--no-deps", "--disable-pip"]
        argv += ["--format=json", "--output=stdout", "--progress-spinner=off", "--cache-dir=cache"]
        if url := self._own.osv_url:
            argv += ["--vulnerability-service=osv", f"--osv-url={url}"]
        done = await self._project.processes.run(
            argv, cwd=folder, env={**os.environ, **self._own.env}, timeout_s=self._timeout_s
        )
        if done.code is None:
            raise TimeoutError
        try:
            reported = {
                str(canonicalize_name(each["name"])): tuple(map(_advisory, each.get("vulns", ())))
                for each in json.loads(done.stdout)["dependencies"]
            }
            return {(name, version): reported[name] for name, version in batch.items()}
        except (ValueError, KeyError, TypeError, AttributeError):
            said = " ".join(done.stdout.splitlines()[:3])[:500] or done.excerpt(lines=2)
            raise KnockonError(
                f"pip-audit gave no report (exit code {done.code}): {said}. Check that it can "
                "reach its vulnerability service, or set enabled = false under [observers.audit]."
            ) from None

    def _sightings(
        self, sources: Sources, now: Mapping[_Release, Declared], old: Mapping[_Release, Declared]
    ) -> Iterator[Sighting]:
        for (name, version), declared in now.items():
            for advisory in self._known[name, version]:
                is_direct = name == declared.name
                # An advisory that comes out against an old dependency is not the agent's doing.
                is_new = is_direct and (name, version) not in old
                score = 3 if is_new else 2
                is_ignored = not set(advisory.names).isdisjoint(self._own.ignore)
                if is_ignored or score < self._threshold:
                    continue
                through = "" if is_direct else f", which {declared.name} brings,"
                fixes = " and ".join(advisory.fixes)
                remedy = f"It is fixed in {fixes}." if fixes else "No release fixes it yet."
                yield sources.sighting(
                    declared.path,
                    declared.line,
                    rule="vulnerable",
                    message=f"{name} {version}{through} has {advisory.names[0]}. {remedy}",
                    identity=f"{name} {advisory.names[0]}",
                    detail=" ".join([*advisory.names[1:], advisory.description]),
                    severity="high" if is_new else "medium",
                    score=score,
                    advice=not is_new,
                )


def _advisory(reported: Any) -> _Advisory:
    return _Advisory(
        names=tuple(map(str, (reported["id"], *sorted(reported.get("aliases", ()))))),
        fixes=tuple(map(str, reported.get("fix_versions", ()))),
        description=str(reported.get("description", ""))[:1000],
    )


def _releases(packages: Packages, environments: Environments) -> dict[_Release, Declared]:
    """Each release that would be installed, with the requirement that names or brings it."""
    direct: dict[_Release, Declared] = {}
    brought: dict[_Release, Declared] = {}
    for package in packages:
        environment = environments.of(package.folder)
        public = {
            name: each.version
            for name, each in environment.installed.items()
            if each.from_index and name not in packages.names
        }
        undeclared = public.keys() - {each.name for each in package.declared}
        for declared in package.declared:
            wanted, installed = declared.requirement, public.get(declared.name)
            if wanted.url or declared.name in packages.names or not environment.applies(wanted):
                continue
            if installed and wanted.specifier.contains(installed, prereleases=True):
                direct.setdefault((declared.name, installed), declared)
                for name in sorted(environment.closure([wanted]) & undeclared):
                    brought.setdefault((name, public[name]), declared)
            elif pinned := pin(declared):
                direct.setdefault((declared.name, Version(pinned)), declared)
    return brought | direct
