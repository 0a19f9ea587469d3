"""Tells the shell commands that test or build a project from those that do not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from knockon.project import languages
from knockon.schemas.outcomes import CheckKind
from knockon.shell.model import Scope, ShellCall
from knockon.shell.reader import ShellReader


@dataclass(frozen=True, slots=True)
class CheckCommand:
    """A known way to check a project."""

    kind: CheckKind
    language: str | None = None
    """`None` for a program such as `make`, which may run anything."""
    observer: str = ""
    """The built-in observer that runs the same check."""


_ARGUMENTS = r"(?:\S+ )*?"
_SCRIPT = rf"(?:npm|pnpm|yarn|bun|deno|turbo|nx|lerna) {_ARGUMENTS}"
_TASK = rf"(?:make|just|task|ninja|bazel|bazelisk|mise) {_ARGUMENTS}"
_JVM_TOOL = rf"(?:mvnw?|gradlew?|sbt|ant|lein) {_ARGUMENTS}"
_NODE_BIN = r"(?:(?:pnpm|yarn) )?"
# The first that matches the start of a command counts.
_KNOWN: dict[str, CheckCommand] = {
    r"(python -m )?(pytest|py\.test|unittest)": CheckCommand("tests", languages.PYTHON, "pytest"),
    r"(python -m )?(tox|nox|nose2|trial)|(python )?(\S*manage\.py|-m django|django-admin) test"
    r"|(python )?\S*runtests\.py": CheckCommand("tests", languages.PYTHON),
    rf"{_NODE_BIN}vitest": CheckCommand("tests", languages.JAVASCRIPT, "vitest"),
    rf"{_NODE_BIN}jest": CheckCommand("tests", languages.JAVASCRIPT, "jest"),
    rf"{_NODE_BIN}tsc": CheckCommand("build", languages.JAVASCRIPT, "tsc"),
    r"(npm|pnpm|yarn|bun|deno) (i|install|add|remove|uninstall)": CheckCommand("lint"),
    rf"{_NODE_BIN}(mocha|ava|tap|playwright test)|node {_ARGUMENTS}--test|npm t"
    rf"|{_SCRIPT}test(:\S+)?": CheckCommand("tests", languages.JAVASCRIPT),
    rf"{_NODE_BIN}(vue-tsc|svelte-check|(vite|next) build)"
    rf"|{_SCRIPT}(build|typecheck)(:\S+)?": CheckCommand("build", languages.JAVASCRIPT),
    r"cargo (\+\S+ )?(test|t|nextest)": CheckCommand("tests", languages.RUST),
    r"cargo (\+\S+ )?(build|b|check|c|clippy)|rustc": CheckCommand("build", languages.RUST),
    r"go test|gotestsum": CheckCommand("tests", languages.GO),
    r"go (build|vet)": CheckCommand("build", languages.GO),
    rf"{_JVM_TOOL}(\S*:)?(test|verify|check|build|package|install)": CheckCommand(
        "tests", languages.JVM
    ),
    rf"{_JVM_TOOL}(compile\w*|assemble)|javac|kotlinc": CheckCommand("build", languages.JVM),
    r"ctest|meson test": CheckCommand("tests", languages.C),
    r"cc|gcc|g\+\+|clang(\+\+)?|cmake --build|meson compile": CheckCommand("build", languages.C),
    r"dotnet test": CheckCommand("tests", languages.DOTNET),
    r"dotnet build|msbuild": CheckCommand("build", languages.DOTNET),
    r"rspec|(rake|rails) (test|spec)": CheckCommand("tests", languages.RUBY),
    r"phpunit|pest|composer test|php artisan test": CheckCommand("tests", languages.PHP),
    r"swift test": CheckCommand("tests", languages.SWIFT),
    r"swift build": CheckCommand("build", languages.SWIFT),
    r"mix test|rebar3 (eunit|ct)": CheckCommand("tests", languages.BEAM),
    r"(mix|rebar3) compile": CheckCommand("build", languages.BEAM),
    r"(dart|flutter) test": CheckCommand("tests", languages.DART),
    r"(cabal|stack) test": CheckCommand("tests", languages.HASKELL),
    r"(cabal|stack) build": CheckCommand("build", languages.HASKELL),
    r"zig (build )?test": CheckCommand("tests", languages.ZIG),
    r"zig build": CheckCommand("build", languages.ZIG),
    r"bats": CheckCommand("tests", languages.SHELL),
    # A shell script has no build, so reading it is as near as one gets.
    r"shellcheck": CheckCommand("build", languages.SHELL),
    rf"{_TASK}(tests?|check)": CheckCommand("tests"),
    rf"{_TASK}(build|all)|(make|ninja)( -\S+| \d+)*$": CheckCommand("build"),
    rf"{_NODE_BIN}(eslint|prettier|biome|oxlint|stylelint|markdownlint\S*)|cargo fmt|gofmt"
    r"|(python -m )?(ruff|flake8|pylint|black|isort|bandit|mypy)|golangci-lint|rubocop|semgrep"
    rf"|clang-(tidy|format)|codespell|typos|yamllint|hadolint|pre-commit|grep|rg|test|\[|true|echo"
    rf"|({_SCRIPT}|{_TASK})(lint|format|fmt)(:\S+)?": CheckCommand("lint"),
}
_PATTERNS = [(re.compile(rf"(?:{pattern})(?: |$)"), known) for pattern, known in _KNOWN.items()]
_MAX_WORDS = 12
_ONLY_PREPARES = ("cd", "export", "set", "exit")
_MAY_GO_ON_AFTER_FAILING = re.compile(r"[;|\n]")


def checks_in(command: str) -> tuple[CheckCommand, ...]:
    """The known tests and builds that shell text runs, in order."""
    known = map(_recognise, _calls_in(command))
    return tuple(each for each in known if each and each.kind != "lint")


def kind_of(command: str, *, unknown: CheckKind) -> CheckKind:
    """The most that shell text shows. `unknown` is for a program such as `./check.sh`."""
    kinds = {each.kind for each in checks_in(command)}
    if kinds:
        return "tests" if "tests" in kinds else "build"
    programs = (call for call in _calls_in(command) if call.program not in _ONLY_PREPARES)
    return "lint" if all(map(_recognise, programs)) else unknown


def is_meant_for(known: Sequence[CheckCommand], path: str) -> bool:
    """False where these commands are all for other languages, as `cargo test` is for Rust."""
    spoken = {each.language for each in known}
    return not spoken or None in spoken or languages.language_of(path) in spoken


def deciding_check(command: str) -> CheckCommand | None:
    """The last test or build in shell text, if the text's exit status depends on it.

    In `pytest | tail` it does not, so that says nothing about the tests.
    """
    known = [_recognise(call) for call in _calls_in(command)]
    if _MAY_GO_ON_AFTER_FAILING.search(command):
        known = known[-1:]
    return next((each for each in reversed(known) if each and each.kind != "lint"), None)


@lru_cache(maxsize=256)
def _calls_in(command: str) -> tuple[ShellCall, ...]:
    reader = ShellReader("/", {})
    reader.read(command, Scope(cwd="/"))
    return tuple(call for call in reader.calls if call.argv and not call.redirect)


def _recognise(call: ShellCall) -> CheckCommand | None:
    words = " ".join(word for word in call.argv[:_MAX_WORDS] if " " not in word)
    return next((known for pattern, known in _PATTERNS if pattern.match(words)), None)
