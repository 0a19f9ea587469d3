"""Tells the files that a tool made from those that a person wrote, inside one folder.

Snapshots use it to decide whether a folder is output, and the gate to find hand-written files in
a folder that is. Each needs evidence for its own answer, so some files count as neither.
"""

import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import Literal, TypeAlias

from knockon.files import opened

Entries: TypeAlias = Callable[[str], Iterable[os.DirEntry[str]]]
_Origin: TypeAlias = Literal["tool", "compiled from a source", "hand", "unknown"]

MAX_HANDWRITTEN_FILES = 1000
"""More files than this, in a folder that is named or tagged as output, were made by a tool."""
FRAMEWORK_FOLDERS = frozenset({".next", ".nuxt", ".svelte-kit"})
"""Names that only a tool chooses. These folders hold generated code that looks hand-written."""
_MAX_READ_FILES = 1000
_MAX_COMPARED_FILES = 200
_SAMPLE_BYTES = 4096
_MINIFIED_LINE_BYTES = 500
_BUILD_PAUSE_S = 5
"""Files that were written with no longer pause between them come from one run of a tool."""
_MAX_ODD_FILES = 5
"""More files than this that are odd in the same way came from a tool."""

# What a build tool keeps at the top of its folder.
_SIGN = re.compile(
    r"CMakeCache\.txt|CMakeFiles|meson-info|config\.status|\.ninja_log|\.rustc_info\.json|\.vite"
    r"|(bdist|lib|temp)\.(linux|macosx|win).*|\.?doctrees|\.buildinfo|maven-(status|archiver)"
    r"|surefire-reports|intermediates|scala-\d.*|asset-manifest\.json|coverage_html.*\.js"
)
# Subfolders in which a build tool keeps sources that it fetched, copied or generated.
_TOOL_FOLDER = re.compile(
    r"(^|/)(CMakeFiles|_deps|Testing|[^/]*(-prefix|_autogen|\.dir|\.p|-info|\.dSYM|\.app)"
    r"|meson-[a-z]+|(debug|release)/(build|deps|incremental|\.fingerprint)|maven-[a-z]+"
    r"|generated[^/]*|([a-z]+-)?reports|test-results|intermediates|kotlin|streams|(bdist|lib|temp)\.[^/]+"
    r"|\.?doctrees|_(sources|static|modules|downloads|internal)|standalone|vcpkg_installed"
    r"|jacoco[^/]*|node_modules|site-packages|__pycache__)$"
)
_CARGO_FOLDER = re.compile(r"doc|package|tmp|criterion")
_VENV_NAME = re.compile(
    r"bin|Scripts|[Ll]ib(64)?|[Ii]nclude|share|etc|man|pyvenv\.cfg|CACHEDIR\.TAG|\.gitignore|\.lock"
)
_INTERPRETERS = ("bin/python", "bin/python3", "Scripts/python.exe")
_VENV_FOLDER = re.compile(r"(lib(64)?|include)/(python|pypy|site).*|Lib|share|etc|man|src/[^/]+")
_CONDA_FOLDER = re.compile(
    r"s?bin|lib.*|include|share|etc|man|ssl|var|docs?|pkgs|envs|shell|.*conda.*|compiler_compat"
)

_PRODUCT_NAME = re.compile(
    r"\.(o|obj|a|so(\.\d+)*|dylib|dll|exe|lib|rlib|rmeta|d|class|jar|war|pyc|beam|wasm|whl|egg"
    r"|tar\.gz|tgz|map|min\.(js|css)|d\.[cm]?ts|tsbuildinfo|ninja|log|gcda|gcno|LICENSE\.txt)$"
    r"|(^|[-._])(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{8,}\."
    r"|-(?=[\w-]{0,7}[A-Z])(?![A-Z][a-z]{7})[\w-]{8}\.(m?js|css)$"
    r"|^(CMakeCache|install_manifest|robots|3rdpartylicenses|(.*[-_.])?(log|out|output))\.txt$"
    r"|^(compile_commands\.json|\.DS_Store|(warn|xref)-.*)$"
)
_GENERATED = re.compile(
    rb"(?i:do not (edit|modify)|@generated|auto-?generated|generated (by|from|file|automatically))"
    rb"|sourceMappingURL=|__webpack_|webpackChunk|__esModule|__toESM|__commonJS|define\.amd"
)
_BOOKKEEPING = frozenset({".gitignore", ".gitkeep", "CACHEDIR.TAG", "pyvenv.cfg"})
_SCRIPT = re.compile(r"\.[cm]?js$")
_COMPILED = re.compile(r"\.([cm]?js|css|html)$")
_WEB_SOURCE = re.compile(r"\.([cm]?[jt]sx?|vue|svelte|s[ac]ss|less)$")
_STYLE_SOURCE = re.compile(r"\.(vue|svelte|s[ac]ss|less)$")
_SHELL_SCRIPT = re.compile(rb"#!\S*(env )?\b(ba|z)?sh\b(?!\n'''exec)")
_HANDWRITTEN_NAME = re.compile(
    r"\.(pyi?|pyx|ipynb|(ba|z)?sh|ps1|bat|md|rst|txt|org|adoc|tex|sql|toml|ya?ml|ini|cfg|conf|env"
    r"|c|cc|cpp|cu|rs|go|java|kts?|scala|swift|cs|rb|php|pl|lua|[rR]|jl|exs?|hs|tf|proto|gradle"
    r"|mk|patch|diff|csv|docx|xlsx|psd)$|^(Dockerfile|Makefile|(?i:readme|notes|todo)$|\.env)"
)
_DOCUMENT = re.compile(r"\.(png|jpe?g|gif|webp|ic(o|ns)|pdf|docx|xlsx|pptx|psd|db|sqlite3?|zip)$")
# Where the originals of copied and compiled files lie, from the folder that holds the output.
_SOURCE_FOLDERS = (
    *("", "src", "lib", "source", "app", "public", "static", "assets", "docs", "cmake"),
    *("src/main/resources", "src/test/resources", "src/main/webapp"),
)


def list_entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from entries


def has_tool_sign(names: Iterable[str]) -> bool:
    """Whether a folder with these names at its top is one that a build tool manages."""
    return any(map(_SIGN.fullmatch, names))


class Folder:
    """The evidence on who made a folder's files. It remembers what it reads, so use it once.

    `entries` lists a folder, and may stop early to bound the cost. `is_new` says whether a path
    from the top has appeared since the folder was last found to be a person's.
    """

    def __init__(
        self,
        path: str,
        entries: Entries = list_entries,
        *,
        is_new: Callable[[str], bool] = lambda _: True,
    ) -> None:
        self.is_new = is_new
        self._path = path
        self._entries = entries
        self._origins: dict[str, _Origin] = {}
        self._listings: dict[str, dict[str, list[str]]] = {}

    def is_mostly_products(self) -> bool:
        """Whether there is evidence that a tool made most of its files."""
        files = list(islice(self._files(lambda _: False), MAX_HANDWRITTEN_FILES + 1))
        if len(files) > MAX_HANDWRITTEN_FILES:
            return True
        if not any(map(self.is_new, files)):
            return False
        majority = len(files) // 2 + 1
        products = (file for file in files if self._origin(file) not in ("hand", "unknown"))
        return len(list(islice(products, majority))) == majority

    def is_environment(self, names: Collection[str]) -> bool:
        """Whether it is a conda environment, or a virtual environment and nothing else."""
        if "conda-meta" in names and self._is_conda:
            return True
        if "pyvenv.cfg" not in names or not all(map(_VENV_NAME.fullmatch, names)):
            return False
        if not self.is_new("pyvenv.cfg"):
            return False
        if any(os.path.lexists(f"{self._path}/{python}") for python in _INTERPRETERS):
            return True
        # It is still being made, or its marker is a stray.
        return not any(self._files(lambda folder: folder.endswith("/site-packages")))

    def handwritten(self) -> Iterator[str]:
        """The absolute paths of files that a person seems to have written, and of each `.git`."""
        is_environment = self._is_conda or os.path.lexists(f"{self._path}/pyvenv.cfg")
        found = self._not_installed() if is_environment else self._not_built()
        return (f"{self._path}/{file}" for file in found)

    @cached_property
    def _is_conda(self) -> bool:
        records = list_entries(f"{self._path}/conda-meta")
        has_records = any(e.name == "history" or e.name.endswith(".json") for e in records)
        return has_records and any(os.path.isdir(f"{self._path}/{n}") for n in ("bin", "lib"))

    def _not_installed(self) -> Iterator[str]:
        owned = _CONDA_FOLDER if self._is_conda else _VENV_FOLDER
        for file in self._files(lambda folder: bool(owned.fullmatch(folder))):
            name = os.path.basename(file)
            is_activator = name.lower().startswith(("activate", "deactivate", "pydoc"))
            if is_activator or name == ".lock" or f"../{file}," in self._installed:
                continue
            if self._is_foreign(file):
                yield file

    def _is_foreign(self, file: str) -> bool:
        """Whether an environment would not have this file, which no package claims."""
        name = os.path.basename(file)
        if _HANDWRITTEN_NAME.search(name) or _WEB_SOURCE.search(name):
            return True
        if file.startswith(("bin/", "Scripts/")):
            return _SHELL_SCRIPT.match(_sample(f"{self._path}/{file}")) is not None
        return not name.startswith(".") and self._origin(file) in ("hand", "unknown")

    @cached_property
    def _installed(self) -> str:
        """The lines of pip's records that name files outside `site-packages`."""
        lines: list[str] = []
        for record in Path(self._path).glob("lib/*/site-packages/*.dist-info/RECORD"):
            with suppress(OSError):
                lines += re.findall(r"\.\./.*", record.read_text(errors="replace"))
        return "\n".join(lines)

    def _not_built(self) -> Iterator[str]:
        is_framework = os.path.basename(self._path) in FRAMEWORK_FOLDERS
        is_cargo = os.path.lexists(f"{self._path}/.rustc_info.json")

        def is_owned(folder: str) -> bool:
            return bool(
                _TOOL_FOLDER.search(folder) or (is_cargo and _CARGO_FOLDER.fullmatch(folder))
            )

        files = [f for f in self._files(is_owned) if not (is_framework and _WEB_SOURCE.search(f))]
        # Reading every file of a large build would hold the call up for seconds.
        suspects = (file for file in files if "/" not in file or _may_be_handwritten(file))
        yield from (f for f in islice(suspects, _MAX_READ_FILES) if self._origin(f) == "hand")
        if not is_framework:
            yield from self._odd_scripts(files)
            yield from self._written_apart(files)

    def _odd_scripts(self, files: list[str]) -> list[str]:
        """Unminified scripts that have no source."""
        scripts = list(filter(_SCRIPT.search, files))[:_MAX_COMPARED_FILES]
        origins = {file: self._origin(file) for file in scripts}
        # Beside compiled scripts, a plain one is probably left over from a deleted source.
        if "compiled from a source" in origins.values():
            return []
        odd = [file for file in scripts if origins[file] == "unknown" and self._is_single(file)]
        return odd if len(odd) <= _MAX_ODD_FILES else [file for file in odd if "/" not in file]

    def _is_single(self, file: str) -> bool:
        """A script that shares its stem is probably another format of the same bundle."""
        folder, name = os.path.split(f"{self._path}/{file}")
        return len(self._by_stem(folder).get(name.partition(".")[0], ())) == 1

    def _written_apart(self, files: list[str]) -> Iterator[str]:
        """Files of kinds that tools write too, but from a time at which no build was running."""
        bursts: list[list[str]] = []
        last_at = -math.inf
        for at, file in sorted((self._written_at(file), file) for file in files):
            if at > last_at + _BUILD_PAUSE_S:
                bursts.append([])
            bursts[-1].append(file)
            last_at = at
        if len(bursts) == 1:
            return
        small = (burst for burst in reversed(bursts) if len(burst) <= _MAX_ODD_FILES)
        for burst in islice(small, _MAX_COMPARED_FILES):
            if all(self._origin(file) in ("hand", "unknown") for file in burst):
                yield from filter(self._is_content, burst)

    def _is_content(self, file: str) -> bool:
        """Tools leave hidden or empty files as locks and stamps, at any time."""
        return "/." not in f"/{file}" and bool(_sample(f"{self._path}/{file}"))

    def _files(self, skips: Callable[[str], bool]) -> Iterator[str]:
        """Paths from the top, nearest first. A `.git` counts as one file."""
        folders = [""]
        for folder in folders:
            for entry in self._entries(f"{self._path}/{folder}"):
                path = folder + entry.name
                if entry.name == ".git":
                    yield path
                elif entry.is_dir(follow_symlinks=False):
                    if not skips(path):
                        folders.append(path + "/")
                elif entry.is_file(follow_symlinks=False) and entry.name not in _BOOKKEEPING:
                    yield path

    def _origin(self, file: str) -> _Origin:
        if file not in self._origins:
            self._origins[file] = self._find_origin(file)
        return self._origins[file]

    def _find_origin(self, file: str) -> _Origin:
        name = os.path.basename(file)
        if name == ".git":
            return "hand"
        by_hand = _has_source_name(name)
        if _PRODUCT_NAME.search(name) or _SIGN.fullmatch(name):
            return "tool"
        sample = _sample(f"{self._path}/{file}")
        is_binary = b"\0" in sample
        if _GENERATED.search(sample[:600] if by_hand else sample):
            return "tool"
        if is_binary and not (by_hand or _DOCUMENT.search(name)):
            return "tool"
        if _COMPILED.search(name) and _is_minified(sample):
            return "tool"
        if origin := self._from_original(file, sample):
            return origin
        return "hand" if by_hand or sample.startswith(b"#!") else "unknown"

    def _from_original(self, file: str, sample: bytes) -> _Origin | None:
        """How it was made from a file of the project, if there is one that it matches."""
        *folders, name = file.split("/")
        project = os.path.dirname(self._path)
        # A build may put folders of its own first, as in `lib/` or `esm/`.
        tails = dict.fromkeys("/".join(folders[start:]) for start in range(3))
        for tail, top in product(tails, _SOURCE_FOLDERS):
            folder = os.path.join(project, top, tail)
            if f"{folder}/".startswith(f"{self._path}/"):
                continue
            for other in self._by_stem(folder).get(name.partition(".")[0], ()):
                if other in (f"{name}.in", f"{name}.cmake"):
                    return "tool"
                # A name alone, such as `README.md`, can be the same by chance.
                if other == name and (tail or _is_copy(sample, _sample(f"{folder}/{other}"))):
                    return "tool"
                if _compiles_to(other, name):
                    return "compiled from a source"
        return None

    def _by_stem(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listings:
            names = self._listings[folder] = {}
            for entry in list_entries(folder):
                names.setdefault(entry.name.partition(".")[0], []).append(entry.name)
        return self._listings[folder]

    def _written_at(self, file: str) -> float:
        try:
            return os.lstat(f"{self._path}/{file}").st_mtime
        except OSError:
            return 0


def _has_source_name(name: str) -> bool:
    is_web_source = _WEB_SOURCE.search(name) and not _SCRIPT.search(name)
    return bool(is_web_source or _HANDWRITTEN_NAME.search(name))


def _compiles_to(source: str, name: str) -> bool:
    """`index.js` does not give an `index.html`: people keep that beside their bundle."""
    if name.endswith(".css"):
        return _STYLE_SOURCE.search(source) is not None
    return bool(_SCRIPT.search(name) and _WEB_SOURCE.search(source))


def _may_be_handwritten(file: str) -> bool:
    """Whether its name is that of a source, of a script without a suffix, or `.git`."""
    name = file.rpartition("/")[2]
    return "." not in name[1:] or (_has_source_name(name) and not _PRODUCT_NAME.search(name))


def _sample(path: str) -> bytes:
    """The start and the end of a file; empty if it cannot be read."""
    with suppress(OSError), opened(path) as descriptor:
        start = os.read(descriptor, _SAMPLE_BYTES)
        end_at = max(len(start), os.fstat(descriptor).st_size - _SAMPLE_BYTES)
        return start + os.pread(descriptor, _SAMPLE_BYTES, end_at)
    return b""


def _is_minified(sample: bytes) -> bool:
    lines = sample.splitlines()
    is_one_dense_line = len(lines) == 1 and len(sample) > 20 * (sample.count(b" ") + 1)
    return is_one_dense_line or any(len(line) > _MINIFIED_LINE_BYTES for line in lines)


def _is_copy(sample: bytes, original: bytes) -> bool:
    """Whether most of its lines are the original's, which may have been edited since."""
    lines = set(filter(bytes.strip, sample.splitlines()))
    return 2 * len(lines.intersection(original.splitlines())) >= len(lines)
