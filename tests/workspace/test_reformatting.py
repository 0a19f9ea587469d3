"""Which changes are a formatter's."""

import pytest

from knockon.workspace.diff.reformatting import reshaped, unformatted


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("a.py", "f(a,b = 'x')\n", 'f(\n    a,\n    b="x",\n)\n'),
        ("a.py", "x = a and \\\n  b\n", "x = (\n    a\n    and b\n)\n"),
        ("a.py", "from m import a\n", "from m import (\n    a,\n)\n"),
        ("a.py", "for (k, v) in U'it\\'s': pass #why\n", 'for k, v in "it\'s":\n    pass  # why\n'),
        ("a.js", "const f = x => ({'a': /[`']/})\n", "const f = (x) => ({\n  a: /[`']/,\n});\n"),
        ("a.tsx", "return <A b='c'/>\n", 'return (\n  <A\n    b="c"\n  />\n);\n'),
    ],
)
def test_the_same_code_in_another_shape_is_recognised(path, old, new):
    (group,) = reshaped(path, old.encode(), new.encode())

    assert group.hunk == (0, old.count("\n"), 0, new.count("\n"))


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("a.py", "x = a + b * c", "x = (a + b) * c"),
        ("a.py", "x = (a)", "x = (a,)"),
        ("a.py", "x = a[b]", "x = a[b,]"),
        ("a.py", "f(a, b)", "f((a, b))"),
        ("a.py", "x = 'a b'", "x = 'a  b'"),
        ("a.py", "x = '''a b'''", "x = '''a\nb'''"),
        ("a.py", "x = 1", "x = 1  # Checked."),
        ("a.js", "x = a || b && c", "x = (a || b) && c"),
        ("a.js", "x = /a +b/", "x = /a+b/"),
        ("a.js", "x = [a,]", "x = [a,,]"),
        ("a.txt", "one two", "one\ntwo"),
    ],
)
def test_a_change_of_meaning_is_no_formatting(path, old, new):
    assert reshaped(path, old.encode(), new.encode()) == []


def test_only_the_edits_own_lines_lose_their_formatting():
    before, after = b"a='a'\nb='b'\nc='c'\n", b"a='a'\nb=f('B')\nc='c'\n"
    now = b'a = "a"\nb = 0\nb = f(\n    "B",\n)\nc = "later"\n'

    assert unformatted("a.py", before, after, now) == b'a = "a"\nb = 0\nb=f(\'B\')\nc = "later"\n'


def test_a_python_line_that_was_put_in_a_block_stays_in_it():
    now = b"if ready:\n    start()\n    stop()\n"

    assert unformatted("a.py", b"", b"stop()\n", now) == now
