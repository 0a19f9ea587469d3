"""The effects of programs that delete, move, copy, write and edit files."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from knockon.gate.effects import Effects, How
from knockon.gate.patches import read_patch
from knockon.gate.targets import Lister, Target, exists
from knockon.schemas.calls import Draft, Swap
from knockon.shell.expansion import downloads
from knockon.shell.model import DOWNLOADED, Redirect, exact, locate
from knockon.shell.options import Options, read_options

_REMOTE = re.compile(r"[\w.@-]+:")
_NOISE = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
MAX_PATCH_CHARS = 1_000_000
_MAX_SCRIPT_CHARS = 10_000
_SUBSTITUTION = re.compile(r"s([/|#,@:!~%])((?:\\.|(?!\1).)++)\1((?:\\.|(?!\1).)*+)\1(g?)\s*;?\s*")
_SED_WRITES = re.compile(r"(?:^|[;}/\d\s])g?[wWe](?: |$)")
_AWK_ACTS = re.compile(r"system\s*\(|\bprintf?\b[^;{}]{0,200}[>|]|\|\s*getline")


def redirect(effects: Effects, written: Redirect) -> None:
    path, text = written.path, written.text
    if path in ("-", "/dev/null") or path.startswith("/dev/fd/"):
        return
    if written.append:
        draft = Draft(path=path, swaps=(Swap(old="", new=text),)) if text and exact(text) else None
        effects.touch(path, "append", draft=draft)
    else:
        draft = Draft(path=path, content=text) if exact(text) else None
        blank = len(text) < 3 and not text.strip()
        silent = effects.call.program in ("", ":", "true", "echo", "printf", "cat", "tee")
        effects.touch(path, "empty" if blank and silent else "overwrite", draft=draft)


def _remove(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments)
    recursive = options.has("-r -R --recursive") or effects.call.program not in ("rm", "unlink")
    for path in options.operands:
        effects.touch(path, "delete", recursive=recursive, draft=Draft(path=path, delete=True))


def _shred(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments, "-n --iterations -s --size")
    for path in options.operands:
        effects.touch(path, "empty", recursive=options.has("-r"))


def _truncate(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments, "-s --size -r --reference")
    size = options.value("-s --size")
    how: How = "empty" if size == "0" else "overwrite"
    for path in options.operands:
        effects.touch(path, "append" if size.startswith(("+", ">")) else how)


def _create(effects: Effects, arguments: Sequence[str]) -> None:
    for path in read_options(arguments, "-m --mode -d --date -r --reference -t").operands:
        effects.touch(path, "append")


def _tee(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments)
    for path in options.operands:
        redirect(effects, Redirect(path, effects.call.stdin, options.has("-a --append")))


def _placements(effects: Effects, options: Options) -> list[tuple[str, str]]:
    """Each source, and the path that it gets."""
    folder, sources = options.value("-t --target-directory"), options.operands
    if not folder:
        if len(sources) < 2:
            return []
        *sources, folder = sources
        into = len(sources) > 1 or folder.endswith("/") or "*" in sources[0]
        onto = options.has("-T -n" if effects.call.program == "ln" else "-T")
        if onto or not (into or os.path.isdir(locate(effects.call.cwd, folder))):
            return [(sources[0], folder)]
    return [(path, os.path.join(folder, os.path.basename(path.rstrip("/")))) for path in sources]


def move(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments, "-t --target-directory -S --suffix")
    for source, destination in _placements(effects, options):
        if destination.startswith("/dev/null"):
            effects.touch(source, "delete", recursive=True)
            continue
        draft = Draft(path=source, moved_to=locate(effects.call.cwd, destination))
        effects.touch(source, "move", recursive=True, draft=draft)
        effects.touch(destination, "append" if _keeps(options) else "overwrite")


def _keeps(options: Options) -> bool:
    return options.has("-n --no-clobber -b --backup --ignore-existing")


def _copy(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments, "-t --target-directory -S --suffix -m --mode -o -g")
    if effects.call.program == "install" and options.has("-d"):
        return
    for source, destination in _placements(effects, options):
        how: How = "empty" if source in _NOISE else "overwrite"
        paths = [destination]
        if destination.endswith("/."):
            effects.may_write_anywhere()
            found = Lister().expand(Target(locate(effects.call.cwd, source), ("*",)))
            paths = [destination[:-1] + os.path.basename(each) for each in found]
        for path in paths:
            effects.touch(path, "append" if _keeps(options) else how)


def _link(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments, "-t --target-directory")
    for _, destination in _placements(effects, options):
        path = locate(effects.call.cwd, destination)
        if options.has("-f --force") and exists(path):
            if not os.path.islink(path):
                effects.touch(destination, "delete")
            effects.may_write_anywhere()
        else:
            effects.touch(destination, "append")


def _rsync(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments, "-e --rsh --exclude --include --filter -f --exclude-from")
    if options.has("-n --dry-run --list-only") or len(options.operands) < 2:
        return
    *sources, destination = options.operands
    deletes = any(name.startswith("--del") for name, _ in options.given)
    if options.has("--remove-source-files"):
        for source in sources:
            effects.touch(source, "move", recursive=True)
    if _REMOTE.match(destination):
        if deletes:
            effects.ask("delete files on another machine")
        return
    spares_git = any(".git" in pattern for pattern in options.values("--exclude"))
    for source in sources:
        path = os.path.join(destination, os.path.basename(source))
        if deletes:
            effects.touch(os.path.join(path, "*") if spares_git else path, "delete", recursive=True)
        else:
            effects.touch(path, "append" if _keeps(options) or path.endswith("/") else "overwrite")


def _dd(effects: Effects, arguments: Sequence[str]) -> None:
    given = dict(word.partition("=")[::2] for word in arguments)
    path = given.get("of", "")
    effects.touch(path, "overwrite" if exact(path) else "edit")


def _chmod(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments)
    paths = options.operands if options.has("-x -w -r --reference") else options.operands[1:]
    for path in paths:
        effects.touch(path, "chmod", recursive=options.has("-R --recursive"))


def _compress(effects: Effects, arguments: Sequence[str]) -> None:
    if not read_options(arguments).has("-c --stdout -l -t"):
        effects.may_write_anywhere()


def _tar(effects: Effects, arguments: Sequence[str]) -> None:
    words = [f"-{word.lstrip('-')}" if word.isalpha() else word for word in arguments[:1]]
    options = read_options([*words, *arguments[1:]], "-f --file -C --directory --exclude -T -X")
    folder = options.value("-C --directory")
    if options.has("-c --create"):
        effects.touch(options.value("-f --file").strip("-"), "overwrite")
    elif options.has("-x --extract"):
        effects.may_write_anywhere()
        if folder == "/":
            effects.ask("unpack an archive over the root of the file system")
    for path in options.operands if options.has("--remove-files") else ():
        effects.touch(os.path.join(folder, path), "move", recursive=True)


def _zip(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments, "-x -i -P")
    effects.may_write_anywhere()
    for path in options.operands[1:] if options.has("-m --move") else ():
        effects.touch(path, "move", recursive=True)


def _unzip(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments, "-d -x")
    if not options.has("-l -p -t"):
        effects.may_write_anywhere()
    if options.has("-o") and options.value("-d").rstrip("/") in ("/etc", "/usr", "/boot"):
        effects.touch(options.value("-d"), "overwrite")


def _fetch(effects: Effects, arguments: Sequence[str]) -> None:
    for path in downloads(effects.call):
        redirect(effects, Redirect(path, DOWNLOADED))


def _keygen(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments, "-f -t -b -N -C")
    if not options.has("-l -y -F -R -e"):
        effects.touch(options.value("-f"), "overwrite")


def _sort(effects: Effects, arguments: Sequence[str]) -> None:
    effects.touch(read_options(arguments, "-o --output -k -t").value("-o --output"), "overwrite")


def _sed(effects: Effects, arguments: Sequence[str]) -> None:
    # BSD's `-i ''` takes its suffix as a word of its own, and GNU's `-i.bak` as part of one.
    words = [re.sub(r"^(-[Enrsuz]*i).+", r"\1", word) for word in arguments if word]
    options = read_options(words, "-e --expression -f --file -l")
    scripts, paths = options.values("-e --expression"), options.operands
    if not options.has("-e --expression -f --file"):
        scripts, paths = paths[:1], paths[1:]
    may_write = any(len(each) > _MAX_SCRIPT_CHARS or _SED_WRITES.search(each) for each in scripts)
    if may_write or options.has("-f --file"):
        effects.may_write_anywhere()
    if options.has("-i --in-place"):
        plain = not options.has("-n -z -f --file")
        swaps = _swaps(scripts, extended=options.has("-E -r --regexp-extended")) if plain else ()
        for path in paths:
            effects.touch(path, "edit", draft=Draft(path=path, swaps=swaps) if swaps else None)


def _swaps(scripts: Sequence[str], *, extended: bool) -> tuple[Swap, ...]:
    """Empty unless every command replaces plain text."""
    special = ".*[]^$" + ("+?(){}|" if extended else "")
    swaps = []
    for script in scripts:
        at = 0
        while at < len(script):
            found = _SUBSTITUTION.match(script, at) if len(script) <= _MAX_SCRIPT_CHARS else None
            if not found:
                return ()
            delimiter, pattern, replacement, flag = found.groups()
            bounded = re.fullmatch(r"\\[b<](\w(?:.*\w)?)\\[b>]", pattern)
            old = _plain(bounded[1] if bounded else pattern, special, delimiter)
            new = _plain(replacement, "&", delimiter)
            if not old or new is None or not exact(script):
                return ()
            swaps.append(Swap(old=old, new=new, everywhere=bool(flag), whole_word=bool(bounded)))
            at = found.end()
    return tuple(swaps)


def _plain(text: str, special: str, delimiter: str) -> str | None:
    pieces = re.findall(r"\\.|.", text)
    for piece in pieces:
        is_operator = len(piece) == 1 and piece in special
        is_escape_code = len(piece) == 2 and piece[1] not in f"{special}{delimiter}\\/"
        if is_operator or is_escape_code:
            return None
    return "".join(piece[-1] for piece in pieces)


def _awk(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments, "-F -v -f -i --include")
    program = options.operands[: 0 if options.has("-f") else 1]
    code = "".join(program)[:_MAX_SCRIPT_CHARS]
    if not program or _AWK_ACTS.search(code):
        effects.may_write_anywhere()
    effects.runs(re.findall(r'system\s*\(\s*"([^"]*)"\s*\)', code))
    if "inplace" in options.values("-i --include"):
        for path in options.operands[len(program) :]:
            effects.touch(path, "edit")


def _line_editor(effects: Effects, arguments: Sequence[str]) -> None:
    effects.may_write_anywhere()
    for path in read_options(arguments, "-c --cmd -u").operands:
        effects.touch("" if path.startswith("+") else path, "overwrite")


def _yq(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments)
    if options.has("-i --inplace --in-place") and options.operands:
        effects.touch(options.operands[-1], "edit")


def apply_patch(effects: Effects, text: str, folder: str = "", *, known: bool = True) -> None:
    """Without `known`, only the files are taken from the patch, and not its edits."""
    drafts = read_patch(text) if len(text) <= MAX_PATCH_CHARS else ()
    if not drafts:
        effects.may_write_anywhere()
    for draft in drafts:
        path = os.path.join(folder, draft.path)
        if known and exact(text):
            moved_to = draft.moved_to and os.path.join(effects.call.cwd, folder, draft.moved_to)
            effects.apply(replace(draft, path=path, moved_to=moved_to))
        else:
            effects.touch(path, "edit")


def _apply_patch(effects: Effects, arguments: Sequence[str]) -> None:
    apply_patch(effects, arguments[0] if arguments else effects.call.stdin)


def _patch(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments, "-p --strip -d --directory -i --input -o -F")
    if options.has("--dry-run"):
        return
    if options.operands:
        effects.touch(options.operands[0], "edit")
    else:
        folder = options.value("-d --directory")
        apply_patch(effects, effects.call.stdin, folder, known=not options.has("-R --reverse"))


FILE_PROGRAMS: dict[str, Callable[[Effects, Sequence[str]], None]] = {
    **dict.fromkeys(("rm", "unlink", "rimraf", "del-cli", "trash", "trash-put"), _remove),
    **dict.fromkeys(("shred", "srm", "wipe"), _shred),
    **dict.fromkeys(("touch", "mkdir", "rmdir", "mkfifo"), _create),
    **dict.fromkeys(("cp", "install"), _copy),
    **dict.fromkeys(("chmod", "chown", "chgrp"), _chmod),
    **dict.fromkeys(("gzip", "gunzip", "xz", "bzip2", "zstd"), _compress),
    **dict.fromkeys(("curl", "wget"), _fetch),
    **dict.fromkeys(("tee", "sponge"), _tee),
    "truncate": _truncate,
    "mv": move,
    "ln": _link,
    "rsync": _rsync,
    "dd": _dd,
    "tar": _tar,
    "zip": _zip,
    "unzip": _unzip,
    "sort": _sort,
    "ssh-keygen": _keygen,
    "sed": _sed,
    "awk": _awk,
    "yq": _yq,
    **dict.fromkeys(("ed", "ex", "vi", "vim", "nvim"), _line_editor),
    "patch": _patch,
    **dict.fromkeys(("apply_patch", "applypatch"), _apply_patch),
}
