"""Nothing that `interface.txt` lists has gone, or changed in a way that breaks."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

import knockon
from tests.compatibility import promises
from tests.compatibility.answered import answered
from tests.compatibility.declared import declared

FROM_A_DAEMON = ("json ", "metric ")


def released(*, from_a_daemon):
    listing = promises.read().items()
    chosen = {k: value for k, value in listing if k.startswith(FROM_A_DAEMON) == from_a_daemon}
    assert chosen
    return chosen


def test_released_names_commands_routes_settings_and_records_are_all_kept():
    assert promises.broken(released(from_a_daemon=False), declared()) == []


@pytest.mark.daemon
def test_released_json_fields_and_metrics_are_all_kept(tmp_path):
    assert promises.broken(released(from_a_daemon=True), answered(tmp_path)) == []


@pytest.mark.parametrize(
    ("subject", "then", "now", "is_kept"),
    [
        ("setting wait_s", "number = 5", "number = 6", False),
        ("route daemon /v1/wait POST role", "agent", "operator", False),
        ("json log [] has", "id tool", "id input tool", True),
        ("json log [] has", "id tool", "id name", False),
        ("command knockon undo requires", "argument-1", "", True),
        ("command knockon undo requires", "argument-1", "--note argument-1", False),
        ("python f signature", "(a, *, b=1)", "(a, c=2, *, d=3, b=1)", True),
        ("python f signature", "(a, *, b)", "(a=1, b=2)", True),
        ("python f signature", "(a, *, b=1)", "(a, *, b=2)", False),
        ("python f signature", "(a, *, b=1)", "(a, *, b=1, c)", False),
        ("python f signature", "(a, b)", "(b, a)", False),
        ("python f signature", "(a, b=1)", "(a, *, b=1)", False),
        ("python f signature", "(a)", "(a, /)", False),
        ("python f signature", "(*a)", "()", False),
        ("python f signature", "(a)", "async (a)", False),
    ],
)
def test_only_changes_that_a_user_cannot_notice_are_let_through(subject, then, now, is_kept):
    assert (promises.broken({subject: then}, {subject: now}) == []) == is_kept
    assert promises.broken({subject: then}, {}) == [f"{subject} was `{then}`, and is gone"]


def test_type_checkers_are_told_of_the_very_objects_that_the_package_loads():
    stub = ast.parse(Path(knockon.__file__).with_suffix(".pyi").read_text()).body
    (listed,) = (ast.literal_eval(node.value) for node in stub if isinstance(node, ast.Assign))

    told = {
        alias.name: getattr(import_module(node.module), alias.name)
        for node in stub
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }

    assert listed == knockon.__all__
    assert told == {name: getattr(knockon, name) for name in knockon.__all__}
