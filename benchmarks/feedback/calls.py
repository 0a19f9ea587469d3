"""Turns changes to files into the tool calls that Claude Code would make for them."""

import difflib
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.feedback.projects import Repository, Writes

Read = Callable[[str], str | None]
Replacement = tuple[str, str]
MOST_HUNKS = 6
"""A file with more is changed in one call."""


class MismatchError(Exception):
    """The text that an edit replaces is not in its file exactly once."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """What the hooks are told, and what is written in its place. No command is ever run."""

    tool: str
    input: dict[str, Any]
    """Its `file_path` is relative to the project."""
    writes: Writes
    exit_code: int = 0
    output: str = ""


@dataclass(frozen=True, slots=True)
class Edit:
    """Replacements in one file. Without any, its whole `text`, or with `None` its removal."""

    path: str
    replacements: tuple[Replacement, ...] = ()
    text: str | None = None

    def applied_to(self, old: str | None) -> str | None:
        if not self.replacements:
            return self.text
        text = old or ""
        for before, after in self.replacements:
            if text.count(before) != 1:
                raise MismatchError(f"{self.path} has this {text.count(before)} times:\n{before}")
            text = text.replace(before, after)
        return text


def is_test(path: str) -> bool:
    return bool(re.search(r"(^|/)(tests?/|testing/|test_|conftest\.py)", path))


def edit_between(path: str, old: str | None, new: str | None) -> Edit:
    """With a replacement for each hunk, and as little context as makes each one unique."""
    if not old or new is None:
        return Edit(path, text=new)
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    for context in (3, 6, 12, 24):
        matcher = difflib.SequenceMatcher(None, before, after, autojunk=False)
        replacements = []
        for group in matcher.get_grouped_opcodes(context):
            (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
            replacements.append(
                ("".join(before[old_start:old_end]), "".join(after[new_start:new_end]))
            )
        edit = Edit(path, tuple(replacements))
        try:
            if edit.applied_to(old) == new:
                return edit
        except MismatchError:
            continue
    return Edit(path, text=new)


def edits_of(repository: Repository, commit: str) -> list[Edit]:
    """One for each hunk of Python: the source, then the tests, then every other file whole."""
    edits = []
    paths = repository.changed(f"{commit}^", commit)
    for path in sorted(paths, key=lambda path: (not path.endswith(".py"), is_test(path), path)):
        old, new = repository.read(f"{commit}^", path), repository.read(commit, path)
        edit = edit_between(path, old, new) if path.endswith(".py") else Edit(path, text=new)
        if 1 < len(edit.replacements) <= MOST_HUNKS:
            edits += [Edit(path, (replacement,)) for replacement in edit.replacements]
        else:
            edits.append(edit)
    return edits


def reversal_of(repository: Repository, fix: str) -> Edit:
    """What takes a commit's change out of its one source file, and leaves its tests."""
    paths = repository.changed(f"{fix}^", fix)
    (path,) = (path for path in paths if path.endswith(".py") and not is_test(path))
    return edit_between(path, repository.read(fix, path), repository.read(f"{fix}^", path))


def calls_for(steps: Iterable[Sequence[Edit]], read: Read) -> list[Call]:
    """A call for each step. One that changes several files is a shell's `git apply`."""
    tree: dict[str, str | None] = {}
    calls = []
    for step in steps:
        paths = dict.fromkeys(edit.path for edit in step)
        old = {path: tree[path] if path in tree else read(path) for path in paths}
        new = dict(old)
        for edit in step:
            new[edit.path] = edit.applied_to(new[edit.path])
        tree.update(new)
        if len(new) > 1:
            patch = "".join(_diff(path, old[path], new[path]) for path in paths)
            tool, given = "Bash", {"command": f"git apply <<'PATCH'\n{patch}PATCH"}
        else:
            (path,) = paths
            whole = step[0] if len(step) == 1 else edit_between(path, old[path], new[path])
            tool, given = _tool_for(whole)
        calls.append(Call(tool=tool, input=given, writes=new))
    return calls


def final_writes(calls: Iterable[Call]) -> Writes:
    return {path: text for call in calls for path, text in call.writes.items()}


def _tool_for(edit: Edit) -> tuple[str, dict[str, Any]]:
    pairs = [{"old_string": old, "new_string": new} for old, new in edit.replacements]
    if len(pairs) == 1:
        return "Edit", {"file_path": edit.path, **pairs[0]}
    if pairs:
        return "MultiEdit", {"file_path": edit.path, "edits": pairs}
    if edit.text is None:
        return "Bash", {"command": shlex.join(("rm", edit.path))}
    return "Write", {"file_path": edit.path, "content": edit.text}


def _diff(path: str, old: str | None, new: str | None) -> str:
    lines = ((text or "").splitlines(keepends=True) for text in (old, new))
    names = (
        "/dev/null" if old is None else f"a/{path}",
        "/dev/null" if new is None else f"b/{path}",
    )
    return "".join(difflib.unified_diff(*lines, *names))
