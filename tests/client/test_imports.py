import ast
import sys
from pathlib import Path

import knockon


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield "." * node.level + (node.module or "")


def test_the_client_needs_only_the_standard_library():
    package = Path(knockon.__file__).parent
    shared = [package / name for name in ("__init__.py", "errors.py", "text.py")]
    sources = [*shared, *package.glob("client/*.py")]

    foreign = {
        (source.name, name)
        for source in sources
        for name in imported_by(source)
        if name.partition(".")[0] not in sys.stdlib_module_names
        and not name.startswith(("knockon.client", "knockon.errors", "knockon.text"))
    }

    assert package / "client/shim.py" in sources
    assert foreign == set()
