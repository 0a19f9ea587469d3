import pytest

from knockon.causation.edits import read_edit
from knockon.schemas.tree import Change, Entry
from knockon.workspace.blobs.blobs import Blobs

SOURCE = '''\
LIMIT = 3


class Cart:
    def total(
        self, prices
    ):
        """Adds
        them up."""
        amount = sum(prices)
        return amount + self.fee
'''


@pytest.fixture
def edit(tmp_path):
    blobs = Blobs(tmp_path)

    def entry(text):
        return Entry(kind="file", blob=blobs.put(text.encode()), size=len(text))

    def edit(old, new):
        change = Change(path="a.py", before=entry(SOURCE), after=entry(SOURCE.replace(old, new)))
        return read_edit(change, blobs)

    return edit


def test_an_edit_is_placed_in_its_function_even_if_the_file_no_longer_parses(edit):
    assert edit("sum(prices)", "sum(").symbols == ("Cart.total",)
    assert edit("= 3", "= 4").symbols == ("",)
    assert edit("def total", "def gross").removed == ("total",)


def test_an_edit_after_an_unindented_line_of_a_string_is_still_in_its_function(edit):
    query = "self.query('''\nSELECT 1\n''')\n        amount = max(prices)"

    assert edit("amount = sum(prices)", query).symbols == ("Cart.total",)


def test_comments_and_docstrings_are_inert_and_code_is_not(edit):
    assert edit("them up", "all").inert
    assert edit("        amount =", "        # Cents.\n        amount =").inert
    assert not edit("sum", "max").inert


@pytest.mark.parametrize(
    ("old", "new", "renames"),
    [
        ("amount", "cents", True),
        ("return amount", "return prices", False),
        ("self.fee", "self.cost", False),
        ("sum(", "max(", False),
        ("amount + ", "amount - ", False),
        ("def total", "def gross", False),
    ],
)
def test_only_a_fresh_name_for_a_variable_counts_as_a_rename(edit, old, new, renames):
    assert edit(old, new).renames is renames
