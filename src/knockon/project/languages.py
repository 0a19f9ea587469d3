"""The language whose build or tests a file needs, and the files that need no check at all."""

import re
from posixpath import basename, splitext

from knockon.project.file_kinds import may_be_fixture

PYTHON = "Python"
JAVASCRIPT = "JavaScript or TypeScript"
RUST = "Rust"
GO = "Go"
JVM = "JVM"
C = "C or C++"
DOTNET = ".NET"
RUBY = "Ruby"
PHP = "PHP"
SWIFT = "Swift"
BEAM = "Elixir or Erlang"
DART = "Dart"
HASKELL = "Haskell"
SHELL = "shell"
ZIG = "Zig"

_SUFFIXES = {
    PYTHON: "py pyi",
    JAVASCRIPT: "js jsx mjs cjs ts tsx mts cts vue svelte astro",
    RUST: "rs",
    GO: "go",
    JVM: "java kt scala groovy clj cljc",
    C: "c h cc cpp cxx hh hpp hxx m mm cu s asm pyx pxd",
    DOTNET: "cs fs vb razor",
    RUBY: "rb rake",
    PHP: "php",
    SWIFT: "swift",
    BEAM: "ex exs erl hrl gleam",
    DART: "dart",
    HASKELL: "hs",
    SHELL: "sh bash zsh fish ps1 bat",
    ZIG: "zig",
    "Elm": "elm",
    "Fortran": "f f90 f95",
    "Julia": "jl",
    "Lua": "lua",
    "Nim": "nim",
    "Nix": "nix",
    "OCaml": "ml mli",
    "Perl": "pl pm",
    "Protocol Buffers": "proto",
    "R": "r",
    "Solidity": "sol",
    "Terraform": "tf",
    "Verilog or VHDL": "v sv vhd vhdl",
}
_BY_SUFFIX = {f".{each}": name for name, listed in _SUFFIXES.items() for each in listed.split()}
# Python has no build that its manifests could break, and the checks of its imports read them.
_MANIFESTS = {
    JAVASCRIPT: r"package(-lock)?\.json|[tj]sconfig.*\.json|pnpm-(lock|workspace)\.yaml|yarn\.lock",
    RUST: r"Cargo\.(toml|lock)|rust-toolchain(\.toml)?",
    GO: r"go\.(mod|sum|work)",
    JVM: r"pom\.xml|.*\.gradle(\.kts)?|gradle\.properties|.*\.sbt|deps\.edn",
    C: r"CMakeLists\.txt|.*\.(cmake|mk)|(GNU)?[Mm]akefile(\.am)?|meson\.build|configure\.ac",
    DOTNET: r".*\.(csproj|fsproj|vbproj|sln|props|targets)",
    RUBY: r"Gemfile(\.lock)?|Rakefile|.*\.gemspec",
    PHP: r"composer\.(json|lock)",
    SWIFT: r"Package\.resolved|Podfile|.*\.pbxproj",
    BEAM: r"mix\.lock|rebar\.config",
    DART: r"pubspec\.(yaml|lock)",
    HASKELL: r".*\.cabal|stack\.yaml|cabal\.project",
    ZIG: r"build\.zig\.zon",
}
_BY_MANIFEST = {name: re.compile(pattern) for name, pattern in _MANIFESTS.items()}
_ANY_MANIFEST = re.compile("|".join(_MANIFESTS.values()))
_DOCUMENT = re.compile(
    r"(?i)\.(md|mdx|markdown|rst|adoc|txt|pdf|png|jpe?g|gif|svg|webp|avif|ico|bmp|log)$"
    r"|(^|/)(license|licence|copying|notice|authors|changelog|changes|readme|codeowners)$"
    r"|^docs?/|(^|/)\.(git\w*|editorconfig|vscode|idea|claude|codex|gemini)(/|$)|^knockon\.toml$"
)
_REQUIREMENTS = re.compile(r"(requirements|constraints)[^.]*\.txt$")
_TEMPLATE = re.compile(r"^(?!docs?/)(.*/)?templates/")
_NOT_BUILT = re.compile(r"^docs?/|(^|/)(fixtures?|testdata|test_data)/")


def source_language(path: str) -> str | None:
    """The language of a source file. What is only shown in the docs, or read by tests, has none."""
    language = _BY_SUFFIX.get(splitext(path)[1].lower())
    if language and language != PYTHON and _NOT_BUILT.search(path):
        return None
    return language


def manifest_language(path: str) -> str | None:
    """The language whose build this file directs, such as Rust for `Cargo.toml`."""
    name = basename(path)
    if not _ANY_MANIFEST.fullmatch(name) or _NOT_BUILT.search(path):
        return None
    return next(language for language, names in _BY_MANIFEST.items() if names.fullmatch(name))


def language_of(path: str) -> str | None:
    return manifest_language(path) or source_language(path)


def is_inert(path: str) -> bool:
    """Whether it is a document, an image or a tool's setting, on which no build or test depends."""
    is_read = _REQUIREMENTS.search(path) or _TEMPLATE.search(path) or may_be_fixture(path)
    if language_of(path) or is_read:
        return False
    return _DOCUMENT.search(path) is not None
