"""What the interpreter can import from outside the workspace's own source."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

from knockon.project.project import Interpreter, mtime_ns

_MODULE_SUFFIXES = (".py", ".pyc", ".so", ".pyd")


def source_path(place: str, interpreter: Interpreter, workspace: Path) -> str | None:
    """The tree's name for `place` if it is live source; `None` for an environment or elsewhere."""
    real, home = Path(os.path.realpath(place)), Path(os.path.realpath(workspace))
    if not real.is_relative_to(home):
        return None
    prefix = Path(os.path.realpath(Path(interpreter.executable).parent.parent))
    environments = [Path(os.path.realpath(site)) for site in interpreter.sites]
    environments += [] if home.is_relative_to(prefix) else [prefix]
    if any(real.is_relative_to(environment) for environment in environments):
        return None
    return "" if real == home else real.relative_to(home).as_posix()


class Installed:
    """Looks at the disk, and remembers it: make another once it is no longer current."""

    def __init__(self, interpreter: Interpreter, workspace: Path) -> None:
        self._places = [
            place
            for place in interpreter.path
            if source_path(place, interpreter, workspace) is None
        ]
        self._interpreter = interpreter
        self._mtimes: dict[str, int | None] = {}
        self.stdlib = interpreter.stdlib | {"__main__"}
        self.aliases: dict[str, str] = {}
        """Modules that an editable install serves from the tree, with their paths less `.py`."""
        self._served: set[str] = set()
        self._listings: dict[str, dict[str, bool]] = {}
        for name, target in interpreter.mappings:
            inside = source_path(target, interpreter, workspace)
            if inside is None or "." in name:
                self._served.add(name.partition(".")[0])
            else:
                self.aliases[name] = inside.removesuffix(".py")

    def has(self, module: Sequence[str]) -> bool:
        """Whether the module may be there. Inside a regular package, anything may be."""
        if module[0] in self._served:
            return True
        if module[0] == "distutils" and self.has(["_distutils_hack"]):
            return True
        places = self._places
        for name in module:
            places = [place for place in places if name in self._listing(place)]
            if any(self._is_regular(place, name) for place in places):
                return True
            places = [os.path.join(place, name) for place in places]
        return bool(places)

    def is_current(self, interpreter: Interpreter) -> bool:
        """Whether every folder that was looked into is as it was, namespace packages included."""
        seen = list(self._mtimes.items())
        return interpreter == self._interpreter and all(mtime_ns(p) == then for p, then in seen)

    def _is_regular(self, place: str, name: str) -> bool:
        return self._listing(place)[name] or "__init__" in self._listing(os.path.join(place, name))

    def _listing(self, place: str) -> dict[str, bool]:
        """Each importable name in a folder or archive, and whether it is more than a folder."""
        if place not in self._listings:
            self._mtimes[place] = mtime_ns(place)
            self._listings[place] = _list(place)
        return self._listings[place]


def _list(place: str) -> dict[str, bool]:
    try:
        if os.path.isfile(place):
            with zipfile.ZipFile(place) as archive:
                return {n.partition("/")[0].partition(".")[0]: True for n in archive.namelist()}
        names = os.listdir(place)
    except (OSError, zipfile.BadZipFile):
        return {}
    modules = {name.partition(".")[0]: True for name in names if name.endswith(_MODULE_SUFFIXES)}
    return dict.fromkeys(filter(str.isidentifier, names), False) | modules
