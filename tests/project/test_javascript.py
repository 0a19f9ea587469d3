import subprocess
import sys

import pytest

from knockon.project.javascript import parse_script


def test_the_grammar_is_not_loaded_until_a_script_is_read():
    code = "import sys, knockon.daemon.build; print('tree_sitter_typescript' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("unit", ["(", "`${", "<a>{"])
def test_a_script_that_only_opens_brackets_is_broken(unit):
    assert parse_script(unit * 20_000, ".tsx") is None
