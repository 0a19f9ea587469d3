"""Whether an action really caused what an observer other than the tests found."""

import ast
import sys
from collections import Counter
from collections.abc import Mapping
from functools import cache

from benchmarks.attribution.hunks import changed_lines
from benchmarks.support.checkouts import Checkout
from benchmarks.support.driving import Json, Written
from benchmarks.support.plain import run_limited

_LIMIT_S = 300


class Checkers:
    """Judges by the files on either side of each action. Use it once the daemon has stopped."""

    def __init__(self, checkout: Checkout, written: Mapping[str, Written]) -> None:
        self._checkout = checkout
        self._written = written
        self._reports = cache(self._run)

    def caused(self, action: str, observer: str, sighting: Json) -> bool:
        """An action that only moved content, or only waited, causes nothing."""
        if (written := self._written.get(action)) is None:
            return False
        path = sighting["path"]
        before, after = written.before.get(path, b""), written.after.get(path, b"")
        if not written.is_formatting and _wrote(sighting["source"], before, after):
            return True
        if observer in ("ruff", "mypy"):
            was, now = (self._reports(action, side, observer, path) for side in (False, True))
            return any(sighting["code"] in report for report in now - was)
        if written.is_formatting:
            return False
        if not path:
            return written.before != written.after
        return _changed(sighting["symbol"], before, after)

    def _run(self, action: str, is_after: bool, tool: str, path: str) -> Counter[str]:
        """What the plain tool reports of that file, without the places."""
        checkout, written = self._checkout, self._written[action]
        checkout.write(written.after if is_after else written.before)
        options = {
            "ruff": ("check", "--no-fix", "--no-cache", "--output-format=concise"),
            "mypy": (
                *("--no-pretty", "--hide-error-context", "--follow-imports=silent"),
                f"--python-executable={checkout.python}",
                f"--cache-dir={checkout.folder / 'mypy'}",
            ),
        }
        argv = (sys.executable, "-m", tool, *options[tool], path)
        lines = run_limited(argv, checkout.root, _LIMIT_S)[1].splitlines()
        return Counter(line.partition(" ")[2] for line in lines if line.startswith(f"{path}:"))


def _wrote(source: str, before: bytes, after: bytes) -> bool:
    was, now = ([line.split() for line in each.decode().splitlines()] for each in (before, after))
    return bool(source) and now.count(source.split()) > was.count(source.split())


def _changed(symbol: str, before: bytes, after: bytes) -> bool:
    """Whether that definition changed, or without one, the file."""
    runs = changed_lines(before, after)
    if not (symbol and runs):
        return bool(runs)
    try:
        nodes = list(ast.walk(ast.parse(after)))
    except SyntaxError:
        return False
    return any(
        run.start <= (node.end_lineno or 0) and node.lineno <= run.stop
        for node in nodes
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        and node.name == symbol.rpartition(".")[2]
        for run in runs
    )
