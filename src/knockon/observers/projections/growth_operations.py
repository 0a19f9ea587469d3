"""Growth in what it takes to run the project: services, settings and environment variables."""

import re
from collections.abc import Iterable

from knockon.codemap.parsing import decode
from knockon.observers.projections.growth import Growth, Kind, Listing
from knockon.observers.projections.inventory import Item, item
from knockon.observers.projections.inventory_clients import server_of
from knockon.observers.projections.inventory_deployment import deployed, is_deployment
from knockon.observers.projections.inventory_javascript import Script, is_script
from knockon.observers.projections.inventory_python import operations_of
from knockon.observers.projections.inventory_requirements import lists_requirements, requirements
from knockon.observers.protocol import Traits
from knockon.schemas.tree import Tree

_OPERATIONS_KINDS = {
    "service": Kind(
        measure="services",
        message="A new service to run: {}.",
        severity="medium",
        score=3,
        once=True,
    ),
    "backend": Kind(
        measure="backends",
        message="A new client library, which needs a server: {}.",
        severity="medium",
        score=3,
        once=True,
    ),
    "variable": Kind(
        measure="variables",
        message="A new environment variable: {}.",
        severity="medium",
        score=2,
        once=True,
    ),
    "setting": Kind(
        measure="settings", message="A new setting: {}.", severity="low", score=1, once=True
    ),
}
_NOBODY_HAS_TO_SET = re.compile(
    r"PATH|HOME|PWD|USER(NAME|PROFILE)?|LOGNAME|SHELL|TERM|LANG|TZ|TMPDIR|TE?MP|CI|EDITOR|VISUAL"
    r"|PAGER|LESS|COLUMNS|LINES|(NO|FORCE)_COLOR|(LOCAL)?APPDATA|NODE_ENV|VIRTUAL_ENV"
    r"|(LC_|XDG_|PYTHON|PYTEST_)\w+"
)


def _operations_reads(path: str) -> bool:
    return (
        path.endswith(".py") or is_script(path) or lists_requirements(path) or is_deployment(path)
    )


def _operations_idle(tree: Tree) -> str:
    return (
        ""
        if any(map(_operations_reads, tree))
        else "There is no code or deployment file that it can read."
    )


class OperationsObserver(Growth):
    name = "operations"
    description = "Counts services, settings and environment variables."
    growing = "Services, settings and environment variables"
    kinds = _OPERATIONS_KINDS
    traits = Traits(
        advisory=True,
        declines={"services": 3, "backends": 3, "variables": 8, "settings": 15},
        idle=_operations_idle,
    )

    def _reads(self, path: str) -> bool:
        return _operations_reads(path)

    def _list(self, path: str, blob: str) -> Listing:
        if (items := self._everything(path, blob)) is None:
            return None
        return tuple(
            each
            for each in items
            if each.kind != "variable" or not _NOBODY_HAS_TO_SET.fullmatch(each.name)
        )

    def _everything(self, path: str, blob: str) -> Iterable[Item] | None:
        if lists_requirements(path):
            listed = requirements(self._codemap, path, blob)
            return None if listed is None else _backends(path, listed)
        text = decode(self._codemap.read(blob))
        if is_script(path):
            script = Script(path, text)
            return [*script.variables(), *_backends(path, script.imports())]
        if not path.endswith(".py"):
            return deployed(path, text)
        outline = self._codemap.outline(blob)
        imports = ((each.module[0], each.line) for each in outline.imports if not each.level)
        return [*operations_of(path, text), *_backends(path, imports)] if outline.parsed else None


def _backends(path: str, libraries: Iterable[tuple[str, int | None]]) -> list[Item]:
    servers = ((server_of(name), line) for name, line in libraries)
    return [item("backend", server, path, line) for server, line in servers if server]
