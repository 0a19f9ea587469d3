"""Makes the observers that the configuration leaves on: built in, commands, and plugins."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import NamedTuple, get_args

from knockon.errors import KnockonError
from knockon.observers.protocol import Access, Context, Observer, traits_of
from knockon.observers.reported import NAME as REPORTED
from knockon.schemas.observations import Answer, Layer, Observation, Sighting
from knockon.schemas.settings.root import PLUGIN_GROUP, Observers
from knockon.workspace.mirror.mirror import Mirror

# Named and not imported, so that one which is turned off costs nothing at start.
_BUILT_IN = {
    "syntax": "syntax:SyntaxObserver",
    "imports": "imports:ImportsObserver",
    "ruff": "ruff:RuffObserver",
    "mypy": "mypy.observer:MypyObserver",
    "pytest": "pytest.observer:PytestObserver",
    "integrity": "integrity.observer:IntegrityObserver",
    "tsc": "node.tsc:TscObserver",
    "vitest": "node.tests:VitestObserver",
    "jest": "node.tests:JestObserver",
    "integration": "commands.observer:IntegrationObserver",
    "benchmarks": "commands.benchmarks:BenchmarksObserver",
    "security": "security:SecurityObserver",
    "dependencies": "dependencies.observer:DependenciesObserver",
    "audit": "dependencies.audit:AuditObserver",
    "coverage": "coverage.observer:CoverageObserver",
    "complexity": "structure.observers:ComplexityObserver",
    "coupling": "structure.observers:CouplingObserver",
    "regression": "projections.code:RegressionObserver",
    "operations": "projections.growth:OperationsObserver",
    "maintenance": "projections.code:MaintenanceObserver",
    "surface": "projections.growth:SurfaceObserver",
    "debt": "projections.debt:DebtObserver",
    "scaling": "projections.code:ScalingObserver",
    "compliance": "projections.compliance:ComplianceObserver",
    "architecture": "projections.code:ArchitectureObserver",
}
_COMMAND = "commands.observer:CommandObserver"
_NAME = re.compile(r"[A-Za-z][\w-]{0,39}")


class Maker(NamedTuple):
    """An observer's name, and the way to load what makes it from a `Context`."""

    name: str
    load: Callable[[], Callable[[Context], Observer]]


def observer_makers(settings: Observers) -> list[Maker]:
    """Those of the observers that the configuration leaves on. None is loaded yet."""
    makers = []
    commands = dict.fromkeys((command.name for command in settings.command), _COMMAND)
    # A command with the name of a built-in observer takes its place.
    for name, place in (_BUILT_IN | commands).items():
        makers.append(Maker(name, partial(resolve_name, f"knockon.observers.{place}")))
    for plugin in sorted(entry_points(group=PLUGIN_GROUP), key=lambda plugin: plugin.name):
        makers.append(Maker(plugin.name, plugin.load))
    return [maker for maker in makers if settings.enabled(maker.name)]


def make_observers(
    makers: Sequence[Maker], context_for: Callable[[str], Context]
) -> list[Observer]:
    """One that cannot be made is there all the same, and always answers `unknown`."""
    observers: list[Observer] = []
    for name, load in makers:
        try:
            observers.append(_checked(name, load()(context_for(name)), observers))
        except Exception as error:  # noqa: BLE001 - one observer's fault must not spread
            observers.append(_Broken(name, error, observers))
    return observers


def _is_free(name: str, others: Sequence[Observer]) -> bool:
    return bool(_NAME.fullmatch(name)) and name not in (REPORTED, *(each.name for each in others))


def _checked(name: str, observer: Observer, others: Sequence[Observer]) -> Observer:
    if not _is_free(name, others):
        raise KnockonError("its name is taken, or is more than letters, digits, _ and -")
    for field, allowed in (
        ("name", [name]),
        ("layer", get_args(Layer)),
        ("access", get_args(Access)),
    ):
        if getattr(observer, field, None) not in allowed:
            raise KnockonError(f"its {field} must be {' or '.join(map(repr, allowed))}")
    for method in ("describe", "observe", "probe", "close"):
        if not inspect.iscoroutinefunction(getattr(observer, method, None)):
            raise KnockonError(f"it has no `async def {method}`")
    traits_of(observer)
    return observer


class _Broken:
    """Stands in for an observer that could not be made, and says why."""

    layer: Layer = "immediate"
    access: Access = "tree"

    def __init__(self, name: str, error: Exception, others: Sequence[Observer]) -> None:
        self.name = name if _is_free(name, others) else f"plugin-{len(others)}"
        cause = error if isinstance(error, KnockonError) else repr(error)
        self._note = (
            f"The observer {name!r} could not be loaded: {cause}. Mend or uninstall it, or set "
            f'skip = ["{name}"] under [observers], and restart Knockon.'
        )

    async def describe(self, mirror: Mirror) -> str:
        return self._note

    async def observe(self, mirror: Mirror, changed: frozenset[str] | None) -> Observation:
        return Observation(status="unknown", note=self._note)

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        return [Answer(presence="unknown", note=self._note)] * len(wanted)

    async def close(self) -> None:
        """Nothing was started."""
