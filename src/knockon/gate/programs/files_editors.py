"""Programs that edit files in place."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from knockon.gate.effects import Effects
from knockon.gate.patches import read_patch
from knockon.schemas.calls import Draft, Swap
from knockon.shell.model_marks import exact
from knockon.shell.options import read_options

MAX_PATCH_CHARS = 1_000_000
_MAX_SCRIPT_CHARS = 10_000
_SUBSTITUTION = re.compile(r"s([/|#,@:!~%])((?:\\.|(?!\1).)++)\1((?:\\.|(?!\1).)*+)\1(g?)\s*;?\s*")
_SED_WRITES = re.compile(r"(?:^|[;}/\d\s])g?[wWe](?: |$)")
_AWK_ACTS = re.compile(r"system\s*\(|\bprintf?\b[^;{}]{0,200}[>|]|\|\s*getline")


def _sed(effects: Effects, arguments: Sequence[str]) -> None:
    # BSD's `-i ''` takes its suffix as a word of its own, and GNU's `-i.bak` as part of one.
    words = [re.sub(r"^(-[Enrsuz]*i).+", r"\1", word) for word in arguments if word]
    options = read_options(words, "-e --expression -f --file -l")
    scripts, paths = options.values("-e --expression"), options.operands
    if not options.has("-e --expression -f --file"):
        scripts, paths = paths[:1], paths[1:]
    effects.opaque |= options.has("-f --file") or any(
        len(script) > _MAX_SCRIPT_CHARS or _SED_WRITES.search(script) for script in scripts
    )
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
            if len(script) > _MAX_SCRIPT_CHARS or not (found := _SUBSTITUTION.match(script, at)):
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
        if piece in special if len(piece) == 1 else piece[1] not in f"{special}{delimiter}\\/":
            return None
    return "".join(piece[-1] for piece in pieces)


def _awk(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments, "-F -v -f -i --include")
    program = options.operands[: 0 if options.has("-f") else 1]
    code = "".join(program)[:_MAX_SCRIPT_CHARS]
    effects.opaque |= not program or bool(_AWK_ACTS.search(code))
    effects.commands += re.findall(r'system\s*\(\s*"([^"]*)"\s*\)', code)
    if "inplace" in options.values("-i --include"):
        for path in options.operands[len(program) :]:
            effects.touch(path, "edit")


def _line_editor(effects: Effects, arguments: Sequence[str]) -> None:
    effects.opaque = True
    for path in read_options(arguments, "-c --cmd -u").operands:
        effects.touch("" if path.startswith("+") else path, "overwrite")


def _yq(effects: Effects, arguments: Sequence[str]) -> None:
    options = read_options(arguments)
    if options.has("-i --inplace --in-place") and options.operands:
        effects.touch(options.operands[-1], "edit")


def apply_patch(effects: Effects, text: str, folder: str = "", *, known: bool = True) -> None:
    """Without `known`, only the files are taken from the patch, and not its edits."""
    drafts = read_patch(text) if len(text) <= MAX_PATCH_CHARS else ()
    effects.opaque |= not drafts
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


EDITORS: dict[str, Callable[[Effects, Sequence[str]], None]] = {
    "sed": _sed,
    "awk": _awk,
    "yq": _yq,
    **dict.fromkeys(("ed", "ex", "vi", "vim", "nvim"), _line_editor),
    "patch": _patch,
    **dict.fromkeys(("apply_patch", "applypatch"), _apply_patch),
}
