import pytest

from knockon.observers.pytest.selection import compare

SOURCE = '''"""A shop."""
LIMITS = {
    "low": 1,
}


@cached(
    size=2,
)
def price(
    item,
) -> int:
    text = """
def fake():
    3
"""
    def inner():
        return 4
    return 5


class Cart[T](Base):
    """A cart."""

    slots = 6

    async def total(self):
        # Adds up.
        return 7
'''


@pytest.mark.parametrize(
    ("old", "new", "functions", "names"),
    [
        ("A shop", "A store", [], []),
        ("Adds up", "Sums", [], []),
        ("1", "0", [], ["LIMITS"]),
        ("2", "0", ["price"], []),
        ("3", "0", ["price"], []),
        ("4", "0", ["price.inner"], []),
        ("5", "0", ["price"], []),
        ("6", "0", [], ["Cart", "slots"]),
        ("7", "0", ["Cart.total"], []),
        ("Base", "Other", [], ["Base", "Cart", "Other"]),
        ("total", "add", ["Cart.add", "Cart.total"], ["Cart", "add", "total"]),
    ],
)
def test_an_edit_is_placed_in_its_function_or_else_by_what_it_names(old, new, functions, names):
    revision = compare(SOURCE.encode(), SOURCE.replace(old, new).encode())

    assert (sorted(revision.functions), sorted(revision.names)) == (functions, names)
    assert revision.structural == bool(names)
