"""The search, against simulated histories whose truth is known."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from knockon.causation.search import FailedBefore, Narrowed, Search, Timeline

seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


@st.composite
def histories(draw, special):
    """Weights that may point anywhere, and `special` distinct steps in order."""
    length = draw(st.integers(max(special, 1), 40))
    weights = draw(
        st.lists(st.sampled_from([1e-4, 0.01, 0.1, 1]), min_size=length, max_size=length)
    )
    steps = draw(st.sets(st.integers(1, length), min_size=special, max_size=special))
    return weights, sorted(steps)


def run(weights, outcome, rewrites=()):
    """`outcome` gets the set of steps that are in the tree."""
    tried = set()

    async def ask(upto, removed):
        tree = frozenset(range(1, upto + 1)) - removed
        tried.add(tree)
        return outcome(tree)

    timeline = Timeline(
        weights=dict(enumerate(weights, start=1)),
        rewrites=frozenset(rewrites),
        files={step: frozenset([f"{step}.py"]) for step in range(1, len(weights) + 1)},
    )
    return asyncio.run(Search(timeline, ask).run()), len(tried)


def fails_if(condition):
    return "fails" if condition else "passes"


@seeded
@given(histories(1))
def test_one_culprit_is_found_however_wrong_the_estimate_is(history):
    weights, (culprit,) = history

    proof, _ = run(weights, lambda tree: fails_if(culprit in tree))

    assert (proof.culprits, proof.both_ways) == ((culprit,), True)


def test_a_right_estimate_needs_two_experiments():
    weights = [0.001] * 60
    weights[16] = 0.9

    proof, experiments = run(weights, lambda tree: fails_if(17 in tree))

    assert (proof.culprits, experiments) == ((17,), 2)


@seeded
@given(histories(3), st.integers(0, 2), st.sampled_from(["unknown", "fails"]))
def test_a_broken_stretch_hides_no_culprit_before_inside_or_after_it(history, position, broken):
    weights, steps = history
    culprit = steps.pop(position)
    breaker, mender = steps

    def outcome(tree):
        return broken if (breaker in tree) != (mender in tree) else fails_if(culprit in tree)

    proof, _ = run(weights, outcome)

    assert (proof.culprits, proof.both_ways) == ((culprit,), True)


@seeded
@given(histories(3), st.sampled_from(["unknown", "fails"]))
def test_a_stretch_that_was_mended_on_the_same_lines_hides_no_culprit(history, broken):
    weights, (breaker, culprit, mender) = history

    def outcome(tree):
        if mender in tree and breaker not in tree:
            return "unknown"
        return broken if breaker in tree and mender not in tree else fails_if(culprit in tree)

    proof, _ = run(weights, outcome, [(breaker, mender)])

    assert proof.culprits == (culprit,)


@seeded
@given(histories(2))
def test_two_steps_that_fail_only_together_are_both_named(history):
    weights, (first, second) = history

    proof, _ = run(weights, lambda tree: fails_if({first, second} <= tree))

    assert (proof.culprits, proof.kind) == ((second, first), "together")


@seeded
@given(histories(2))
def test_two_steps_that_each_fail_it_are_both_named(history):
    weights, (first, second) = history

    proof, _ = run(weights, lambda tree: fails_if({first, second} & tree))

    assert (proof.culprits, proof.kind) == ((first, second), "each")


@seeded
@given(histories(3), st.booleans())
def test_after_broken_mended_broken_only_the_last_break_is_named(history, same_line):
    weights, (first, mender, second) = history

    def outcome(tree):
        if same_line and second in tree and (first in tree) != (mender in tree):
            return "unknown"
        return fails_if(second in tree or (first in tree and mender not in tree))

    rewrites = [(first, mender)] + same_line * [(first, second), (mender, second)]
    proof, _ = run(weights, outcome, rewrites)

    assert proof.culprits == (second,)


@seeded
@given(histories(2))
def test_a_new_test_that_exposes_an_earlier_fault_is_not_the_cause(history):
    weights, (culprit, writer) = history

    proof, _ = run(weights, lambda t: fails_if(culprit in t) if writer in t else "missing")

    assert proof.culprits == (culprit,)


@seeded
@given(histories(0))
def test_a_failure_that_was_always_there_has_no_culprit(history):
    assert run(history[0], lambda tree: "fails")[0] == FailedBefore()


@seeded
@given(histories(2))
def test_a_culprit_that_later_work_builds_on_is_proved_one_way(history):
    weights, (culprit, builder) = history

    def outcome(tree):
        return "unknown" if builder in tree and culprit not in tree else fails_if(culprit in tree)

    proof, _ = run(weights, outcome)

    assert (proof.culprits, proof.both_ways) == ((culprit,), False)


def test_where_no_other_tree_can_be_run_nobody_is_convicted():
    result, _ = run([1] * 6, lambda tree: "fails" if len(tree) == 6 else "unknown")

    assert isinstance(result, Narrowed)


@seeded
@given(histories(6), st.permutations(range(6)), st.booleans())
def test_the_halves_of_a_refactoring_are_never_named_beside_the_culprits(history, order, retouched):
    weights, steps = history
    steps = [steps[position] for position in order]
    first, second = sorted(steps[:2])
    guilty = {first} if retouched else {first, second}

    def outcome(tree):
        if retouched and second in tree and first not in tree:
            return "unknown"
        half_done = any((one in tree) != (other in tree) for one, other in (steps[2:4], steps[4:]))
        return fails_if(half_done or guilty & tree)

    result, _ = run(weights, outcome, [(first, second)] * retouched)

    assert set(result.culprits) == guilty
