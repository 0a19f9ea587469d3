"""Changed lines that no test runs."""

import pytest

from knockon.observers.coverage.lines import Coverage, statements_in
from knockon.schemas.tree import Change, Entry
from tests.support.levels import on, writable

ADD = "def add(a, b):\n    return a + b\n\n\ndef old(a):\n    b = a * 2\n    return b\n"
SCALE = "\n\ndef scale(a):\n    doubled = a * 2\n    return doubled\n"
TESTS = "import calc\n\n\ndef test_add():\n    assert calc.add(2, 3) == 5\n"
TEST_SCALE = "\n\ndef test_scale():\n    assert calc.scale(2) == 4\n"


class Counted:
    """A project that notes each start of its tests."""

    def __init__(self, watch, tmp_path, files, config):
        self._log = tmp_path / "runs"
        self._log.touch()
        conftest = f"with open({str(self._log)!r}, 'a') as log:\n    log.write('.')\n"
        files = {"calc.py": ADD, "test_calc.py": TESTS, "conftest.py": conftest} | files
        self.project = watch(files, only=["coverage"], config=config + writable(self._log))
        self.project.wait()

    def runs(self):
        self.project.wait()
        return len(self._log.read_text())


@pytest.fixture
def counted(watch, tmp_path):
    return lambda files=None, config="": Counted(watch, tmp_path, files or {}, config)


def said(project):
    return [(f["message"], f["verdict"], f["causes"][0]["action"]) for f in project.findings()]


def test_an_untested_function_is_low_advice_proved_with_one_run_of_the_tests(counted):
    watched = counted()
    project = watched.project
    assert watched.runs() == 0

    project.edit({"notes.txt": "Later.\n"})
    action = project.edit({"calc.py": ADD + SCALE})
    project.edit({"calc.py": ADD.replace("a + b", "b + a") + SCALE})

    assert said(project) == [("No test runs 2 changed lines of scale", "confirmed", action)]
    (finding,) = project.findings()
    assert (finding["severity"], finding["advice"], finding["line"]) == ("low", True, 11)
    assert project.wait()["coverage"]["measures"] == {
        "percent": 50,
        "changed_lines": 4,
        "changed_lines_not_run": 2,
    }
    assert watched.runs() == 1

    project.replace("calc.py", "def add", "# Sums.\n\ndef add")
    project.edit({"README.md": "Sums.\n", "notes.txt": "Sooner.\n"})
    assert (watched.runs(), project.findings()[0]["line"]) == (1, 13)

    project.edit({"test_calc.py": TESTS + TEST_SCALE})
    assert project.findings() == []


def test_taking_a_test_away_is_blamed_and_not_writing_the_code(counted):
    project = counted().project

    project.edit({"calc.py": ADD + SCALE, "test_calc.py": TESTS + TEST_SCALE})
    action = project.edit({"test_calc.py": TESTS})

    assert said(project) == [("No test runs 2 changed lines of scale", "confirmed", action)]


def test_lines_that_run_in_a_subprocess_a_thread_or_after_a_long_loop_count(counted):
    project = counted().project
    code = "def late():\n    for n in range(9000):\n        pass\n    n += 1\n    return n\n"
    test = (
        "import subprocess, sys, threading\nimport later\n\n\ndef test_them():\n"
        "    subprocess.run([sys.executable, '-m', 'café'], check=True)\n"
        "    (thread := threading.Thread(target=later.late)).start()\n    thread.join()\n"
    )
    script = "\ufeffimport os\r\nname = 'é'\r\nos._exit(0)\r\n"

    project.edit({"later.py": code, "café.py": script, "test_more.py": test})

    assert project.wait()["coverage"]["measures"]["changed_lines_not_run"] == 0


def test_a_file_that_does_not_parse_closes_nothing(counted):
    project = counted().project
    project.edit({"calc.py": ADD + SCALE})
    project.wait()

    project.edit({"calc.py": ADD + SCALE + "def (:\n"})

    seen = project.wait()["coverage"]
    assert (seen["status"], seen["note"]) == ("unknown", "calc.py does not parse. Mend that first.")
    assert len(project.findings()) == 1


@on("linux 6.8")
def test_tests_that_are_held_for_a_database_do_not_run_for_coverage(machine, counted):
    watched = counted({"requirements.txt": "psycopg\n"})

    watched.project.edit({"calc.py": ADD + SCALE})

    assert watched.project.wait()["coverage"]["note"].startswith("The tests are held")
    assert watched.runs() == 0


def test_the_tests_get_the_pytest_observers_settings(counted):
    config = """
        [observers.pytest]
        args = ["-k", "not scale"]
        env = { NAME = "made" }
        setup = "touch $NAME.txt"
        [observers.coverage]
        threshold = 1
    """
    project = counted(config=config).project
    test = "import os\nimport calc\n\n\ndef test_old():\n    open(os.environ['NAME'] + '.txt')\n"

    project.edit(
        {
            "calc.py": ADD.replace("return b", "return -b") + "\n\ndef scale(a):\n    return a\n",
            "test_calc.py": f"{test}    calc.old(1)\n{TEST_SCALE}",
        }
    )

    assert [message for message, *_ in said(project)] == ["No test runs 1 changed line of scale"]


def test_a_project_without_tests_has_no_use_for_it(watch):
    project = watch({"calc.py": ADD}, only=["coverage"])

    project.edit({"calc.py": ADD + SCALE})

    assert project.findings() == []
    assert project.wait()["coverage"]["status"] == "skipped"


def test_only_lines_that_tests_are_meant_to_run_are_statements():
    source = b'''"""Words."""
if typing.TYPE_CHECKING:
    import a
else:
    b = 1
class Shape:
    size: int
    @property
    def area(self):
        raise NotImplementedError
    def debug(self):  # pragma: no cover
        print(self)
    def grow(self):
        try:
            self.size = (
                1
            )
        except OSError:  # pragma: no cover
            print(2)
        else:  # pragma: no cover
            print(3)
        def inner():
            return 4
if __name__ == "__main__":
    main()
'''

    assert [(s.symbol, s.first, s.last) for s in statements_in(source)] == [
        ("", 5, 5),
        ("", 6, 6),
        ("", 8, 9),
        ("", 13, 13),
        ("Shape.grow", 15, 17),
        ("Shape.grow", 22, 22),
        ("Shape.grow.inner", 23, 23),
    ]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ({"a.py": ADD.replace("\n", "\r\n")}, {}),
        ({"a.py": ADD.replace("a * 2", "(\n        a*2  # Twice.\n    )")}, {}),
        ({"a.py": None, "b.py": ADD}, {}),
        ({"a.py": ADD.partition("def old")[0], "b.py": ADD.partition("\n\n\n")[2]}, {}),
        ({"a.py": ADD.replace("old", "older")}, {"a.py": [2]}),
        ({"a.py": ADD.replace("a * 2", "a * 3")}, {"a.py": [3]}),
    ],
)
def test_code_that_was_moved_renamed_or_laid_out_anew_has_not_changed(after, expected):
    def entry(text):
        return text and Entry(kind="file", blob=text)

    changes = [
        Change(path=path, before=entry({"a.py": ADD}.get(path)), after=entry(text))
        for path, text in after.items()
    ]

    assert Coverage(str.encode).changed(changes, after) == expected


def test_an_unrun_line_that_reads_like_a_run_one_is_not_blamed_on_other_edits(counted):
    pick = "\n\ndef pick(a):\n    if a:\n        b = {0}\n        return b\n"
    pick += "    b = {0}\n    return b\n"
    tests = TESTS + "\n\ndef test_pick():\n    assert calc.pick(0) == 2\n"
    project = counted({"calc.py": ADD + pick.format(2), "test_calc.py": tests}).project

    project.replace("calc.py", "a + b", "b + a")
    changed = pick.format("1 + 1").replace("return b", "return +b")
    action = project.edit({"calc.py": ADD.replace("a + b", "b + a") + changed})
    project.replace("calc.py", "b + a", "b + a + 0")

    (finding,) = project.findings()
    assert (finding["verdict"], [each["action"] for each in finding["causes"]]) == (
        "confirmed",
        [action],
    )
