import pytest

from knockon.schemas.observations import Answer, Sighting, fingerprint
from tests.support.benches import key, messages

PASSES = "def test_ok():\n    pass\n"
FAILS = "def test_bad():\n    assert 1 + 2 == 4\n"
ABSENT = Answer(presence="absent")


def test_a_failure_names_its_test_its_line_and_the_files_behind_it(make_bench):
    bench = make_bench(
        {
            "shop/__init__.py": "from .stock import count\ndef total(x):\n    return count(x)\n",
            "shop/stock.py": "def count(x):\n    return {}[x]\n",
            "tests/test_shop.py": (
                "import pytest, shop\n"
                "class TestTotal:\n"
                "    @pytest.mark.parametrize('x', ['a::b'])\n"
                "    def test_one(self, x):\n"
                "        shop.total(x)\n" + PASSES
            ),
        }
    )

    seen = bench.observe()

    assert seen.sightings == (
        Sighting(
            rule="failed",
            path="tests/test_shop.py",
            symbol="TestTotal.test_one",
            gist=fingerprint("TestTotal::test_one[a::b]"),
            subject="tests/test_shop.py::TestTotal::test_one[a::b]",
            line=5,
            message="KeyError: 'a::b'",
            detail=(
                "tests/test_shop.py:5: in test_one\n    shop.total(x)\n"
                "shop/__init__.py:3: in total\n    return count(x)\n"
                "shop/stock.py:2: in count\n    return {}[x]\n"
                "KeyError: 'a::b'"
            ),
            severity="high",
            related=("shop/stock.py", "shop/__init__.py"),
        ),
    )
    assert (seen.status, seen.tool) == ("complete", f"pytest {pytest.__version__}")
    assert seen.passed == {key("tests/test_shop.py::test_ok")}
    assert seen.measures[:3] == (("tests", 2), ("passed", 1), ("failed", 1))


OUTCOMES = """\
import pytest, unittest
@pytest.mark.xfail(strict=True, reason="known")
def test_strict(): pass
@pytest.fixture
def before(): raise OSError("no setup")
@pytest.fixture
def after():
    yield
    raise OSError("no teardown")
def test_setup(before): pass
def test_teardown(after): pass
def test_twice(after): assert 1 + 2 == 4
def test_fixture(absent): pass
def test_group(): raise ExceptionGroup("many", [ValueError("first")])
class TestOld(unittest.TestCase):
    def test_subtests(self):
        for n in (1, 2, 0):
            with self.subTest(n=n):
                self.assertEqual(n, 0)
def test_skipped(): pytest.skip()
@pytest.mark.xfail
def test_expected(): assert False
def test_deselected(): assert False
def helper():
    '''
    >>> 1 + 1
    3
    '''
"""


def test_every_kind_of_failure_is_one_sighting_and_a_skip_is_not_a_pass(make_bench):
    bench = make_bench({"test_a.py": OUTCOMES}, args=["-k", "not deselected", "--doctest-modules"])

    seen = bench.observe()

    first = {s.symbol: (s.message, s.line) for s in reversed(seen.sightings)}
    further = [(s.symbol, s.message) for s in seen.sightings if s.message != first[s.symbol][0]]
    assert further == [
        ("test_twice", "OSError: no teardown"),
        ("TestOld.test_subtests", "AssertionError: 2 != 0"),
    ]
    assert first == {
        "test_strict": ("[XPASS(strict)] known", 3),
        "test_setup": ("OSError: no setup", 5),
        "test_teardown": ("OSError: no teardown", 9),
        "test_twice": ("assert (1 + 2) == 4", 12),
        "test_fixture": ("fixture 'absent' not found", 13),
        "test_group": ("ValueError: first", 14),
        "TestOld.test_subtests": ("AssertionError: 1 != 0", 19),
        "test_a.helper": ("doctest '1 + 1': expected '3', got '2'", 25),
    }
    assert (len(seen.sightings), seen.passed) == (10, set())
    assert seen.not_run == {
        key(f"test_a.py::test_{name}") for name in ("skipped", "expected", "deselected")
    }


def test_files_that_do_not_load_are_reported_and_the_others_still_run(make_bench):
    bench = make_bench(
        {
            "lib.py": "def broken(:\n",
            "suite/deep/conftest.py": "raise KeyError('x')\n",
            "suite/deep/test_below.py": PASSES,
            "test_a.py": "\nimport lib\n",
            "test_b.py": "raise SystemExit(3)\n",
            "test_c.py": "import pytest\npytest.importorskip('not_installed')\n" + FAILS,
            "test_d.py": PASSES,
        }
    )

    seen = bench.observe()

    assert {s.subject: (s.rule, s.message, s.line, s.related) for s in seen.sightings} == {
        "suite/deep/conftest.py": ("collection", "KeyError: 'x'", 1, ()),
        "test_a.py": ("collection", "SyntaxError: invalid syntax (lib.py, line 1)", 2, ("lib.py",)),
        "test_b.py": ("collection", "SystemExit: 3", 1, ()),
    }
    assert (seen.status, seen.passed) == ("complete", {key("test_d.py::test_ok")})
    assert seen.unchecked == {
        *("suite/deep/conftest.py", "suite/deep/test_below.py"),
        *("test_a.py", "test_b.py", "test_c.py"),
    }
    assert bench.probe("suite/deep/conftest.py")[0].presence == "present"


@pytest.mark.parametrize(
    "conftest", ["raise KeyError('x')\n", "def pytest_configure():\n    raise KeyError('x')\n"]
)
def test_a_broken_conftest_is_a_sighting_that_a_probe_can_follow(make_bench, conftest):
    bench = make_bench({"conftest.py": conftest, "test_a.py": PASSES})

    seen = bench.observe()
    broken = bench.probe("conftest.py", "test_a.py::test_ok")
    bench.show({"conftest.py": ""})

    assert (seen.status, messages(seen)) == ("partial", {"conftest.py": "KeyError: 'x'"})
    assert "test_a.py" in seen.unchecked
    assert broken == [
        Answer(presence="present", note="KeyError: 'x'"),
        Answer(presence="unknown", note="conftest.py does not load: KeyError: 'x'"),
    ]
    assert bench.probe("conftest.py", "test_a.py::test_ok") == [ABSENT, ABSENT]


def test_a_probe_tells_a_missing_test_from_one_that_could_not_run(make_bench):
    skips = "import pytest\ndef test_skip():\n    pytest.skip()\n"
    bench = make_bench({"test_a.py": PASSES + FAILS + skips, "test_b.py": "1 / 0\n" + PASSES})
    cause = "ZeroDivisionError: division by zero"
    expected = {
        "test_a.py::test_bad": Answer(presence="present", note="assert (1 + 2) == 4"),
        "test_a.py::test_ok": ABSENT,
        "test_a.py::test_skip": Answer(
            presence="unknown", skipped=True, note="It was skipped, deselected or expected to fail"
        ),
        "test_a.py::test_gone": Answer(
            presence="unknown", missing=True, note="test_a.py has no such test"
        ),
        "test_b.py::test_ok": Answer(presence="unknown", note=f"test_b.py does not load: {cause}"),
        "test_c.py::test_ok": Answer(
            presence="unknown", missing=True, note="test_c.py is not there"
        ),
        "test_a.py": ABSENT,
        "test_b.py": Answer(presence="present", note=cause),
        "test_c.py": ABSENT,
    }

    assert bench.probe(*expected) == list(expected.values())


@pytest.mark.parametrize("args", [[], ["tests"], ["tests/test_a.py", "tests/test_b.py"]])
def test_a_probe_loads_and_runs_nothing_but_what_is_wanted(make_bench, tmp_path, args):
    touch = f"open({str(tmp_path / 'touched')!r}, 'w').close()\n"
    files = {"tests/test_a.py": f"{PASSES}def test_other():\n    {touch}", "tests/test_b.py": touch}
    bench = make_bench(files | {"tests/__init__.py": ""}, args=args, writable=[str(tmp_path)])

    assert bench.probe("tests/test_a.py::test_ok") == [ABSENT]
    assert not (tmp_path / "touched").exists()


def test_a_same_size_edit_is_seen_at_once_and_so_is_its_undoing(make_bench):
    bench = make_bench({"test_a.py": "import lib\ndef test_it():\n    assert lib.N == 1\n"})
    presences = []

    for number in (1, 2, 1):
        bench.show({"lib.py": f"N = {number}\n"})
        presences.append(bench.probe("test_a.py::test_it")[0].presence)

    assert presences == ["absent", "present", "absent"]


def test_reports_are_bounded_and_never_name_the_mirror(make_bench):
    bench = make_bench(
        {
            "test_a.py": (
                "import pytest\n"
                "@pytest.mark.parametrize('path', [__file__])\n"
                "def test_path(path):\n    open(path + '.gone')\n"
                "def test_loud():\n    print('x' * 10**7)\n    raise ValueError('y' * 10**7)\n"
                "def test_deep():\n    test_deep()\n"
            )
        }
    )

    seen = bench.observe()

    node_id = f"test_a.py::test_path[{bench.workspace}/test_a.py]"
    assert messages(seen)[node_id].endswith("No such file or directory: 'test_a.py.gone'")
    assert bench.probe(node_id)[0].presence == "present"
    assert str(bench.mirror.root) not in repr(seen)
    assert len(seen.sightings) == 3
    assert all(len(s.message) <= 300 and len(s.detail) < 4000 for s in seen.sightings)


def test_the_projects_options_neither_cut_the_run_short_nor_write_files(make_bench, tmp_path):
    out = tmp_path / "project" / "out"
    options = f"-x --sw --lf --pdb -p xdist.plugin -n 2 --junitxml={out}/j.xml --basetemp={out}"
    config = f"[pytest]\naddopts = {options}\ncache_dir = {out}\nlog_file = {out}.log\n"
    last = (
        "def test_last(tmp_path, cache, worker_id):\n    cache.set('a', 1)\n    assert 0, worker_id"
    )
    bench = make_bench({"pytest.ini": config, "test_a.py": FAILS + PASSES + last})

    seen = bench.observe()

    assert messages(seen) == {
        "test_a.py::test_bad": "assert (1 + 2) == 4",
        "test_a.py::test_last": "AssertionError: master",
    }
    assert not list(bench.workspace.glob("out*"))


def test_order_and_hashes_are_the_same_in_every_process(make_bench):
    bench = make_bench(
        {
            "conftest.py": (
                "import random\ndef pytest_collection_modifyitems(items):\n"
                "    random.shuffle(items)\n"
            ),
            "test_a.py": (
                "import pytest\n@pytest.mark.parametrize('n', range(12))\n"
                "def test_it(n):\n    raise ValueError(hash('text'))\n"
            ),
        }
    )

    first = bench.observe()
    bench.runner.run(bench.observer.close())

    assert len(first.sightings) == 12
    assert bench.observe().sightings == first.sightings


def test_a_project_without_tests_is_skipped_but_zero_tests_is_never_a_pass(make_bench):
    bench = make_bench({"lib.py": ""})
    remedy = (
        "Check the project's pytest configuration, or name the tests with args under "
        "[observers.pytest] in knockon.toml."
    )

    assert bench.observe().status == "skipped"
    bench.show({"test_a.py": ""})
    empty = bench.observe()
    bench.show({"test_a.py": "import pytest\n@pytest.mark.skip\n" + PASSES})
    silenced = bench.observe()

    assert (empty.status, empty.note) == ("unknown", f"pytest found no test to run. {remedy}")
    assert silenced.status == "unknown"
    assert silenced.note == f"pytest skipped or deselected every test. {remedy}"


def test_tests_with_names_of_the_projects_choosing_are_found(make_bench):
    bench = make_bench({"tox.ini": "[pytest]\npython_files = check*.py\n", "checks.py": FAILS})

    assert list(messages(bench.observe())) == ["checks.py::test_bad"]


def test_a_bad_option_is_unknown_with_its_cause(make_bench):
    seen = make_bench({"test_a.py": PASSES}, args=["--no-such"]).observe()

    assert seen.status == "unknown"
    assert seen.note == (
        "pytest could not run the tests: unrecognized arguments: --no-such. Check the project's "
        "pytest configuration, and args under [observers.pytest] in knockon.toml."
    )


def test_an_environment_without_pytest_is_unknown_with_a_remedy(make_bench):
    bench = make_bench({"test_a.py": PASSES}, packages=False)

    seen = bench.observe()

    assert (seen.status, seen.note) == ("unknown", bench.describe())
    assert seen.note == (
        f"pytest is not installed for {bench.workspace}/.venv/bin/python. Install it there, or "
        'set python = "..." in knockon.toml and restart Knockon. If the tests have another '
        "runner, such as Django's, name that under [[observers.command]], and set "
        'skip = ["pytest"] under [observers].'
    )
