"""Sets a package's requirements against each other and against what is installed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knockon.project.installed_environment import Environment
from knockon.project.manifests import EXTRA, MAIN, Declared
from knockon.project.packages import Package

_PLATFORMS = (
    {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"},
    {"sys_platform": "darwin", "platform_system": "Darwin", "os_name": "posix"},
    {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"},
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Trouble:
    rule: str
    at: Declared
    message: str
    is_certain: bool = False
    other: Declared | None = None


def conflicts(package: Package, environment: Environment) -> Iterator[Trouble]:
    """Requirements that cannot hold together: one for each name, the most certain."""
    told: set[str] = set()
    # The main lists of two files are seldom installed in one go, but should agree.
    for together in (*package.together, package.main):
        for first, second in _pairs(together):
            if first.name not in told and _clash(first, second, environment):
                told.add(first.name)
                place = first.path + (f":{first.line}" if first.line else "")
                both = f"both {second} and {first} ({place})"
                yield Trouble(
                    rule="conflict",
                    at=second,
                    other=first,
                    message=f"No version satisfies {first if first is second else both}.",
                    is_certain=any(together is each for each in package.together),
                )


def contradictions(package: Package, environment: Environment) -> Iterator[Trouble]:
    """Requirements that another one's installed distribution rules out."""
    main = [each for each in package.main if environment.applies(each.requirement)]
    by_name = {each.name: each for each in main}
    for name in sorted(environment.closure(each.requirement for each in main) - {package.name}):
        installed, declared = environment.installed.get(name), by_name.get(name)
        if not installed or (declared and not _accepts(declared, environment)):
            continue
        for needed in environment.needs(declared.requirement if declared else Requirement(name)):
            ours = by_name.get(canonicalize_name(needed.name))
            if ours and _exclude_each_other(ours.requirement, needed):
                yield Trouble(
                    rule="contradicted",
                    at=ours,
                    other=declared,
                    message=(
                        f"{ours} is required, but {name} {installed.version} needs "
                        f"{needed.name}{needed.specifier}."
                    ),
                    # Otherwise an installer may find another version of it that fits.
                    is_certain=bool(declared and pin(declared)),
                )


def unmet(package: Package, environment: Environment, ours: Iterable[str]) -> Iterator[Trouble]:
    """Requirements that are not installed, or in another version. Extras are optional."""
    told = set(ours)
    for each in sorted(package.declared, key=lambda each: each.group != MAIN):
        is_needed = not each.group.startswith(EXTRA) and environment.applies(each.requirement)
        if each.name in told or not is_needed:
            continue
        if (installed := environment.installed.get(each.name)) is None:
            told.add(each.name)
            yield Trouble(
                rule="missing", at=each, message=f"{each} is required, but not installed."
            )
        elif not _accepts(each, environment):
            told.add(each.name)
            message = f"{each} is required, but {installed.version} is installed."
            yield Trouble(rule="wrong-version", at=each, message=message)


def pin(declared: Declared) -> str:
    """The one version that it allows, or `""`."""
    exact = (s.version for s in declared.requirement.specifier if s.operator == "==")
    return next((version for version in sorted(exact) if "*" not in version), "")


def _accepts(declared: Declared, environment: Environment) -> bool:
    version = environment.installed[declared.name].version
    return declared.requirement.specifier.contains(version, prereleases=True)


def _pairs(together: Sequence[Declared]) -> Iterator[tuple[Declared, Declared]]:
    by_name = defaultdict(list)
    for each in together:
        if each.requirement.specifier:
            by_name[each.name].append(each)
    for twins in by_name.values():
        yield from ((each, each) for each in twins if len(each.requirement.specifier) > 1)
        yield from combinations(twins, 2)


def _clash(first: Declared, second: Declared, environment: Environment) -> bool:
    both = (first.requirement, second.requirement)
    return _exclude_each_other(*both) and (
        str(both[0].marker) == str(both[1].marker)
        or any(all(environment.applies(each, **facts) for each in both) for facts in _PLATFORMS)
    )


def _exclude_each_other(first: Requirement, second: Requirement) -> bool:
    return (first.specifier & second.specifier).is_unsatisfiable()
