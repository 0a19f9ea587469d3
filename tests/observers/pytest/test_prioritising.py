import asyncio

import pytest

from knockon.observers.pytest.observer import PytestObserver
from knockon.project.project import Project
from knockon.schemas.observations import Observation
from knockon.schemas.settings.root import Config
from tests.observers.pytest.calls import look_ahead, predecessors
from tests.support.benches import key, messages, without_past

NOTHING_DUE = Observation(status="partial")
SHOP = (
    "RATE = 2\n\n"
    "def add(a, b):\n    return a + b\n\n"
    "def scale(a):\n    return a * RATE\n\n"
    "def motto():\n    return open('motto.txt').read()\n"
)
PROJECT = {
    "shop.py": SHOP,
    "motto.txt": "thrift",
    "README.md": "",
    "test_add.py": "import shop\ndef test_add():\n    assert shop.add(1, 2) == 3\n",
    "test_rest.py": (
        "import pytest, shop\n"
        "class TestScale:\n"
        "    @pytest.fixture\n"
        "    def one(self): return 1\n"
        "    @pytest.mark.parametrize('n', [0, 1])\n"
        "    def test_scale(self, one, n): assert shop.scale(n * one) == 2 * n\n"
        "def test_motto():\n    assert shop.motto() == 'thrift'\n"
    ),
}
ADD, MOTTO = "test_add.py::test_add", "test_rest.py::test_motto"
SCALE = [f"test_rest.py::TestScale::test_scale[{n}]" for n in (0, 1)]
BROKEN_ADD = {"shop.py": SHOP.replace("a + b", "a - b")}


def keys(*node_ids):
    return set(map(key, node_ids))


def restart(bench):
    bench.runner.run(bench.observer.close())
    bench.observer = without_past(PytestObserver, Project(bench.workspace, Config(), bench.scratch))


@pytest.fixture
def shop(make_bench):
    bench = make_bench(PROJECT)
    assert bench.observe().passed == keys(ADD, MOTTO, *SCALE)
    return bench


def test_only_the_tests_that_reach_a_change_run_and_only_once(shop):
    harmless = {"shop.py": SHOP.replace("a * RATE", "RATE * a")}

    assert look_ahead(shop, {"shop.py": f"# A shop.\n{SHOP}", "README.md": "Hi"}) == NOTHING_DUE
    seen = look_ahead(shop, harmless)
    assert (seen.status, seen.note, seen.passed) == ("partial", "", keys(*SCALE))
    assert look_ahead(shop) == NOTHING_DUE
    assert look_ahead(shop, {"shop.py": SHOP}).passed == keys(*SCALE)


def test_a_failure_is_found_behind_a_function_a_constant_a_data_file_or_a_new_test(shop):
    new_test = PROJECT["test_add.py"] + "def test_new():\n    assert 0\n"
    for change, culprit in [
        (BROKEN_ADD, ADD),
        ({"shop.py": SHOP.replace("RATE = 2", "RATE = 3")}, SCALE[1]),
        ({"motto.txt": "waste"}, MOTTO),
        ({"test_add.py": new_test}, "test_add.py::test_new"),
        ({"shop.py": SHOP + "import nowhere\n"}, "test_"),
    ]:
        seen = look_ahead(shop, PROJECT | change)

        assert (seen.status, seen.note) == ("partial", "")
        assert [subject[: len(culprit)] for subject in messages(seen)] == [culprit]


def test_a_whole_run_learns_where_changed_code_now_leads(shop):
    helped = SHOP.replace("a + b", "plus(a, b)") + "\ndef plus(a, b):\n    return b + a\n"
    assert look_ahead(shop, {"shop.py": helped}, whole=True).status == "complete"

    assert look_ahead(shop, {"shop.py": helped.replace("b + a", "0 + b + a")}).passed == keys(ADD)
    assert list(messages(look_ahead(shop, {"motto.txt": "waste"}))) == [MOTTO]


def test_changes_of_unknown_reach_make_every_test_due(shop):
    for change in ({"conftest.py": "import os\n"}, {"pytest.ini": "[pytest]\n"}):
        assert look_ahead(shop, change).passed == keys(ADD, MOTTO, *SCALE)


def test_a_failure_is_news_until_it_is_known_and_is_tried_when_it_may_be_mended(shop):
    assert list(messages(look_ahead(shop, BROKEN_ADD))) == [ADD]
    assert list(messages(look_ahead(shop))) == [ADD]
    assert look_ahead(shop, known=[ADD]) == NOTHING_DUE
    assert look_ahead(shop, {"shop.py": SHOP}, known=[ADD]).passed == keys(ADD)


def test_a_whole_run_stops_at_a_new_failure_and_passes_by_a_known_one(shop):
    early = look_ahead(shop, BROKEN_ADD, whole=True)
    whole = look_ahead(shop, known=[ADD], whole=True)

    assert (early.status, early.note, early.passed) == ("partial", "", set())
    assert (whole.status, whole.passed) == ("complete", keys(MOTTO, *SCALE))
    assert messages(early) == messages(whole) == messages(shop.observe()) == {ADD: "assert -1 == 3"}
    assert predecessors(shop, MOTTO) == [ADD, *SCALE]


def test_what_was_learnt_outlasts_a_restart_and_its_loss_only_makes_tests_due(shop):
    restart(shop)
    assert look_ahead(shop) == NOTHING_DUE

    restart(shop)
    (shop.scratch / "pytest-memory").write_bytes(b"\0damaged")
    assert look_ahead(shop).passed == keys(ADD, MOTTO, *SCALE)
    assert list(messages(look_ahead(shop, BROKEN_ADD))) == [ADD]


@pytest.mark.parametrize("whole", [False, True])
def test_an_interrupted_run_leaves_its_tests_due(make_bench, tmp_path, whole):
    gate, note = tmp_path / "gate", tmp_path / "waiting"
    source = (
        "import os, time, lib\n"
        "def test_first(): lib.value()\n"
        "def test_waits():\n"
        "    lib.value()\n"
        f"    while os.path.exists({str(gate)!r}):\n"
        f"        open({str(note)!r}, 'w').close(), time.sleep(0.01)\n"
        "def test_last(): assert lib.value() == 1\n"
    )
    bench = make_bench(
        {"lib.py": "def value():\n    return 1\n", "test_a.py": source}, writable=[str(tmp_path)]
    )
    bench.observe()
    bench.show({"lib.py": "def value():\n    return 2\n"})
    gate.touch()

    async def interrupt():
        run = asyncio.create_task(bench.observer.look_ahead(bench.mirror, frozenset(), whole=whole))
        async with asyncio.timeout(30):
            while not note.exists():
                await asyncio.sleep(0.01)
        run.cancel()
        await asyncio.wait([run])

    bench.runner.run(interrupt())
    gate.unlink()
    seen = look_ahead(bench)

    assert key("test_a.py::test_waits") in seen.passed
    assert messages(seen) == {"test_a.py::test_last": "assert 2 == 1"}


def test_slow_tests_go_last_and_other_files_are_not_even_imported(make_bench, tmp_path):
    imports = tmp_path / "imports"
    logged = f"import lib, time\nopen({str(imports)!r}, 'a').write(__name__)\n"
    bench = make_bench(
        {
            "lib.py": "def value():\n    return 1\n",
            "test_a.py": logged + "def test_slow():\n    time.sleep(0.5)\n    assert lib.value()\n",
            "test_b.py": logged + "def test_apart():\n    pass\n",
            "test_c.py": logged + "def test_quick():\n    assert lib.value()\n",
        },
        writable=[str(tmp_path)],
    )
    bench.observe()
    imports.unlink()

    seen = look_ahead(bench, {"lib.py": "def value():\n    return 0\n"})

    assert list(messages(seen)) == ["test_c.py::test_quick"]
    assert imports.read_text() == "test_c"


def test_a_failure_that_only_the_selection_provoked_is_not_reported(make_bench):
    source = (
        "import lib\nsteps = []\n"
        "def test_begins(): steps.append(1)\n"
        "def test_goes_on(): assert lib.value() and steps\n"
        "def test_stands_alone(): assert lib.value()\n"
    )
    bench = make_bench({"lib.py": "def value():\n    return 1\n", "test_a.py": source})
    bench.observe()

    seen = look_ahead(bench, {"lib.py": "def value():\n    return 2\n"})

    assert (seen.sightings, seen.passed) == ((), keys("test_a.py::test_stands_alone"))


def test_looking_ahead_keeps_to_the_projects_rules_and_its_session_fixtures(make_bench):
    conftest = (
        "import pytest\n"
        "collect_ignore = ['test_ignored.py']\n"
        "@pytest.fixture(scope='session', autouse=True)\n"
        "def once(): open('once', 'x').close()\n"
    )
    passes = "import pytest\ndef test_ok(): pass\n@pytest.mark.remote\ndef test_far(): assert 0\n"
    bench = make_bench(
        {
            "pytest.ini": "[pytest]\naddopts = -m 'not remote'\nmarkers = remote\n",
            "conftest.py": conftest,
            "test_ignored.py": "1 / 0\n",
            "test_a.py": passes,
            "test_b.py": passes,
        }
    )

    seen = look_ahead(bench)

    assert (seen.sightings, seen.passed) == ((), keys("test_a.py::test_ok", "test_b.py::test_ok"))


def test_a_crash_is_blamed_on_its_test_and_no_tests_is_never_a_pass(shop):
    crash = SHOP.replace("return a + b", "__import__('os')._exit(4)")

    seen = look_ahead(shop, {"shop.py": crash})
    emptied = look_ahead(shop, {"test_add.py": "", "test_rest.py": ""})

    assert (seen.note, messages(seen)) == ("", {ADD: "The interpreter exited with code 4."})
    assert (emptied.status, emptied.passed) == ("partial", set())
    assert look_ahead(shop, whole=True).status == "unknown"
