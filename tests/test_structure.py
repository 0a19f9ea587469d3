"""The rules in CONTRIBUTING.md that no linter knows."""

import ast
import graphlib
import re

import grimp
import pytest

from tests.support import structure
from tests.support.structure import PACKAGE, RULES, breaches

BREACHES = {
    structure.undescribed: '"""A module."""\nclass Cart: ...',
    structure.too_long: "\n" * 601,
    structure.foreign_assignments: "self.cart.total = 1",
    structure.multiplied_conditions: "ending = 's' * (count != 1)",
    structure.local_decoding: "text = content.decode('utf-8-sig')",
}


@pytest.mark.parametrize("rule", RULES)
def test_the_source_keeps_the_rule(rule):
    breach = BREACHES[rule]
    assert list(rule(PACKAGE / "cart.py", ast.parse(breach), breach))

    assert breaches(rule, sorted(PACKAGE.rglob("*.py"))) == []


def test_no_modules_import_each_other_in_a_cycle():
    graph = grimp.build_graph("knockon", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}

    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_the_files_that_a_reader_is_sent_to_exist():
    guides = {file: file.parent for file in PACKAGE.rglob("__init__.py")}
    guides[PACKAGE.parents[1] / "docs/architecture.md"] = PACKAGE
    named = [
        (folder, name)
        for guide, folder in guides.items()
        for name in re.findall(r"`([\w/]+\.py)`", guide.read_text())
    ]

    assert len(named) > 100
    assert [
        (folder, name)
        for folder, name in named
        if not ((folder / name).exists() or (PACKAGE / name).exists() or name.startswith("shop/"))
    ] == []
