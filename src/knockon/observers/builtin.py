"""The observers that come with Knockon."""

from knockon.codemap.codemap import CodeMap
from knockon.observers.context import Past
from knockon.observers.immediate.imports import ImportsObserver
from knockon.observers.immediate.mypy import MypyObserver
from knockon.observers.immediate.ruff import RuffObserver
from knockon.observers.immediate.syntax import SyntaxObserver
from knockon.observers.project import Project
from knockon.observers.protocol import Observer
from knockon.observers.short_term.pytest import PytestObserver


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
