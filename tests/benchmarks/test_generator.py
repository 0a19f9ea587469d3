import ast
import random

import pytest

from benchmarks.attribution.__main__ import schedule
from benchmarks.attribution.cases import EDIT_CASES
from benchmarks.support.checkouts import RELEASES, Release
from benchmarks.support.faults import mutations
from benchmarks.support.harmless import Editor
from benchmarks.support.splices import Splice, parse, render

SOURCE = '''\
def clip(values, limit):
    """Keep the small ones: é."""
    kept = []
    for value in values:
        if value is not None and value < limit:
            kept.append(value)
        elif value:
            limit = limit + 1
    count = len(kept)
    return f"{count}é", kept
'''.encode()
FILES = {"clip.py": SOURCE, "README.md": b"# Clip\n"}


def clip(content):
    names = {}
    exec(content, names)
    return names["clip"]([1, None, 9, 5, 0], 5)


def draw(seed, taken=()):
    places = {"files": list(FILES), "imported": ["clip.py"], "reached": ["clip.py:1"]}
    return Editor(FILES.get, random.Random(seed), taken=taken, **places).draw(24)


@pytest.mark.parametrize("seed", range(10))
def test_harmless_edits_change_the_code_but_neither_its_result_nor_a_faults(seed):
    source = parse("clip.py", SOURCE)
    fault = random.Random(seed).choice(list(mutations(source, source.functions[1])))
    splices = [splice for edit in draw(seed, [fault]) for splice in edit.splices]

    def result(chosen):
        try:
            return clip(render(chosen, FILES.get)["clip.py"])
        except TypeError:
            return "raised"

    assert ast.dump(ast.parse(render(splices, FILES.get)["clip.py"])) != ast.dump(source.tree)
    assert result(splices) == clip(SOURCE)
    assert result([fault, *splices]) == result([fault])


def test_a_seed_fixes_the_edits():
    assert draw(1) == draw(1) != draw(2)


def test_a_reverted_splice_leaves_the_released_text():
    splice = Splice("README.md", 2, 6, "Other")

    assert render([splice], FILES.get) == {"README.md": b"# Other\n"}
    assert render([splice, splice.reverted(FILES.get)], FILES.get) == {"README.md": b"# Clip\n"}


def test_every_case_meets_every_package_and_a_quarter_are_plain():
    tickets = schedule(120, [], [Release(pin) for pin in RELEASES])

    assert len({(each.case, each.release) for each in tickets}) == len(EDIT_CASES) * len(RELEASES)
    assert sum(each.case == "plain" for each in tickets) == 30
