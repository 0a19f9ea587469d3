"""The words by which a task is matched with files and lessons."""

import re
from unicodedata import normalize

_COMMON = frozenset(
    """the and for with that this from into when then than are was were not but all any its has
    have should must can will would make add use fix new file code src test change please also
    only each every which what where there their them they been does work mission
    """.split()  # noqa: SIM905
)
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|(?<!s)s|e)$")


def keywords(text: str) -> set[str]:
    """`round_totals`, `roundTotal` and "rounding the total" all give the same two."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", normalize("NFC", text))
    words = set(re.findall(r"[^\W\d_]{3,}", spaced.casefold()))
    return {_ENDING.sub("", word) for word in words if _COMMON.isdisjoint((word, word[:-1]))}
