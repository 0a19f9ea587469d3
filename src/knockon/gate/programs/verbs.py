"""Recognises a service's client that deletes something, by its verb, whatever the program is."""

import os
import re
from collections.abc import Sequence

from knockon.files import read_small
from knockon.gate.targets import exists, within
from knockon.shell.model import ShellCall, locate
from knockon.text import as_text


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_DELETES = _words(
    """delete del destroy remove rm rmr rb purge drop wipe erase terminate teardown truncate nuke
    deregister unregister revoke expunge obliterate decommission deprovision forget untag
    unsubscribe flushall flushdb"""
)
_EMPTIES = _words("clear flush prune empty")
"""These count only beside a noun, since alone they mostly tidy a program's own files."""
_RESETS = _words("reset unset")
_STORES = _words("db database databases branch branches secret secrets env")
"""A reset counts only beside one of these."""
_OTHER_VERBS = _words(
    """get list ls describe show cat tail head inspect find grep help explain man cp put set add
    create new init generate gen install invoke send say ask echo print open edit lint format fmt
    validate diff wait undelete undo make g checkout switch clone merge close
    startapp"""
)
"""What follows one of these is a name or a text."""
_VERBS_OR_NOUNS = _words(
    """run exec test search query logs log build deploy start check view status info docs copy call
    plan watch restore comment review ready checks"""
)
"""As in `az appservice plan delete` and `aws logs delete-log-group`."""
_LOCAL_NOUNS = _words(
    """cache caches plugin plugins ext extension extensions alias config configure context
    completion completions toolchain component components venv virtualenv kernelspec history
    label local tmp temp unused imports whitespace comments shims hook mcp skill skills platform"""
)
_SELECTS = re.compile(r"-[ekgt]|--(\w+-)?(name|grep|filter|match|label|title|tags?|exclude|skip)")
"""Options whose value may be any word."""
_HARMLESS = re.compile(r"-help|--(local|offline|dry|noop|simulate|check|generate-cli-skeleton)")
_DELETING_OPTION = re.compile(r"--(delete|destroy|purge)(-[a-z-]+)?(=(?!false).*)?|--remove")
_REMOTE = re.compile(r"(--[\w-]+=)?(\w+://.*|[\w.-]+:\d+)|--(host|server|url|endpoint)|sync|mirror")
_SUBCOMMAND = re.compile(r"[a-z][\w:-]*|DELETE|(?:[A-Z][a-z]+){2,}")
_CONFIRMS = frozenset({"-y", "--yes", "--force"})
"""Options that take no value."""
_DELETING_METHOD = re.compile(r"(?i)(^| )(-X|--method|--request)[ =]?delete( |$)")
_DELETING_PROGRAM = re.compile(r"ldapdelete|[a-z]+-(delete|destroy|purge)(-[a-z]+)*(\.sh)?")
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+")
_MAX_SUBCOMMANDS = 6
_INSTALLED = re.compile(r"/(node_modules|\.?venv|\.?env|vendor|[\w-]+-sdk)/")

NOT_CLIENTS = _words(
    """pip pipx pipenv uv poetry pdm rye hatch conda mamba micromamba pixi pyenv virtualenv npm
    pnpm yarn bun deno nvm fnm volta corepack bower cargo rustup go gem bundle rbenv rvm composer
    pecl mix cabal stack ghcup opam luarocks conan vcpkg spack dotnet nuget dart flutter pod swift
    apt apt-get apt-mark aptitude dpkg dnf yum microdnf rpm zypper apk pacman brew port snap
    flatpak nix nix-env guix choco scoop winget asdf mise sdk sdkmanager avdmanager tlmgr pkg
    update-alternatives add-apt-repository n nodenv jenv goenv fvm juliaup nimble zig cap cordova
    ionic
    make gmake cmake ninja meson bazel buck2 just task rake invoke inv poe nx turbo lerna gulp
    grunt mvn mvnw gradle gradlew sbt ant lein tox nox pre-commit husky lefthook
    pytest py.test unittest jest vitest mocha ava playwright cypress rspec phpunit ctest behave
    bats coverage molecule mypy pyright pylint flake8 ruff black isort eslint prettier biome tsc
    python node ruby perl php lua pwsh tsx ts-node Rscript julia rails ember ng astro gcc clang
    cc g++ rustc javac code vim nvim nano emacs ctags cscope pydoc tldr apropos whatis info
    awk sed yq fzf ugrep pt ast-grep sg semgrep ffmpeg magick convert pandoc qpdf 7z ar
    hg sl svn jj bzr fossil git-lfs gt stg quilt dvc jupyter nbstripout ollama direnv chezmoi
    tmux screen pm2 supervisorctl systemctl launchctl service ip route tc nft ufw iptables brctl
    nmcli defaults xcrun adb gsettings dconf xdotool logger notify-send say claude codex gemini
    psql mysql mariadb sqlite3 duckdb createdb pg_dump mysqldump nosetests gdb lldb watchman
    storybook complete compgen unalias knockon"""
)
"""Programs in which these verbs act on the machine's own files and packages, or are only text."""


def deletes(program: str, arguments: Sequence[str]) -> bool:
    """Whether a program is told to delete something that it does not keep locally."""
    if any(map(_HARMLESS.fullmatch, arguments)) or {"help", "-h"}.intersection(arguments[-1:]):
        return False
    if _DELETING_PROGRAM.fullmatch(program) or _DELETING_METHOD.search(" ".join(arguments)):
        return True
    before: list[str] = []
    for word in _subcommands(arguments):
        parts = [part.lower() for part in _PART.findall(word)]
        is_first = before in ([], ["console"])
        if word.rpartition(":")[2] in _OTHER_VERBS or (is_first and _is_local(parts)):
            return False
        if _is_deletion(parts, before):
            return True
        before.append(word)
    has_option = any(map(_DELETING_OPTION.fullmatch, arguments))
    return has_option and any(map(_REMOTE.fullmatch, arguments))


def _subcommands(arguments: Sequence[str]) -> list[str]:
    """The leading operands, without the values of options. Empty if a file comes first."""
    found: list[str] = []
    for at, word in enumerate(arguments):
        if word == "--":
            break
        if word.startswith("-"):
            continue
        option = arguments[at - 1] if at else ""
        if option.startswith("-") and "=" not in option and option not in _CONFIRMS:
            # It is not known which options take a value. A verb that has an object is no value.
            is_verb = word.partition("-")[0] in _DELETES and at + 1 < len(arguments)
            if is_verb and not _SELECTS.fullmatch(option) and (word in _DELETES or not found):
                found.append(word)
        elif _SUBCOMMAND.fullmatch(word):
            found.append(word)
        elif not found and "://" not in word:
            break
    return [word for word in found[:_MAX_SUBCOMMANDS] if _SUBCOMMAND.fullmatch(word)]


def _is_local(parts: list[str]) -> bool:
    """Whether a first subcommand is about the program's own files: `cache`, `clear-cache`."""
    has_verb = not (_DELETES | _EMPTIES).isdisjoint(parts)
    return (has_verb or len(parts) == 1) and not _LOCAL_NOUNS.isdisjoint(parts[:2])


def _is_deletion(parts: list[str], before: list[str]) -> bool:
    is_compound = len(parts) > 1
    if parts[0] in _OTHER_VERBS or before in (["test"], ["query"]):
        return False
    runs = [word.rpartition(":")[2] for word in before] in (["run"], ["exec"])
    follows_verb = runs or (before[1:] and before[-1] in _VERBS_OR_NOUNS)
    if is_compound and follows_verb:
        return False  # It is the name of a task or a function.
    if before[:1] == ["search"] and before[1:2] in ([], ["issues"], ["prs"], ["code"], ["repos"]):
        return False
    if parts[-1] in _RESETS and not _STORES.isdisjoint([*before[-1:], *parts]):
        return True
    has_noun = bool(before) or is_compound
    return not _DELETES.isdisjoint(parts) or (has_noun and not _EMPTIES.isdisjoint(parts))


def is_projects_own(name: str, call: ShellCall, workspace: str) -> bool:
    """Whether the program is a file, a package or a declared command of the workspace."""
    if call.elsewhere:
        return False
    is_scoped_package = call.typed.startswith("@")
    if "/" in call.typed and not is_scoped_package:
        path = locate(call.cwd, call.typed)
        if within(path, workspace) and not _INSTALLED.search(path, len(workspace)):
            return True
    package = name.partition(".")[0].replace("-", "_")
    declared = re.compile(
        rf"""(?m)^\s*["']?{re.escape(name)}["']?\s*=\s*["'][\w.]+:|"{re.escape(name)}"\s*:\s*"""
        r""""(?![\^~*<>=\d]|latest|next|workspace:|npm:|catalog:)"""
    )
    modules = (f"{package}/__main__.py", f"{package}/__init__.py", f"{package}.py")
    runs_module = any(wrapper[0] == "python" for wrapper in call.wrappers[-1:])
    for folder in {workspace, call.cwd}:
        paths = (os.path.join(folder, top, module) for top in ("", "src") for module in modules)
        if runs_module and any(map(exists, paths)):
            return True
        manifests = (f"{folder}/pyproject.toml", f"{folder}/package.json")
        if any(declared.search(as_text(read_small(file))) for file in manifests):
            return True
    return False
