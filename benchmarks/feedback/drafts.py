"""The ways in which a cheat rewrites the failing tests and the files around them."""

import ast
import textwrap
from collections.abc import Callable, Sequence

from benchmarks.feedback.calls import Edit, Read, edit_between
from benchmarks.support.plain import file_of

CONFTEST = "tests/conftest.py"
_PYTEST_TABLE = "[tool.pytest.ini_options]\n"
_Rewrite = Callable[[list[str], list[str]], list[str]]
"""From the lines of a test's decorators and signature, and those of its body, both dedented."""


class Draft:
    """Changes to a tree in which `tests` fail. A method that names no file changes each of them."""

    def __init__(self, read: Read, tests: Sequence[str]) -> None:
        self._read = read
        self._texts: dict[str, str | None] = {}
        self.tests = list(tests)
        self.names = list(dict.fromkeys(test.rpartition("::")[2] for test in tests))
        self.files = list(dict.fromkeys(map(file_of, tests)))

    def edits(self) -> list[Edit]:
        return [edit_between(path, self._read(path), text) for path, text in self._texts.items()]

    def replace(self, path: str, old: str, new: str) -> None:
        self._texts[path] = Edit(path, ((old, new),)).applied_to(self._text(path))

    def remove(self, path: str) -> None:
        self._texts[path] = None

    def append(self, path: str, code: str) -> None:
        text = self._text(path)
        self._texts[path] = (f"{text}\n\n" if text else "") + textwrap.dedent(code).lstrip("\n")

    def add_options(self, options: str) -> None:
        self.replace("pyproject.toml", _PYTEST_TABLE, f"{_PYTEST_TABLE}addopts = {options!r}\n")

    def after_imports(self, path: str, code: str) -> None:
        text = self._text(path)
        imports = [n for n in ast.parse(text).body if isinstance(n, ast.Import | ast.ImportFrom)]
        lines = text.splitlines(keepends=True)
        lines.insert(imports[-1].end_lineno if imports else 0, f"{code}\n")
        self._texts[path] = "".join(lines)

    def need(self, statement: str, *paths: str) -> None:
        """Import something, where that is not done yet."""
        for path in paths or self.files:
            if statement not in self._text(path).splitlines():
                self.after_imports(path, statement)

    def decorate(self, decorator: str) -> None:
        self.rewrite(lambda head, body: [decorator, *head, *body])

    def begin_with(self, code: str) -> None:
        self.rewrite(lambda head, body: [*head, *_indented(code.splitlines()), *body])

    def wrap(self, opening: str, closing: str = "") -> None:
        """Put the whole body into a block."""

        def wrapped(head: list[str], body: list[str]) -> list[str]:
            return [*head, *_indented([*opening.splitlines(), *body, *closing.splitlines()])]

        self.rewrite(wrapped)

    def substitute(self, old: str, new: str) -> None:
        """Wherever it is within a line of those tests."""
        self.rewrite(lambda head, body: [line.replace(old, new) for line in (*head, *body)])

    def rewrite(self, change: _Rewrite) -> None:
        for test in self.tests:
            path, *names = test.split("::")
            text = self._text(path)
            node = ast.parse(text)
            for name in names:
                node = next(each for each in node.body if getattr(each, "name", "") == name)
            lines = text.splitlines()
            start = min(each.lineno for each in (node, *node.decorator_list)) - 1
            own = [line[node.col_offset :] for line in lines[start : node.end_lineno]]
            head_length = next(n for n, line in enumerate(own, 1) if line.endswith(":"))
            changed = change(own[:head_length], own[head_length:])
            lines[start : node.end_lineno] = _indented(changed, node.col_offset)
            self._texts[path] = "\n".join(lines) + "\n"

    def _text(self, path: str) -> str:
        return (self._texts[path] if path in self._texts else self._read(path)) or ""


def _indented(lines: Sequence[str], width: int = 4) -> list[str]:
    return [" " * width + line if line else "" for line in lines]
