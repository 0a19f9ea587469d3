"""Finds the tree's file for a name that a tool printed."""

from functools import cached_property, lru_cache
from posixpath import join, normpath

from knockon.project.tracebacks import PathMatcher
from knockon.project.tree_view import Sources

_BY_CLASS_NAME = (".py", ".java", ".kt", ".scala", ".groovy", ".cs", ".rb", ".php")


class PathFinder:
    def __init__(self, sources: Sources, cwd: str) -> None:
        self.sources = sources
        self._cwd = cwd
        self.file = lru_cache(maxsize=4096)(self._file)
        self.of_class = lru_cache(maxsize=4096)(self._of_class)

    def _file(self, printed: str) -> str | None:
        """From the command's folder, from the root, or absolute."""
        sources = self.sources
        if not printed.startswith("/"):
            printed = printed.replace("\\", "/")
            return next(
                filter(sources.is_file, map(normpath, (join(self._cwd, printed), printed))), None
            )
        path = sources.relative(printed).removeprefix(f"{sources.workspace}/")
        if not path.startswith("/"):
            return path if sources.is_file(path) else None
        # A container mounts the tree elsewhere. A library's file may share only a name with ours.
        match = self._matcher.match(path)
        return match if match and "/" in match and path.endswith(f"/{match}") else None

    def _of_class(self, dotted: str) -> str | None:
        """The file of a test class or module, such as `tests.test_cart.TestTotal`."""
        parts = dotted.partition("$")[0].split(".")[:20]
        names = (
            "/".join(parts[:length]) + ending
            for length in range(len(parts), 0, -1)
            for ending in _BY_CLASS_NAME
        )
        for name in names:
            if path := self.file(name):
                return path
            if (path := self._matcher.match(name)) and path.endswith(f"/{name}"):
                return path
        return None

    @cached_property
    def _matcher(self) -> PathMatcher:
        return PathMatcher(filter(self.sources.is_file, self.sources.tree))
