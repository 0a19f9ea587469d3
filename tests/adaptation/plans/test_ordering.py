from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knockon.adaptation.plans.decide.ordering import Order, better_order, independent
from knockon.schemas.plans import Dependency, Footing, Step


def step(name, *writes, risk=0.0, reach=0, opaque=False, uses=(), **fields):
    writes = writes or (f"src/{name}.py",)
    footing = Footing(writes=writes, risk=risk, reach=reach, opaque=opaque, uses=uses)
    return Step(id=name, intent=name, footing=footing, **fields)


def ids(order):
    return "".join(order.steps)


@pytest.mark.parametrize(
    "other",
    [
        step("b", opaque=True),
        step("b", in_place=True),
        step("b", after=("a",)),
        step("b", "src"),
        step("b", "*.py"),
        step("b", run="cp ./src/a.py src/b.py"),
        step("b", run="cat src/*.py > b"),
        step("b", run="cp -r src backup"),
        step("b", done_when="ruff check ."),
        step("b", done_when="grep -q x 'src/a.py'"),
        step("b", uses=("src/a.py",)),
    ],
)
def test_steps_that_may_affect_each_other_are_not_independent(other):
    one = step("a", creates=("src/a.py",))

    assert not independent(one, other)
    assert not independent(other, one)


@pytest.mark.parametrize(
    "other",
    [
        step("b", run="sed -i 's/.*/a/' src/b.py", done_when="grep -q a src/b.py"),
        step("b", run="mkdir -p src && cp lib/src/a.pyi src/b.py"),
        step("b", done_when="PYTHONPATH=src python -c 'from src import b'"),
        step("b", uses=("src/a.py",)),
    ],
)
def test_edits_of_different_files_are_independent(other):
    assert independent(step("a"), other)


@pytest.mark.parametrize("written", ["my dir/é a.py", "my dir", "lib/**", "lib"])
def test_a_command_names_a_file_with_spaces_or_below_a_written_folder(written):
    assert not independent(step("a", written), step("b", run=r"cat my\ dir/é\ a.py lib/x.py"))


def test_a_risky_step_moves_up_with_the_reason_and_the_gain():
    assert better_order([step("a"), step("b"), step("c", risk=0.8)]) == Order(
        ("c", "a", "b"),
        'Step "c" moves up, so that risky steps come early.',
        "A first failure is expected after 1.0 steps instead of 3.0.",
    )


def test_a_suspect_takes_its_prerequisite_along():
    steps = [step("a"), step("b"), step("c"), step("d", after=("c",))]

    assert better_order(steps) is None
    assert ids(better_order(steps, suspects=["d"])) == "cdab"


@pytest.mark.parametrize("target", ["b", "file:src/b.py"])
def test_a_discovered_dependency_holds_a_step_back(target):
    edge = Dependency(source="c", target=target, kind="needs", strength=1)

    assert ids(better_order([step("a"), step("b"), step("c", risk=0.8)], [edge])) == "bca"


def test_steps_in_one_folder_come_together():
    order = better_order([step("a", "x/a"), step("b", "y/b"), step("c", "x/c"), step("d", "y/d")])

    assert (ids(order), order.gain) == ("acbd", "Switches of folder or program fall from 3 to 1.")


def test_the_step_with_the_most_dependents_goes_last():
    assert ids(better_order([step("a", reach=60), step("b"), step("c", reach=1)])) == "bca"


def test_a_slight_gain_is_not_worth_a_revision():
    assert better_order([step("a", risk=0.15, reach=2), step("b", risk=0.25)]) is None
    assert better_order([]) is None


@st.composite
def plans(draw):
    steps = []
    for name in "abcdefgh"[: draw(st.integers(2, 8))]:
        earlier = [each.id for each in steps]
        steps.append(
            step(
                name,
                f"{draw(st.sampled_from('xyz'))}/{draw(st.integers(0, 9))}.py",
                risk=draw(st.sampled_from([0, 0.1, 0.5, 1])),
                reach=draw(st.sampled_from([0, 3, 40])),
                run=draw(st.sampled_from(["sed", "ruff", "cat x/1.py"])),
                state=draw(st.sampled_from(["pending"] * 6 + ["done", "stumbled"])),
                after=tuple(other for other in earlier if draw(st.integers(0, 9)) == 9),
            )
        )
    names = st.sampled_from([each.id for each in steps])
    edges = st.builds(
        Dependency, source=names, target=names, kind=st.just("needs"), strength=st.just(1)
    )
    return steps, draw(st.lists(edges, max_size=2)), draw(st.sets(names, max_size=2))


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(plans())
def test_a_new_order_keeps_every_constraint_and_is_final(plan):
    steps, edges, suspects = plan
    order = better_order(steps, edges, suspects)

    assert order == better_order([replace(s) for s in steps], edges[::-1], sorted(suspects))
    if order:
        at = order.steps.index
        joined = [{edge.source, edge.target} for edge in edges]
        assert sorted(order.steps) == [each.id for each in steps] != list(order.steps)
        assert all(at(s.id) == n for n, s in enumerate(steps) if s.state != "pending")
        for a, b in combinations(steps, 2):
            assert at(a.id) < at(b.id) or (independent(a, b) and {a.id, b.id} not in joined)
        assert better_order(sorted(steps, key=lambda s: at(s.id)), edges, suspects) is None
