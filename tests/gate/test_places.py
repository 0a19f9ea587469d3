"""Where a call acts decides which working tree records it."""

import pytest

from knockon.gate.places import places_of
from knockon.gate.ruling import GateContext
from knockon.schemas.calls import Proposal

CONTEXT = GateContext(workspace="/no/shop", home="/no/home", state_home="/no/state")


@pytest.mark.parametrize(
    ("command", "places"),
    [
        ("make", ["/no/shop"]),
        ("cd ../side && make", ["/no/side"]),
        ("sh -c 'cd /no/side && sed -i s/a/b/ cart.py'", ["/no/side/cart.py"]),
        ("echo x > ../side/notes", ["/no/side/notes"]),
        ("git -C ../side commit -am x && git merge side", ["/no/side", "/no/shop"]),
        ("knockon -C /no/side undo a1", ["/no/side"]),
        ("git -C ../side status; cat ../side/cart.py", ["/no/shop"]),
        ('cd "$(cat where)" && make', ["/no/shop"]),
    ],
)
def test_a_command_acts_where_it_may_write(command, places):
    assert places_of(Proposal(tool="Bash", command=command), CONTEXT) == places


def test_an_edit_acts_at_its_path_wherever_it_is_made_from():
    edit = Proposal(tool="Edit", cwd="/no/shop", paths=("/no/side/cart.py",))

    assert places_of(edit, CONTEXT) == ["/no/side/cart.py"]
