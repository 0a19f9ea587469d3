"""Which of the project's files one file names in its imports."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from knockon.codemap.modules import Modules
from knockon.codemap.outline import Import
from knockon.codemap.parsing import decode, parse
from knockon.codemap.scanner import scan
from knockon.observers.structure.functions import Timing

_STATEMENT = re.compile(r"^(?:from[ \t]+[\w.]+[ \t]+)?import\b[ \t]*(?:\([^()]*\)|.*)", re.M)


@dataclass(frozen=True, slots=True)
class Link:
    timing: Timing
    line: int


def links_of(
    path: str, imports: Sequence[Import], timing: Callable[[int], Timing], modules: Modules
) -> dict[str, Link]:
    """For each file named, the import that runs soonest. Packages on the way do not count."""
    links: dict[str, Link] = {}
    for wanted in imports:
        if not wanted.level and wanted.module[0] in sys.stdlib_module_names:
            continue
        module = next(filter(None, modules.targets(path, wanted)), None)
        if module and wanted.name.isidentifier():
            module = modules.child(module, wanted.name) or module
        if module and module.file and module.file != path:
            link = Link(timing(wanted.statement_line), wanted.statement_line)
            if module.file not in links or link.timing < links[module.file].timing:
                links[module.file] = link
    return links


def salvage(content: bytes) -> Sequence[Import]:
    """The unindented imports of a file that does not parse, so that its links do not vanish."""
    statements = (found[0] for found in _STATEMENT.finditer(decode(content)))
    return scan("\n".join(filter(parse, statements)).encode(errors="replace")).imports
