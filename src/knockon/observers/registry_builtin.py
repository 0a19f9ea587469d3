"""The observers that come with Knockon."""

from knockon.codemap.codemap import CodeMap
from knockon.observers.imports import ImportsObserver
from knockon.observers.mypy.observer import MypyObserver
from knockon.observers.protocol import Observer
from knockon.observers.protocol_context import Past
from knockon.observers.pytest.observer import PytestObserver
from knockon.observers.ruff import RuffObserver
from knockon.observers.syntax import SyntaxObserver
from knockon.project.project import Project


def builtin_observers(
    project: Project, codemap: CodeMap, past: Past | None = None
) -> list[Observer]:
    """Those that the configuration leaves on. `past` is the pytest observer's."""
    observers: list[Observer] = [
        SyntaxObserver(project, codemap),
        ImportsObserver(project, codemap),
        RuffObserver(project, codemap),
        MypyObserver(project, codemap),
        PytestObserver(project, past),
    ]
    return [each for each in observers if project.config.observers.enabled(each.name)]
