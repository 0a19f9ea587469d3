"""A failure keeps its identity whatever its test's id, and shares it with no other."""

CHANGING = """\
import datetime, secrets, tempfile, uuid
import pytest
import keys

@pytest.mark.parametrize("text", [str(uuid.uuid4()), repr(object()), tempfile.mkdtemp()])
def test_old(text):
    assert "-" not in text[:9]

@pytest.mark.parametrize("text", [str(datetime.datetime.now())])
def test_time(text):
    assert text

@pytest.mark.parametrize("size, text", [(size, secrets.token_urlsafe()) for size in (1, 2, 3)])
def test_random(size, text):
    assert size < keys.LIMIT
"""
PARTS = """\
import pytest, unittest
import shop

@pytest.fixture
def till():
    assert shop.OPENS
    yield
    assert shop.CLOSES

def test_old(till):
    assert False

class TestSizes(unittest.TestCase):
    def test_each(self):
        for size in (1, 2, 3):
            with self.subTest(size=size):
                assert size < shop.LIMIT

class TestOld:
    @pytest.mark.parametrize("a, b", [(1,)])
    def test_it(self, a, b): pass

class TestNew:
    @pytest.mark.parametrize("a, b", [shop.PAIR])
    def test_it(self, a, b): pass
"""
SHOP = "OPENS = True\nCLOSES = True\nLIMIT = 3\nPAIR = 1, 2\nRATE = 1\n"
LAST = "import shop\ndef pytest_sessionfinish():\n    1 / shop.RATE\n"


def told(project):
    return [
        (f["subject"].partition("[")[0], f["verdict"], [c["action"] for c in f["causes"]])
        for f in project.findings()
    ]


def test_a_test_whose_id_changes_on_each_run_is_still_the_same_test(watch):
    project = watch({"keys.py": "LIMIT = 3\n", "test_keys.py": CHANGING}, only=["pytest"])
    assert project.wait()["pytest"]["preexisting"] == 2
    project.restart()

    guilty = project.replace("keys.py", "3", "2")
    assert told(project) == [("test_keys.py::test_random", "confirmed", [guilty])]

    project.replace("keys.py", "2", "3")
    assert [each["state"] for each in project.findings(all=True)] == ["fixed"]


def test_an_old_failure_hides_no_new_one_in_the_same_test_or_file_or_after_them(watch):
    project = watch({"shop.py": SHOP, "test_a.py": PARTS, "conftest.py": LAST}, only=["pytest"])
    assert project.wait()["pytest"]["preexisting"] == 3

    for old, new, subject in [
        ("OPENS = True", "OPENS = False", "test_a.py::test_old"),
        ("CLOSES = True", "CLOSES = False", "test_a.py::test_old"),
        ("LIMIT = 3", "LIMIT = 2", "test_a.py::TestSizes::test_each"),
        ("1, 2", "1,", "test_a.py::TestNew"),
        ("RATE = 1", "RATE = 0", "pytest, outside any test"),
    ]:
        guilty = project.replace("shop.py", old, new)
        assert told(project) == [(subject, "confirmed", [guilty])]
        project.edit({"shop.py": SHOP})
        assert told(project) == []

    assert {each["state"] for each in project.findings(all=True)} == {"fixed"}
