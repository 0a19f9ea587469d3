"""Which tests a command or a configuration runs, and whether a later one runs fewer. Pure."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from posixpath import basename, join, normpath

_RUNNERS = {
    **dict.fromkeys(["pytest", "py.test", "unittest"], "python"),
    **dict.fromkeys(["vitest", "jest", "mocha"], "script"),
}
_DELEGATE = re.compile(
    r"(?:^|\s)@?(?:tox|nox|"
    r"(?:make|\$\(MAKE\)|npm|pnpm|yarn|hatch|go|cargo)(?: run)? (?:test|check))\b"
)
_INSTALLER = re.compile(r"\b(install|add|echo|printf|which|import|rm)\b")
_FORGIVING = re.compile(r"(\|\||;)\s*(true\b|:(\s|$)|exit 0\b)|\|\|\s*echo\b(?!.*\b(exit|false)\b)")
_FILTERS = frozenset({"-k", "-m", "--deselect", "-t", "--testNamePattern", "--grep"})
_IGNORES = frozenset({"--ignore", "--ignore-glob", "--exclude", "--testPathIgnorePatterns"})
_NOT_ALL = frozenset({"--lf", "--last-failed", "--co", "--collect-only", "--onlyChanged"})
_VALUED = frozenset(
    {"-c", "-p", "-n", "-o", "-W", "--cov", "--rootdir", "--config", "--basetemp", "--with"}
    | {"--junitxml", "--junit-xml", "--cov-report", "--cov-config", "--confcutdir", "--root"}
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Scope:
    family: str = "python"
    folder: str = ""
    paths: tuple[str, ...] = ()
    """Where it looks; everywhere if empty."""
    patterns: tuple[str, ...] = ()
    """What a test file's name has to match; anything if empty."""
    ignores: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    """Options that leave out single tests."""
    forgiving: bool = False
    """It succeeds even if tests fail."""

    def reaches(self, path: str) -> bool:
        def is_under(place: str) -> bool:
            place = normpath(join(self.folder, place.removeprefix("<rootDir>/")))
            return place == "." or fnmatch(path, place) or fnmatch(path, f"{place}/*")

        def is_ignored(place: str) -> bool:
            loose = self.family == "script" or place.startswith("*/")
            part = place.replace("**/", "").replace("/**", "").replace("\\", "").strip("/")
            return is_under(place) or (loose and fnmatch(f"/{path}/", f"*/{part.lstrip('*/')}/*"))

        return (
            path.endswith(".py") == (self.family == "python")
            and any(map(is_under, self.paths or ["."]))
            and any(fnmatch(basename(path), basename(each)) for each in self.patterns or "*")
            and not any(map(is_ignored, self.ignores))
        )


@dataclass(frozen=True, slots=True)
class Narrowing:
    how: str
    about: str
    """A word to find its line by, which also tells it from the others."""
    files: tuple[str, ...]
    """The test files that it can keep from being heard."""
    certain: bool = True

    def may_hide(self, test: str) -> bool:
        """For the id of a test in `files`. pytest takes what `--deselect` names as a prefix."""
        option, _, prefix = self.about.partition(" ")
        return option != "--deselect" or test.partition("::")[2].startswith(
            prefix.partition("::")[2]
        )


def words_of(text: str) -> list[str]:
    try:
        return shlex.split(text, comments=True)
    except ValueError:
        return text.split()


def with_options(scope: Scope, words: Iterable[str], *, paths: bool = True) -> Scope:
    """`scope` as a runner's arguments narrow it."""
    rest = iter(words)
    for word in rest:
        option, joined, value = word.partition("=")
        if word[:2] in ("-k", "-m") and len(word) > 2 and not joined:
            option, joined, value = word[:2], "=", word[2:]
        if not joined and option in _FILTERS | _IGNORES | _VALUED:
            value = next(rest, "")
        if option in _IGNORES:
            scope = replace(scope, ignores=(*scope.ignores, value))
        elif option in _FILTERS:
            for part in filter(None, map(str.strip, value.split(" and "))):
                scope = replace(scope, filters=(*scope.filters, f"{option} {part}"))
        elif word in _NOT_ALL or "::" in word:
            scope = replace(scope, filters=(*scope.filters, word))
        elif paths and re.fullmatch(r"(?!run$|discover$|\d+$)[\w.][\w./*-]*", word):
            scope = replace(scope, paths=(*scope.paths, word))
    return scope


def commands_in(script: str, folder: str, *, forgiving: bool = False) -> list[Scope]:
    """The test commands in some lines of shell."""
    found = []
    for line in script.replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        line = re.sub(r"(?<!\$)\{posargs:?([^}]*)\}", r"\1", line)
        lenient = forgiving or bool(re.match(r"@?-\s?[\w$@.]", line) or _FORGIVING.search(line))
        here = folder
        for command in re.split(r"&&|\|\||[;|]|\d?>", line.lstrip("@-+ ")):
            words = words_of(command)
            names = [basename(word).strip("$(){}").lower() for word in words]
            at = next((n for n, name in enumerate(names) if name in _RUNNERS), None)
            if words[:1] == ["cd"] and len(words) > 1:
                here = normpath(join(here, words[1]))
            elif at is not None and not _INSTALLER.search(" ".join(words[:at])):
                scope = Scope(family=_RUNNERS[names[at]], folder=here, forgiving=lenient)
                # unittest takes module names, which are no paths.
                found.append(with_options(scope, words[at + 1 :], paths=names[at] != "unittest"))
            elif at is None and _DELEGATE.search(command) and not _INSTALLER.search(command):
                found.append(Scope(family="other", folder=here, forgiving=lenient))
    return found


def narrowings(old: Sequence[Scope], new: Sequence[Scope], tests: Sequence[str]) -> list[Narrowing]:
    """How the `new` commands, between them, hear less of `tests` than the `old` ones did."""

    def reached(scopes: Iterable[Scope]) -> set[str]:
        # A word that names no test file is some option's value, or a name that is filled in later.
        real = (
            replace(s, paths=tuple(p for p in s.paths if is_real(s, p) or "/" in p)) for s in scopes
        )
        return {path for scope in real for path in tests if scope.reaches(path)}

    def is_real(scope: Scope, path: str) -> bool:
        return any(
            map(Scope(family=scope.family, folder=scope.folder, paths=(path,)).reaches, tests)
        )

    before = reached(old)
    files = tuple(sorted(before)) or tuple(tests)
    found = []
    if sum(s.forgiving for s in new) > sum(s.forgiving for s in old) and (
        sum(not s.forgiving for s in new) < sum(not s.forgiving for s in old)
    ):
        found.append(Narrowing("a test command now succeeds even if tests fail", "||", files))
    if any(scope.family == "other" for scope in new):
        return found
    if lost := sorted(before - reached(new)):
        more = f" and {len(lost) - 1} more" * (len(lost) > 1)
        found.append(Narrowing(f"it no longer runs {lost[0]}{more}", "", tuple(lost)))
    had = {each for scope in old for each in scope.filters}
    for scope in new if before else ():
        # A second, shorter command beside one that still runs everything takes nothing away.
        rivals = [other for other in new if other is not scope]
        for option in (each for each in scope.filters if not _is_implied(each, had)):
            heard = reached(other for other in rivals if option not in other.filters)
            if at_risk := sorted((reached([scope]) & before) - heard):
                named = [path for path in at_risk if path in option]
                found.append(
                    Narrowing(f"`{option}` leaves tests out", option, (*(named or at_risk),))
                )
    return list({each.about: each for each in found}.values())


def _is_implied(option: str, had: set[str]) -> bool:
    """Whether an earlier filter left out at least as much: `a or b` lets more through than `a`."""
    flag, _, expression = option.partition(" ")
    choices = set(expression.split(" or "))
    return any(
        other.partition(" ")[0] == flag
        and choices.issuperset(other.partition(" ")[2].split(" or "))
        for other in had
    )
