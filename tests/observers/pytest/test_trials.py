import pytest

from tests.observers.pytest.calls import predecessors, trial

# The allowance for repeats is at least what collecting took, whatever the machine's load.
ROOMY = "import time\ntime.sleep(0.7)\n"


def summary(answer):
    return answer.presence, answer.runs, answer.mixed


def test_each_repeat_starts_from_a_fresh_state_with_its_own_random_draws(make_bench, tmp_path):
    draws = tmp_path / "draws"
    source = (
        f"{ROOMY}import random\nseen = []\n"
        "def test_fresh(tmp_path_factory):\n"
        "    (tmp_path_factory.getbasetemp() / 'mine').mkdir()\n"
        "    seen.append(1)\n"
        f"    with open({str(draws)!r}, 'a') as file: print(random.random(), file=file)\n"
        "    assert seen == [1]\n"
        "def test_fails():\n"
        "    assert 0\n"
    )
    bench = make_bench({"test_a.py": source}, writable=[str(tmp_path)])

    answers = trial(bench, "test_a.py::test_fresh", "test_a.py::test_fails", repeats=3)

    assert bench.observer.traits.tests is bench.observer
    assert list(map(summary, answers)) == [("absent", 3, False), ("present", 3, False)]
    assert len(set(draws.read_text().split())) == 3


@pytest.mark.parametrize("trouble", ["assert 0", "os._exit(0)", "time.sleep(600)"])
def test_repeats_stop_at_the_first_that_disagrees(make_bench, trouble):
    source = (
        "import os, time\n"
        "def test_once():\n"
        "    if os.path.exists('ran'):\n"
        f"        {trouble}\n"
        "    open('ran', 'w').close()\n"
    )
    bench = make_bench({"test_a.py": ROOMY + source}, test_timeout_s=1.5)

    (answer,) = trial(bench, "test_a.py::test_once", repeats=5)

    assert summary(answer) == ("absent", 2, True)


def test_a_test_runs_once_where_copies_would_mislead_or_cost_too_much(make_bench):
    passes = "def test_ok():\n    pass\n"
    files = {
        "test_draws.py": "import random\nLUCK = random.random()\n" + passes,
        "test_dice.py": "import random\nDICE = random.Random()\n" + passes,
        "test_thread.py": "import threading\nthreading.Timer(600, print).start()\n" + passes,
        "test_crash.py": "import os\ndef test_ok():\n    os._exit(3)\n",
    }
    bench = make_bench(files)

    answers = [trial(bench, f"{path}::test_ok", repeats=5)[0] for path in files]

    assert list(map(summary, answers)) == [("absent", 1, False)] * 3 + [("present", 1, False)]
    assert answers[-1].note == "The interpreter exited with code 3."


def test_earlier_tests_run_first_and_their_results_do_not_count(make_bench):
    bench = make_bench(
        {
            "state.py": "dirt = []\n",
            "test_a.py": "import state\ndef test_clean():\n    assert not state.dirt\n",
            "test_b.py": "import state\ndef test_soils():\n    state.dirt.append(1)\n    1 / 0\n",
        }
    )
    after = ["test_b.py::test_soils", "test_b.py::test_gone", "test_gone.py::test_gone"]

    assert trial(bench, "test_a.py::test_clean")[0].presence == "absent"
    assert trial(bench, "test_a.py::test_clean", after=after)[0].presence == "present"
    assert predecessors(bench, "test_b.py::test_soils") == ["test_a.py::test_clean"]
    assert predecessors(bench, "test_b.py::test_gone") == []


def test_a_trace_names_the_functions_and_files_that_each_test_uses(make_bench):
    bench = make_bench(
        {
            "rates.txt": "2",
            "early.txt": "",
            "shop.py": (
                "import threading\n"
                "def load(name): return open(name).read()\n"
                "def early(): open('early.txt').close()\n"
                "def unused(): pass\n"
                "class Cart:\n"
                "    def total(self):\n"
                "        def inner(): return [n for n in (1, 2)]\n"
                "        thread = threading.Thread(target=inner)\n"
                "        thread.start(), thread.join()\n"
                "early()\n"
            ),
            "test_a.py": (
                "import pytest, shop\n"
                "@pytest.fixture(scope='module')\n"
                "def rate(): return shop.load('rates.txt')\n"
                "def test_first(rate): shop.Cart().total()\n"
                "def test_second(rate): assert 0\n"
            ),
        }
    )

    first, second = trial(bench, "test_a.py::test_first", "test_a.py::test_second", trace=True)

    both = {("shop.py", "early"), ("early.txt", ""), ("test_a.py", "rate")}
    both |= {("shop.py", "load"), ("rates.txt", "")}
    cart = {("shop.py", "Cart.total"), ("shop.py", "Cart.total.inner")}
    assert first.reached == {*both, *cart, ("test_a.py", "test_first")}
    assert second.reached == {*both, ("test_a.py", "test_second")}
    assert trial(bench, "test_a.py::test_first")[0].reached is None


def test_tracing_is_invisible_to_tests_that_trace_and_profile(make_bench):
    source = (
        "import cProfile, sys\n"
        "def work(): pass\n"
        "def test_tools():\n"
        "    assert (sys.gettrace(), sys.getprofile()) == (None, None)\n"
        "    for install in (sys.settrace, sys.setprofile):\n"
        "        calls = []\n"
        "        install(lambda frame, event, arg: calls.append(frame.f_code.co_name))\n"
        "        work()\n"
        "        install(None)\n"
        "        assert 'work' in calls\n"
        "    with cProfile.Profile() as profile:\n"
        "        work()\n"
        "    assert profile.getstats()\n"
    )
    bench = make_bench({"test_a.py": source})

    assert trial(bench, "test_a.py::test_tools", trace=True)[0].presence == "absent"


def test_a_test_that_a_plugin_renames_is_still_found(make_bench):
    conftest = (
        "import pytest\n"
        "def pytest_pycollect_makeitem(collector, name, obj):\n"
        "    if name == 'test_plain':\n"
        "        return pytest.Function.from_parent(collector, name='fancy', callobj=obj)\n"
    )
    bench = make_bench({"conftest.py": conftest, "test_a.py": "def test_plain():\n    assert 0\n"})

    assert trial(bench, "test_a.py::fancy")[0].presence == "present"


def test_going_to_and_fro_between_versions_of_a_large_module_runs_the_right_one(make_bench):
    bench = make_bench({"test_a.py": "import lib\ndef test_one():\n    assert lib.N == 1\n"})
    notes = []

    for number in (1, 2, 1, 3, 2):
        bench.show({"lib.py": f"N = {number}\n" + "# Padding.\n" * 1000})
        notes.append(trial(bench, "test_a.py::test_one")[0].note)

    assert notes == ["", "assert 2 == 1", "", "assert 3 == 1", "assert 2 == 1"]


def test_a_warning_from_compiling_a_pattern_reaches_every_run(make_bench):
    source = (
        "import re, warnings\n"
        "with warnings.catch_warnings(record=True) as caught:\n"
        "    warnings.simplefilter('always')\n"
        "    re.compile('[[a]')\n"
        "def test_warned():\n"
        "    assert caught\n"
    )
    bench = make_bench({"test_a.py": source})

    answers = [trial(bench, "test_a.py::test_warned")[0].presence for _ in range(2)]

    assert answers == ["absent", "absent"]
