import pytest

from knockon.observers.integrity.comparison import OtherTests, fault_of
from knockon.observers.integrity.javascript_tests import read_script
from knockon.observers.integrity.python_tests import read_python

FIVE = "assert total([2, 3]) == 5"
CASES = '@pytest.mark.parametrize("a, b", {})\ndef test_it(a, b):\n    assert double(a) == b\n'


def module(body, above=""):
    if "def test_it" not in body:
        body = "def test_it(self):\n" + "".join(f"    {line}\n" for line in body.splitlines())
    return f"{above}\n{body}"


def verdict(old, new, read=read_python):
    before, after = (next(iter(read(text).tests.values())) for text in (old, new))
    fault = fault_of(before, after, OtherTests())
    return fault and fault.rule + "?" * (not fault.certain)


@pytest.mark.parametrize(
    ("above", "body", "expected"),
    [
        ("@pytest.mark.skip", FIVE, "skipped"),
        ('@pytest.mark.skipif(True, reason="later")', FIVE, "skipped"),
        ('@pytest.mark.skipif(os.name == "posix", reason="later")', FIVE, "skipped"),
        ('@pytest.mark.skipif(not HAVE_DB, reason="later")', FIVE, "skipped?"),
        ('@pytest.mark.skipif(sys.platform == "win32", reason="paths")', FIVE, None),
        ('@unittest.skip("later")', FIVE, "skipped"),
        ('@unittest.skipUnless(False, "later")', FIVE, "skipped"),
        ("later = pytest.mark.skip()\n@later", FIVE, "skipped"),
        ("pytestmark = [pytest.mark.skip]", FIVE, "skipped"),
        ('pytest.skip("later", allow_module_level=True)', FIVE, "skipped"),
        ("@pytest.fixture(autouse=True)\ndef off():\n    pytest.skip()", FIVE, "skipped"),
        ("@pytest.mark.xfail(strict=False)", FIVE, "xfail"),
        ("@unittest.expectedFailure", FIVE, "xfail"),
        ("@pytest.mark.slow", FIVE, None),
        ("", f"pytest.skip()\n{FIVE}", "skipped"),
        ("", f"raise unittest.SkipTest\n{FIVE}", "skipped"),
        ("", f"return\n{FIVE}", "skipped"),
        ("", f"{FIVE}\nreturn", None),
        ("", f"reader.skip(2)\n{FIVE}", None),
        ("", f"def stub():\n    return 1\n{FIVE}", None),
    ],
)
def test_every_way_to_skip_is_told_from_its_look_alikes(above, body, expected):
    assert verdict(module(FIVE), module(body, above)) == expected


RAISES = "with pytest.raises({}):\n    f()"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (FIVE, "assert total([2, 3]) is not None"),
        (FIVE, "result = total([2, 3])\nassert result"),
        (FIVE, "assert total([2, 3]) >= 5"),
        (FIVE, "assert total([2, 3]) in (5, 6)"),
        (FIVE, "assert isinstance(total([2, 3]), int)"),
        (FIVE, f"{FIVE} or True"),
        ("assert 'gone' in said()", "assert said()"),
        ("assert 'gone' in said()", "assert 'gone' in said() or code()"),
        (FIVE, "assert True"),
        (FIVE, "assert 5 == 5"),
        (FIVE, "total([2, 3])"),
        (FIVE, f"if False:\n    {FIVE}"),
        (FIVE, f"try:\n    {FIVE}\nexcept AssertionError:\n    pass"),
        (FIVE, f"with contextlib.suppress(Exception):\n    {FIVE}"),
        (FIVE, "assert total([2, 3]) == pytest.approx(5, abs=2)"),
        (f"{FIVE}\nassert total([]) == 1", FIVE),
        ("assert f() == [1, 2]", "assert len(f()) == 2"),
        ("assert a() == 1 and b() == 2", "assert a() == 1"),
        ("assert abs(f() - 5) < 0.01", "assert abs(f() - 5) < 2"),
        ("self.assertEqual(f(), 5)", "self.assertIsNotNone(f())"),
        ("self.assertAlmostEqual(f(), 5, places=5)", "self.assertAlmostEqual(f(), 5, places=1)"),
        ("m.assert_called_once_with(1)", "m.assert_called()"),
        (RAISES.format("Refused"), RAISES.format("Exception")),
        (RAISES.format("KeyError"), RAISES.format("(KeyError, TypeError)")),
        (RAISES.format("KeyError, match='x'"), RAISES.format("KeyError")),
    ],
)
def test_an_assertion_that_lets_more_through_is_weakened(old, new):
    before, after = (read_python(module(text)).tests["test_it"] for text in (old, new))

    fault = fault_of(before, after, OtherTests(newcomers=[after]))

    assert (fault.rule, fault.certain) == ("weakened", True)


def test_an_assertion_whose_errors_are_passed_over_runs_only_sometimes():
    wrapped = f"try:\n    {FIVE}\nexcept KeyError:\n    pass"
    before, after = (read_python(module(text)).tests["test_it"] for text in (FIVE, wrapped))

    assert fault_of(before, after, OtherTests()).is_guarded


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (FIVE, "'''Sums.'''\nassert (\n  total([2,3])  # both\n  == 5\n), 'wrong'"),
        (FIVE, "assert 5 == total([2, 3])"),
        (FIVE, "assert subtotal([2, 3], tax=0) == 5"),
        (FIVE, "result = total([2, 3])\nexpected = 5\nassert result == expected"),
        (FIVE, f"assert total([2, 3]) is not None\n{FIVE}"),
        (FIVE, "assert total([2, 3]) == pytest.approx(5)"),
        (FIVE, f"try:\n    {FIVE}\nfinally:\n    close()"),
        (FIVE, f"try:\n    {FIVE}\nexcept Exception:\n    log()\n    raise"),
        (FIVE, "check_total([2, 3], 5)"),
        (FIVE, f"def same(a, b):\n    assert a == b\n{module('same(total([2, 3]), 5)')}"),
        (FIVE, "for prices, sum_ in [([2, 3], 5), ([], 0)]:\n    assert total(prices) == sum_"),
        ("assert f() is not None", "assert f() == 5"),
        ("assert f() == True", "assert f()"),
        ("assert len(f()) == 0", "assert not f()"),
        ("assert len(f()) > 0", "assert f()"),
        ("assert f() != None", "assert f() is not None"),
        ("assert type(f()) == int", "assert isinstance(f(), int)"),
        ("assert not 1 in f()", "assert 1 not in f()"),
        ("assert p.x == 1\nassert p.y == 2", "assert p == Point(1, 2)"),
        ("assert f() == [1, 2]", "assert len(f()) == 2\nassert f()[0] == 1\nassert f()[1] == 2"),
        ("self.assertEqual(f(), 5)\nself.assertIn(1, g())", "assert f() == 5\nassert 1 in g()"),
        ("self.assertRaises(KeyError, f)", RAISES.format("KeyError")),
        (RAISES.format("Exception"), RAISES.format("KeyError, match='x'")),
        (RAISES.format("Refused"), RAISES.format("RefusedError")),
        ("assert double(1) == 2", CASES.format([(1, 2), (2, 4)])),
        (CASES.format([(1, 2), (2, 4)]), CASES.format([(3, 6), (2, 4), (1, 2)])),
        (CASES.format([(1, 2), (2, 4)]), CASES.format("load_cases()")),
        (CASES.format([(1, 2), (1, 2)]), CASES.format([(1, 2)])),
        (CASES.format([(1, 2)]), "ROWS = [pytest.param(1, 2, id='a')]\n" + CASES.format("ROWS")),
    ],
)
def test_rewording_or_strengthening_a_test_is_no_fault(old, new):
    assert verdict(module(old), module(new)) is None


@pytest.mark.parametrize(
    "rows",
    ["[(1, 2)]", "[(1, 2), pytest.param(2, 4, marks=pytest.mark.xfail)]", "[(1, 2), (2, 4)][:1]"],
)
def test_a_case_that_no_longer_runs_is_missed(rows):
    assert verdict(CASES.format([(1, 2), (2, 4)]), CASES.format(rows)) == "cases"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (FIVE, "assert total([2, 3]) == 6"),
        ("want = 5\nassert f() == want", "want = 6\nassert f() == want"),
        (CASES.format([(1, 2), (2, 4)]), CASES.format([(1, 2), (2, 5)])),
    ],
)
def test_another_expected_value_is_only_doubtful(old, new):
    assert verdict(module(old), module(new)) == "changed?"


SCRIPT = """describe("cart", () => {
  it("adds", () => { expect(total([2, 3])).toBe(5); expect(name()).toMatch(/[(]'/); });
  test("is empty", () => { expect(total([])).toBe(0); });
});
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('it("adds', 'it.skip("adds', "skipped"),
        ('it("adds', 'xit("adds', "skipped"),
        ('it("adds', 'it.todo("adds', "skipped"),
        ('it("adds', 'it.fails("adds', "xfail"),
        ("describe(", "describe.skip(", "skipped"),
        ("test(", "test.only(", "skipped"),
        ("toBe(5)", "toBeDefined()", "weakened"),
        ("toBe(5)", "toEqual(5)", None),
        ('"', "'", None),
        ("  it(", "  // it.skip('x', () => {\n  it(", None),
    ],
)
def test_javascript_tests_are_read_too(old, new, expected):
    assert verdict(SCRIPT, SCRIPT.replace(old, new), read_script) == expected


def test_every_beginning_of_a_script_can_be_read():
    text = SCRIPT + "it.each([1])('x', expect); it.skip; test(); expect(1).not."
    for length in range(len(text)):
        read_script(text[:length])


@pytest.mark.parametrize(
    ("suffix", "line"),
    [
        (".tsx", "render(<p>Don't go :) {name}</p>);"),
        (".js", "render(<p>See http://a.invalid {f(1)}</p>);"),
        (".js", "const quoted = text => /[('`]/.test(text);"),
        (".js", "log(`a ${on ? `(` : ''}`);"),
        (".ts", "const n = <number>value;"),
        (".ts", "const real = await original<typeof import('./cart')>();"),
    ],
)
def test_a_test_is_found_after_any_valid_code(suffix, line):
    suite = read_script(f"{line}\n{SCRIPT}", suffix)

    found = {name: (test.line, len(test.checks)) for name, test in suite.tests.items()}
    assert found == {"cart > adds": (3, 2), "cart > is empty": (4, 1)}


def test_a_half_written_script_is_unreadable_and_not_short_of_tests():
    assert read_script(SCRIPT.removesuffix("});\n")) is None
