"""Source releases from PyPI, each copy with its own environment and an editable install."""

import fcntl
import glob
import itertools
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CACHE = (Path(__file__).parents[2] / ".cache" / "benchmarks").resolve()
RELEASES = ("click==8.5.1", "cachetools==8.0.5", "jinja2==3.1.6", "marshmallow==4.4.0")
REMOVABLE = "six"
"""Every environment has this distribution, so that a session can uninstall it."""
PYTEST_TABLE = b"[tool.pytest.ini_options]"

_TESTS_NEED = {"jinja2": ("trio",), "marshmallow": ("simplejson", "tzdata")}
_PYTEST_CONFIGS = {
    "pytest.ini": b"",
    "pytest.toml": b"",
    "pyproject.toml": b"[tool.pytest",
    "tox.ini": b"[pytest]",
    "setup.cfg": b"[tool:pytest]",
}


@dataclass(frozen=True, slots=True)
class Release:
    pin: str
    extras: tuple[str, ...] = ()
    """What else its tests need."""

    @property
    def name(self) -> str:
        return self.pin.partition("==")[0]

    @property
    def folder(self) -> Path:
        return CACHE / "+".join((self.pin.replace("==", "-"), *self.extras))

    def cached(self, name: str, compute: Callable[[], object]) -> Any:
        """The JSON form of what `compute` returns, worked out only once."""
        path = self.folder / "results" / f"{name}.json"
        if not path.exists():
            text = json.dumps(compute())
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
                draft.write(text)
            os.replace(draft.name, path)
        return json.loads(path.read_text())


def run(*argv: str | Path, cwd: Path | None = None, stdin: bytes = b"") -> str:
    done = subprocess.run(argv, cwd=cwd, input=stdin, capture_output=True)
    if done.returncode:
        said = (done.stdout + done.stderr).decode(errors="replace")[-2000:]
        raise RuntimeError(f"`{' '.join(map(str, argv))}` ended with {done.returncode}:\n{said}")
    return done.stdout.decode(errors="replace")


class Checkout:
    """One copy of a release: a git repository whose tag `pristine` is the release itself."""

    def __init__(self, release: Release, folder: Path) -> None:
        self.release = release
        self.folder = folder
        """For files that must lie outside the project."""
        self.root = folder / "project"
        self.python = self.root / ".venv" / "bin" / "python"
        self._pristine: dict[str, bytes] = {}

    def git(self, *arguments: str, stdin: bytes = b"") -> str:
        identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid")
        return run("git", *identity, *arguments, cwd=self.root, stdin=stdin)

    def pip(self, *arguments: str | Path) -> str:
        return run(sys.executable, "-m", "pip", "--python", self.python, "-q", *arguments)

    def files(self) -> list[str]:
        return self.git("ls-tree", "-rz", "--name-only", "pristine").split("\0")[:-1]

    def pristine(self, path: str) -> bytes:
        """The file as released, or nothing if there is none."""
        if path not in self._pristine:
            original = self.folder / "pristine" / path
            self._pristine[path] = original.read_bytes() if original.exists() else b""
        return self._pristine[path]

    def write(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            path = self.root / name
            if path.exists() and path.read_bytes() == content:
                continue
            path.write_bytes(content)
            # Bytecode is matched by size and whole seconds, which a quick edit leaves the same.
            for stale in path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc"):
                stale.unlink()

    def reset(self) -> None:
        """Bring the files and the environment back to how they were installed."""
        self.git("checkout", "-qf", "--detach", "pristine")
        self.git("bisect", "reset", "pristine")
        self._forget_history()
        self.git("clean", "-fdxq", "-e", "/.venv")
        if not any(self.root.glob(f".venv/lib/*/site-packages/{REMOVABLE}-*")):
            self.pip("install", "--no-index", "--find-links", self.folder / "wheels", REMOVABLE)

    def _forget_history(self) -> None:
        """Drop the branches, stashes, remotes and worktrees that a session made."""
        inside = ("logs", "worktrees", "rebase-merge")
        beside = ("side", "other", "upstream.git")
        for folder in (*(f"project/.git/{name}" for name in inside), *beside):
            shutil.rmtree(self.folder / folder, ignore_errors=True)
        for remote in self.git("remote").split():
            self.git("remote", "remove", remote)
        deletions = self.git(
            "for-each-ref", "--format=delete %(refname)", "refs/heads", "refs/stash"
        )
        self.git("update-ref", "--stdin", stdin=deletions.encode())

    def install(self, tools: tuple[str, ...]) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        unpack(self.release, self.root)
        _fence(self.root)
        run(sys.executable, "-m", "venv", "--without-pip", self.root / ".venv")
        needs = (*_TESTS_NEED.get(self.release.name, ()), *self.release.extras, *tools)
        self.pip("install", "-e", self.root, "pytest", REMOVABLE, *needs)
        self.pip("download", "-d", self.folder / "wheels", REMOVABLE)
        shutil.copytree(self.root, self.folder / "pristine", ignore=shutil.ignore_patterns(".venv"))
        self.git("init", "-q", "--template=")
        (self.root / ".git" / "info").mkdir()
        (self.root / ".git" / "info" / "exclude").write_text("/.venv/\n__pycache__/\n.testmon*\n")
        self.git("add", "-f", "--", ".", ":!.venv", ":!*.pyc")
        self.git("commit", "-qm", self.release.pin)
        self.git("tag", "pristine")


@contextmanager
def borrow(release: Release, *tools: str) -> Iterator[Checkout]:
    """A pristine copy, with `tools` installed, that no other job or command is using."""
    with free_folder(release, *tools) as folder:
        checkout = Checkout(release, folder)
        if not (folder / "installed").exists():
            checkout.install(tools)
            (folder / "installed").touch()
        checkout.reset()
        yield checkout


@contextmanager
def free_folder(release: Release, *tools: str) -> Iterator[Path]:
    """The place of the first copy that nobody holds. It may not be there yet."""
    release.folder.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        folder = release.folder / "-".join(("copy", *tools, str(number)))
        with open(f"{folder}.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield folder
            return


def unpack(release: Release, root: Path) -> None:
    """Its files and nothing else, in a folder that is not there yet."""
    root.parent.mkdir(parents=True, exist_ok=True)
    release.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        with tarfile.open(_download(release)) as archive:
            archive.extractall(scratch, filter="data")
        (unpacked,) = Path(scratch).iterdir()
        unpacked.rename(root)


def _download(release: Release) -> Path:
    folder = release.folder / "download"
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(folder.glob("*.tar.gz")):
            options = ("--no-deps", "--no-binary", release.name, "-d", folder)
            run(sys.executable, "-m", "pip", "download", *options, release.pin)
    return next(folder.glob("*.tar.gz"))


def _fence(root: Path) -> None:
    """Without a configuration of its own, pytest would take Knockon's from a folder above."""
    for name, section in _PYTEST_CONFIGS.items():
        if (root / name).exists() and section in (root / name).read_bytes():
            return
    with open(root / "pyproject.toml", "ab") as file:
        file.write(b"\n" + PYTEST_TABLE + b"\n")
