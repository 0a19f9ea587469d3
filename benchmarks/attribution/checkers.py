"""Whether the named actions really caused what an observer other than the tests found."""

import ast
import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from benchmarks.attribution.hunks import changed_lines
from benchmarks.support.checkouts import Checkout
from benchmarks.support.driving import Json, Written
from benchmarks.support.plain import run_limited, run_pytest

Files = Mapping[str, bytes]
_LIMIT_S = 300


class Checkers:
    """Judges by the files with and without each action. Use it once the daemon has stopped."""

    def __init__(
        self,
        checkout: Checkout,
        written: Mapping[str, Written],
        final_without: Callable[[Collection[str]], Files],
        tests: Sequence[str] = (),
    ) -> None:
        """`final_without` gives the files that the edits make, less those of some actions."""
        self._checkout = checkout
        self._written = written
        self._final_without = final_without
        self._tests = tests
        self._reports: dict[object, Counter[str]] = {}

    def is_right(self, finding: Json) -> bool:
        named = {cause["action"] for cause in finding["causes"]}
        return all(self._caused(action, named, finding) for action in named)

    def _caused(self, action: str, named: set[str], finding: Json) -> bool:
        """An action that only moved content, or only waited, causes nothing."""
        if (written := self._written.get(action)) is None:
            return False
        path, tool, without = finding["path"], finding["observer"], self._final_without
        before, after = written.before.get(path, b""), written.after.get(path, b"")
        is_reformatted = any(each.formats(path) for each in self._written.values())
        if finding["state"] == "open" and finding["line"] and not is_reformatted:
            lines = without(()).get(path, b"").splitlines()[finding["line"] - 1 :]
            if lines and after.splitlines().count(lines[0]) > before.splitlines().count(lines[0]):
                return True
        if tool in ("ruff", "mypy"):
            # At its own time the file may not have parsed, or had the same from another action.
            pairs = (
                (written.before, written.after),
                (without(named), without(named - {action})),
                (without({action}), without(())),
            )
            added = (self._run(tool, path, new) - self._run(tool, path, old) for old, new in pairs)
            return any(finding["code"] in report for reports in added for report in reports)
        if written.is_formatting:
            return False
        if not path:
            return written.before != written.after
        if _changed(finding["symbol"], before, after):
            return True
        if tool != "coverage":
            return False
        # A fault elsewhere may keep the tests from the line.
        line = without(())[path].splitlines(keepends=True)[finding["line"] - 1]
        return self._runs(path, line, without({action})) and not self._runs(path, line, without(()))

    def _runs(self, path: str, line: bytes, files: Files) -> bool:
        """Whether plain pytest gets to a line with this text."""
        mark = self._checkout.folder / "reached"
        mark.unlink(missing_ok=True)
        indent = line.removesuffix(line.lstrip())
        marking = b"\n" + indent + f"open({str(mark)!r}, 'w').close()\n".encode()
        self._checkout.write({**files, path: files[path].replace(b"\n" + line, marking + line)})
        run_pytest(self._checkout, self._tests)
        return mark.exists()

    def _run(self, tool: str, path: str, files: Files) -> Counter[str]:
        """What the plain tool reports of that file, without the places."""
        checkout, key = self._checkout, (tool, path, frozenset(files.items()))
        if key not in self._reports:
            checkout.write(files)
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
            own = (line.partition(" ")[2] for line in lines if line.startswith(f"{path}:"))
            self._reports[key] = Counter(own)
        return self._reports[key]


def _changed(symbol: str, before: bytes, after: bytes) -> bool:
    """Whether that definition changed, or without one, the file."""
    runs = changed_lines(before, after)
    if not (symbol and runs):
        return bool(runs)
    try:
        nodes = list(ast.walk(ast.parse(after)))
    except SyntaxError:  # No definition can be found in the middle of a broken stretch.
        return True
    return any(
        run.start <= (node.end_lineno or 0) and node.lineno <= run.stop
        for node in nodes
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        and node.name == symbol.rpartition(".")[2]
        for run in runs
    )
