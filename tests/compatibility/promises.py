"""The listing of what is public, and which changes to it break a promise.

A line is `KIND SUBJECT: VALUE`. The subject's last word says how the value may change.
"""

import ast
from collections.abc import Mapping
from pathlib import Path

Listing = dict[str, str]

FILE = Path(__file__).with_name("interface.txt")
_HEAD = """\
# The public interface. `make interface` adds what is new. Nothing here may go or change, except
# that a list after `has`, `choices` or `types` may grow, one after `requires` may shrink, a
# signature may gain optional parameters, and an option may come to be repeatable.
"""


def read() -> Listing:
    lines = FILE.read_text().splitlines() if FILE.exists() else []
    entries = (line.partition(":") for line in lines if line and not line.startswith("#"))
    return {subject: value.strip() for subject, _, value in entries}


def write(listing: Mapping[str, str]) -> None:
    text, kind = _HEAD, ""
    for subject in sorted(listing, key=str.split):
        text += "\n" * (kind != (kind := subject.split()[0]))
        text += f"{subject}: {listing[subject]}".rstrip() + "\n"
    FILE.write_text(text)


def broken(released: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [
        f"{subject} was `{then}`, and is " + (f"`{now[subject]}`" if subject in now else "gone")
        for subject, then in released.items()
        if subject not in now or not _keeps(subject.split()[-1], then, now[subject])
    ]


def _keeps(aspect: str, then: str, now: str) -> bool:
    match aspect:
        case "has" | "choices" | "types":
            return set(then.split()) <= set(now.split())
        case "requires":
            return set(now.split()) <= set(then.split())
        case "signature":
            return _takes_the_same_calls(then, now)
    may_be_repeated = aspect.startswith("--") and now == then.replace("value", "values", 1)
    return then == now or may_be_repeated


def _takes_the_same_calls(then: str, now: str) -> bool:
    (old_order, old), (new_order, new) = _parameters(then), _parameters(now)
    return (
        then.startswith("async") == now.startswith("async")
        and new_order[: len(old_order)] == old_order
        and all(name in new and default in (None, new[name]) for name, default in old.items())
        and all(default is not None for name, default in new.items() if name not in old)
    )


def _parameters(signature: str) -> tuple[list[str], dict[str, str | None]]:
    """Those that go by position, and each one's default. `name/` goes by position only."""
    (function,) = ast.parse(f"def f{signature.removeprefix('async ')}: ...").body
    assert isinstance(function, ast.FunctionDef)
    given = function.args
    order = [f"{each.arg}/" for each in given.posonlyargs] + [each.arg for each in given.args]
    names = order + [each.arg for each in given.kwonlyargs]
    values = [None] * (len(order) - len(given.defaults)) + given.defaults + given.kw_defaults
    defaults = {name: v and ast.unparse(v) for name, v in zip(names, values, strict=True)}
    rest = {"*": given.vararg, "**": given.kwarg}
    return order, defaults | {stars: "..." for stars, present in rest.items() if present}
