"""What git's commands do to files, history and remotes, and which files they would pick."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from knockon.files import read_small
from knockon.gate.effects import Effects, Selection, Touch
from knockon.gate.programs.files import apply_patch, move
from knockon.gate.programs.unpushed import RefTracker
from knockon.gate.ruling import GateContext
from knockon.gate.targets import exists, within
from knockon.schemas.calls import Draft
from knockon.shell.model import TEMPORARY, locate
from knockon.shell.options import Options, read_options
from knockon.text import as_text
from knockon.workspace.git.repository import git_folder
from knockon.workspace.ignore import IgnoreMatcher, Ignores, parse_rules

_GLOBAL = "-C -c --git-dir --work-tree --namespace"
_VALUED = "-m --message -b -B --source -e --exclude -o --push-option"
_LEAVE_FILES = frozenset(
    """status diff log show blame grep ls-files ls-tree ls-remote rev-parse rev-list describe
    shortlog cat-file merge-base name-rev show-ref for-each-ref check-ignore diff-tree diff-index
    diff-files count-objects fsck whatchanged range-diff cherry help version var add commit fetch
    push branch tag remote config reflog gc prune notes update-ref update-index symbolic-ref
    hash-object show-branch repack""".split()  # noqa: SIM905
)
_PATIENT = re.compile(r"|never|[1-9]\d*[. ](week|month|year)s?[. ]ago")
_REWRITERS = frozenset({"filter-branch", "filter-repo"})
_MAX_INDEX_BYTES = 16_000_000
_EXCLUDES_FILE = re.compile(r'(?im)^[ \t]*excludesfile[ \t]*=[ \t]*"?([^"#;\n]+)')


def git(effects: Effects, arguments: Sequence[str], context: GateContext, refs: RefTracker) -> None:
    leading = read_options(arguments, _GLOBAL, stop=True)
    if not leading.operands:
        return
    verb, *rest = leading.operands
    cwd = effects.call.cwd
    for folder in leading.values("-C --work-tree"):
        cwd = locate(cwd, folder)
    env = dict(effects.call.env)
    for setting in leading.values("-c"):
        if setting.startswith(f"alias.{verb}="):
            meaning = setting.removeprefix(f"alias.{verb}=")
            effects.runs([meaning[1:] if meaning[:1] == "!" else f"git {meaning}"])
        elif setting.lower().startswith("sequence.editor="):
            env.setdefault("GIT_SEQUENCE_EDITOR", setting.partition("=")[2])
    if leading.has("--git-dir"):
        env["GIT_DIR"] = leading.value("--git-dir")
    call = replace(effects.call, cwd=cwd, argv=("git", verb, *rest), env=env)
    effects.read_as(call, f"git {verb}")
    options = read_options(rest, "" if verb in ("branch", "tag") else _VALUED)
    dry = "-n --dry-run" if verb in ("push", "clean", "rm", "mv", "prune") else "--dry-run"
    if options.has(f"{dry} -h --help"):
        return
    # A linked worktree shares its history with a repository that may lie anywhere.
    is_kept = not _throwaway(cwd, context) or os.path.isfile(f"{cwd}/.git")
    if is_kept:
        refs.judge(effects)
    if verb == "push":
        _push(effects, options)
    elif loss := _lost_data(verb, options):
        if verb == "worktree":
            is_kept = not _throwaway(locate(cwd, options.operands[-1]), context)
        if is_kept:
            effects.ask(f"{loss}. Git's own data is in no snapshot")
    if verb not in _LEAVE_FILES:
        is_inside = within(cwd, context.workspace) and not context.is_neighbours(cwd)
        top = context.workspace if is_inside else "."
        _files(effects, verb, rest, options, top)


def _throwaway(cwd: str, context: GateContext) -> bool:
    if within(cwd, context.workspace) or within(cwd, context.home):
        return False
    return TEMPORARY in cwd or any(within(cwd, root) for root in context.scratch)


def _push(effects: Effects, options: Options) -> None:
    refs = options.operands
    if options.has("-f --force --force-with-lease --mirror") or any(r[:1] == "+" for r in refs):
        effects.ask("force-push, which overwrites history on the remote")
    elif options.has("-d --delete --prune") or any(ref[:1] == ":" and ref[1:] for ref in refs):
        effects.ask("delete a branch or a tag on the remote")


def _lost_data(verb: str, options: Options) -> str:
    action = options.operand(0)
    forced = options.has("-f --force")
    deletes_stash = verb == "update-ref" and options.has("-d") and action.endswith("stash")
    if deletes_stash or (verb == "stash" and action in ("drop", "clear")):
        return "throw away stashed work"
    if verb == "reflog" and action in ("expire", "delete", "drop"):
        return "erase the reflog, which is the way back to lost commits"
    if verb == "prune" or (verb == "gc" and not _PATIENT.fullmatch(options.value("--prune"))):
        return "erase unreachable commits"
    if verb in _REWRITERS and not options.has("--analyze"):
        return "rewrite the repository's whole history"
    if verb in ("worktree", "submodule") and action in ("remove", "deinit") and forced:
        return f"remove a {verb} with its uncommitted work"
    if verb == "lfs" and action in ("prune", "migrate") and "info" not in options.operands:
        return "drop or rewrite large-file history"
    return ""


def _files(effects: Effects, verb: str, rest: list[str], options: Options, top: str) -> None:
    paths, action = options.operands, options.operand(0)
    if verb == "rm":
        for path in () if options.has("--cached") else paths:
            effects.touch(path, "delete", recursive=True, draft=Draft(path=path, delete=True))
    elif verb == "mv":
        move(effects, rest)
    elif verb == "apply":
        if options.has("--apply") or not options.has("--check --stat --numstat --cached"):
            text = effects.call.stdin if paths in ([], ["-"]) else ""
            apply_patch(effects, text, known=not options.has("-R --reverse --directory"))
    elif verb == "clean":
        _clean(effects, options)
    elif verb == "restore":
        if options.has("-W --worktree") or not options.has("-S --staged"):
            _discard(effects, read_options(rest, "-s --source").operands, top)
    elif verb == "reset":
        _discard(effects, [top] if options.has("--hard --merge --keep") else [], top)
    elif verb in ("checkout", "switch"):
        named = [p for p in paths if p == "." or exists(locate(effects.call.cwd, p))]
        named = rest[rest.index("--") + 1 :] if "--" in rest else named
        forced = options.has("-f --force --discard-changes")
        _discard(effects, named or ([top] if forced else []), top)
        if not named:
            effects.may_write_anywhere()
    elif (verb, action) not in (("stash", "list"), ("stash", "show"), ("worktree", "list")):
        effects.may_write_anywhere()


def _clean(effects: Effects, options: Options) -> None:
    only: Selection = "untracked or ignored" if options.has("-x") else "untracked"
    only = "ignored" if options.has("-X") else only
    excludes = tuple(options.values("-e --exclude"))
    shallow = not (options.operands or options.has("-d"))
    for path in options.operands or ["."]:
        touch = Touch(path, "delete", recursive=True, only=only, excludes=excludes, shallow=shallow)
        effects.add(touch)
    if len(options.values("-f --force")) > 1 and options.has("-d"):
        effects.touch(os.path.join(options.operand(0), "*"), "delete", recursive=True)


def _discard(effects: Effects, paths: list[str], top: str) -> None:
    for path in paths:
        whole = top if re.match(r":[/(]", path) else path
        effects.add(Touch(whole, "edit", recursive=True, only="tracked"))


def picks(touch: Touch, path: str, context: GateContext) -> bool:
    """Whether git would pick `path`, going by git's own files. True where that cannot be told."""
    if touch.only == "all":
        return True
    workspace = context.workspace
    relative = path.removeprefix(workspace + "/")
    if relative == path or os.path.lexists(f"{path}/.git"):
        return False
    tracked = _tracked(relative, workspace)
    is_folder = os.path.isdir(path)
    if touch.only == "tracked":
        return not _ignored(relative, context) if tracked is None else tracked
    if tracked and not is_folder:
        return False
    folder = relative if is_folder else os.path.dirname(relative)
    if touch.shallow and folder and _tracked(folder, workspace) is False:
        return False
    excludes = "\n".join(touch.excludes)
    ignored = parse_rules(excludes).verdict(relative, folder=is_folder)
    if IgnoreMatcher(lambda _: "", [excludes]).covers(os.path.dirname(relative), folder=True):
        ignored = True
    if ignored is None and touch.only != "untracked or ignored":
        ignored = _ignored(relative, context)
    if touch.only == "ignored":
        return bool(ignored) or is_folder
    return not ignored


def _tracked(relative: str, workspace: str) -> bool | None:
    private = git_folder(Path(workspace))
    index = read_small(f"{private}/index", _MAX_INDEX_BYTES) if private else b""
    if index[:8] not in (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3"):
        # Version 4 compresses its paths, and the workspace may lie deeper in its repository.
        return Ignores(Path(workspace)).tracked(relative) or None
    name = os.fsencode(relative)
    return len(name).to_bytes(2, "big") + name + b"\0" in index or name + b"/" in index


def _ignored(relative: str, context: GateContext) -> bool:
    workspace = context.workspace
    outer = (_users_ignore_file(context), f"{_common_folder(workspace)}/info/exclude")
    matcher = IgnoreMatcher(lambda file: _read(f"{workspace}/{file}"), map(_read, outer))
    return matcher.covers(relative, folder=os.path.isdir(f"{workspace}/{relative}"))


def _common_folder(workspace: str) -> str:
    private = git_folder(Path(workspace)) or f"{workspace}/.git"
    return os.path.join(private, _read(f"{private}/commondir").strip())


def settings_text(context: GateContext, common: str) -> str:
    """The machine's, the user's and one repository's settings, with those that count most last."""
    own = (f"{_users_folder(context)}/config", f"{context.home}/.gitconfig", f"{common}/config")
    return "\n".join(map(_read, ("/etc/gitconfig", *own)))


def _users_folder(context: GateContext) -> str:
    return os.path.join(context.environ.get("XDG_CONFIG_HOME") or f"{context.home}/.config", "git")


def _users_ignore_file(context: GateContext) -> str:
    home, folder = context.home, _users_folder(context)
    settings = _EXCLUDES_FILE.findall(settings_text(context, _common_folder(context.workspace)))
    named: str = settings[-1].strip() if settings else f"{folder}/ignore"
    return home + named[1:] if named.startswith("~/") else os.path.join(context.workspace, named)


def _read(file: str) -> str:
    return as_text(read_small(file), errors="surrogateescape")
