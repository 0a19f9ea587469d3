import difflib
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knockon.codemap.codemap import CodeMap
from knockon.codemap.imports import Dependents
from knockon.gate.patches import read_patch
from knockon.gate.ruling import Ruling
from knockon.prediction.dry_run import DryRun
from knockon.prediction.model import Model, review
from knockon.prediction.prediction import predict, study
from knockon.project.installed import Installed
from knockon.project.project import Interpreter
from knockon.schemas.calls import Draft, Swap
from knockon.schemas.events import plain, revive
from knockon.schemas.records import Action, Prediction, Review, Usage
from tests.support.projects import SHOP

BARE = Interpreter(
    executable="python",
    version=(3, 11, 0),
    path=(),
    sites=(),
    stdlib=frozenset({"os"}),
    mappings=(),
    tools=frozenset(),
    prefix="",
    library="",
)


def in_memory(files):
    return DryRun({}, None, [Draft(path=path, content=text) for path, text in files.items()])


def forecast(*drafts, files=SHOP):
    tree = in_memory(files)
    codemap = CodeMap(tree.read)
    dependents = Dependents(tree, [""], codemap.outline)
    dependents.catch_up()
    writes = tuple(draft.path for draft in drafts)
    ruling = Ruling(decision="allow", reason="It can be undone.", writes=writes, drafts=drafts)
    found = study(ruling, dependents, tree.read, Installed(BARE, Path("/")))
    return predict("edit", ruling, found, Model())


def swap(path, old, new):
    return Draft(path=path, swaps=(Swap(old=old, new=new, everywhere=True),))


@pytest.mark.parametrize(
    ("draft", "finding"),
    [
        (swap("shop/cart.py", "int:", "int"), "This leaves shop/cart.py with a syntax error."),
        (Draft(path="a.json", content="{"), "This leaves a.json with a syntax error."),
        (
            Draft(path="shop/cart.py", moved_to="shop/basket.py"),
            "This removes shop/cart.py, which 1 file imports: shop/receipt.py.",
        ),
        (
            Draft(path="shop/new.py", content="import os\nimport numpy\n"),
            "An import in shop/new.py would fail. No module named 'numpy'.",
        ),
    ],
)
def test_what_an_edit_would_break_is_foreseen(draft, finding):
    expected = forecast(draft)

    assert expected.findings == (finding,)
    assert expected.reason == finding
    assert expected.risk > 0.9


def test_a_patch_that_renames_the_users_too_breaks_nothing():
    drafts = [swap(path, "total", "subtotal") for path in ("shop/cart.py", "shop/receipt.py")]

    assert forecast(*drafts).findings == ()
    assert forecast(drafts[0]).findings != ()


def test_a_problem_that_is_there_already_is_not_foreseen():
    files = SHOP | {"old.py": "import numpy\nA = 1\n", "broken.py": "def (\n"}

    expected = forecast(swap("old.py", "1", "2"), swap("broken.py", "def", "class"), files=files)

    assert expected.findings == ()


def test_a_comment_is_safer_than_new_code_and_that_than_changed_logic():
    def risk(new):
        files = SHOP | {"shop/cart.py": "def total(prices):\n    return sum(prices) + 1\n"}
        return forecast(swap("shop/cart.py", "+ 1\n", new), files=files).risk

    assert risk("+ 1\n# Cents.\n") < risk("+ 1\n\n\ndef none():\n    pass\n") < risk("- 1\n")


def test_a_patch_applies_to_a_file_with_a_bom_and_crlf_as_to_a_clean_one():
    files = SHOP | {"shop/cart.py": "\ufeff" + SHOP["shop/cart.py"].replace("\n", "\r\n")}
    patch = (
        "*** Begin Patch\n*** Update File: shop/cart.py\n@@\n"
        "-def total(prices: list[int]) -> int:\n+def add(prices):\n     return sum(prices)\n"
        "*** End Patch\n"
    )

    assert forecast(*read_patch(patch), files=files) == forecast(*read_patch(patch))
    assert forecast(*read_patch(patch)).findings != ()


def test_an_edit_that_does_not_match_is_explained():
    expected = forecast(swap("shop/cart.py", "absent", "present"))

    assert "The text to replace is not in shop/cart.py, so it may fail." in expected.reasons


def test_an_enveloped_patch_adds_deletes_and_moves():
    patch = (
        "*** Begin Patch\r\n*** Add File: a b.txt\r\n+é\r\n*** Delete File: old.txt\r\n"
        "*** Update File: x.py\r\n*** Move to: y.py\r\n@@ def f():\r\n-1\r\n+2\r\n*** End Patch"
    )

    assert read_patch(patch) == (
        Draft(path="a b.txt", content="é\n"),
        Draft(path="old.txt", delete=True),
        Draft(path="x.py", swaps=(Swap(old="1\n", new="2\n"),), moved_to="y.py"),
    )


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.sets(st.integers(0, 29)), st.sets(st.integers(0, 29)), st.text())
def test_a_unified_diff_gives_the_file_that_it_was_made_from(dropped, grown, noise):
    old = [f"-- line {number:02}\n" for number in range(30)]
    new = [
        line
        for number, kept in enumerate(old)
        for line in [kept] * (number not in dropped) + [f"++ new {number}\n"] * (number in grown)
    ]
    tree = in_memory({"q.sql": "".join(old)})

    patch = "".join(difflib.unified_diff(old, new, "a/q.sql", "b/q.sql"))
    after = DryRun(tree, tree.read, read_patch(patch))

    assert after.read(after["q.sql"].blob).decode() == "".join(new)
    assert len(read_patch(patch[: len(patch) // 2] + noise)) <= 1


def test_the_model_comes_to_know_the_true_rates():
    rates = {"path:fragile.py": 0.6, "path:sturdy.py": 0.02}
    model, dice = Model(), random.Random(1)

    for _ in range(300):
        for word, rate in rates.items():
            features = ("writes", "code", word)
            chance, harmed = model.chance(features), dice.random() < rate
            model.learn(Review(id="", action="", chance=chance, harmed=harmed, features=features))

    for word, rate in rates.items():
        assert model.chance(("writes", "code", word)) == pytest.approx(rate, abs=0.1)


def test_each_miss_has_its_kind():
    expected = Prediction(files=("a.py",), exact=True, usage=Usage(duration_s=1))
    action = Action(
        id="a1",
        session="s1",
        tool="exec",
        started=0,
        before=1,
        result="ok",
        changed=("b.py",),
        duration_s=600,
        prediction=expected,
    )

    found = review(action, "r1", harmed=True, revised=False)

    assert found.miss_kinds == ("risk", "files", "usage")
    assert revive(Review, plain(found)) == found


def test_a_review_that_was_stored_without_kinds_gets_them_when_it_loads():
    misses = [
        "It caused no finding, though its risk was put at 90%.",
        "It also changed b.py.",
        "It took 600 s, where 1.0 was expected.",
    ]
    stored = {"id": "r1", "action": "a1", "chance": 0.9, "harmed": False, "misses": misses}

    assert revive(Review, stored).miss_kinds == ("risk", "files", "usage")
