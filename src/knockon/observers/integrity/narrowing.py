"""Compares what a project's configuration runs with what it ran at the baseline. Pure."""

import re
from collections.abc import Callable, Iterator, Sequence
from posixpath import basename, dirname

from knockon.observers.integrity.narrowing_configs import (
    DEFAULT_PATTERNS,
    PYTEST_CONFIGS,
    Read,
    collection_scope,
    filtering_hooks,
    is_collection_file,
    is_task_file,
    pytest_scope,
    tasks_in,
)
from knockon.observers.integrity.narrowing_scopes import Narrowing, Scope, narrowings

_DOES_NOTHING = re.compile(r"(\s*(#.*|@?(echo\b[^\n&;|]*|true|exit 0|:)|&&|;))++\s*")


def is_configuration(path: str) -> bool:
    return basename(path) in PYTEST_CONFIGS or is_collection_file(path) or is_task_file(path)


def narrowed(
    path: str, before: Read, after: Read, tests: Callable[[], Sequence[str]]
) -> Iterator[tuple[str, Narrowing]]:
    """Each with the task that it is in, if any. Raises `UnreadableError`."""
    folder = dirname(path)
    if basename(path) in PYTEST_CONFIGS:
        usual = Scope(folder=folder, patterns=DEFAULT_PATTERNS)
        old, new = (pytest_scope(folder, read) or usual for read in (before, after))
        if old != new and f"[{PYTEST_CONFIGS[basename(path)]}" in before(path) + after(path):
            yield from (("", each) for each in narrowings([old], [new], tests()))
    if is_collection_file(path):
        old, new = (collection_scope(path, read(path)) for read in (before, after))
        if old != new:
            yield from (("", each) for each in narrowings([old], [new], tests()))
        for hook in sorted(filtering_hooks(after(path)) - filtering_hooks(before(path))):
            files = tuple(filter(Scope(folder=folder).reaches, tests()))
            yield "", Narrowing(f"the hook `{hook}` may leave tests out", hook, files, False)
    if is_task_file(path):
        yield from _in_tasks(path, before(path), after(path), tests)


def _in_tasks(
    path: str, before: str, after: str, tests: Callable[[], Sequence[str]]
) -> Iterator[tuple[str, Narrowing]]:
    now = tasks_in(path, after)
    anywhere = [scope for _, scopes in now.values() for scope in scopes]
    for name, (_, old) in tasks_in(path, before).items():
        script, new = now.get(name, ("", []))
        if not old or old == new:
            continue
        is_gutted = bool(_DOES_NOTHING.fullmatch(script))
        if new or (anywhere and not is_gutted):
            yield from ((name, each) for each in narrowings(old, new or anywhere, tests()))
        else:  # It may have handed the work to a script, or to another file.
            yield name, Narrowing("it no longer runs the tests", "", tuple(tests()), is_gutted)
