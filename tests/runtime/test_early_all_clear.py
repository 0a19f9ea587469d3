"""The resident mypy, through the real runtime. It may hurry a call along, and do nothing else."""

import asyncio
import sys
from functools import partial

import psutil
import pytest
from structlog.testing import capture_logs

from knockon.observers.mypy.observer import MypyObserver
from knockon.observers.mypy.resident import Limits
from knockon.runtime.checking import lane
from tests.support.levels import writable
from tests.support.projects import until

CART = "def total(items: int) -> int:\n    return 1\n"
PAY = "from cart import total\n\ndef pay() -> None:\n    total(1)\n"
SHOP = {"cart.py": CART, "pay.py": PAY, "note.py": "", "mypy.ini": "[mypy]\n"}
ONLY_RESIDENT = 'import sys\nRESIDENT = "mypy.dmypy_server" in sys.modules\n'
PLUGIN = "from mypy.plugin import Plugin\ndef plugin(version):\n    return Own\n"
BLIND = f"""{ONLY_RESIDENT}{PLUGIN}
class Own(Plugin):
    def get_function_signature_hook(self, name):
        if RESIDENT and name == "cart.total":
            return lambda c: c.default_signature.copy_modified(
                arg_types=[c.api.named_generic_type("builtins.object", [])]
            )
"""
WITH_PLUGIN = {"mypy.ini": "[mypy]\nplugins = own.py\nexclude = own\n"}


def residents(parent=None):
    def is_one(process):
        try:
            return "dmypy_server" in " ".join(process.cmdline())
        except psutil.Error:
            return False

    return list(filter(is_one, psutil.Process(parent).children()))


class Agent:
    def __init__(self, project):
        self.project = project
        self.note, self._notes = "note.py", 0

    def call(self, files):
        """One edit, with the wait for its feedback."""
        self.action = self.project.edit(files)
        return self.project.feedback(self.action, 120)

    def finds(self, files):
        """The places that are known to be at fault by the time that one edit's call returns."""
        self.call(files)
        return [finding.sighting.subject for finding in self.project.runtime.findings.open()]

    def is_cleared_early(self, files=None):
        """Whether the call comes back, with nothing to say, before plain mypy has run."""
        self._notes += 1
        feedback = self.call(files or {self.note: f"n = {self._notes}\n"})
        return not feedback and self.is_pending()

    def is_pending(self):
        return any(progress.busy for progress in self.project.runtime.scheduler.progress())

    def await_resident(self):
        until(lambda: self.is_cleared_early() or self.pass_time(0.5))
        self.project.wait()

    def pass_time(self, seconds=0.05):
        self.project.run(asyncio.sleep(seconds))

    def blamed(self):
        return [
            (each["subject"], each["verdict"], [cause["action"] for cause in each["causes"]])
            for each in self.project.findings()
        ]


@pytest.fixture
def agent(watch, monkeypatch):
    """Plain mypy confirms only when it is asked to, so that no test depends on the clock."""
    monkeypatch.setattr(lane, "_GLANCE_QUIET_S", 600)
    monkeypatch.setattr(lane, "_GLANCE_WITHIN_S", 600)

    def make(files=SHOP, config="", **limits):
        observer = partial(MypyObserver, limits=Limits(start_delay_s=0, **limits))
        monkeypatch.setattr("knockon.observers.mypy.observer.MypyObserver", observer)
        project = watch(files, only=["mypy"], config=config)
        project.wait()
        return Agent(project)

    return make


def test_harmless_changes_are_cleared_early_and_harmful_ones_never(agent):
    shop = agent()
    assert not shop.is_cleared_early()
    shop.await_resident()
    (resident,) = residents()
    harmful = {
        "pay.py:4": {"cart.py": CART.replace("items: int", "items: str")},  # Of the same size.
        "new.py:1": {"new.py": "x: int = ''\n"},
        "pay.py:1": {"cart.py": None, "basket.py": CART},
    }

    for subject, files in harmful.items():
        assert subject in shop.finds(files)
        assert shop.blamed() == [(subject, "confirmed", [shop.action])]
        shop.call({path: SHOP.get(path) for path in files})
        assert shop.blamed() == []
        assert shop.is_cleared_early()

    assert shop.is_cleared_early({"extra.py": PAY})
    assert shop.is_cleared_early({"extra.py": None, "moved.py": PAY})
    assert shop.is_cleared_early({"README.md": "Words"})
    assert shop.is_cleared_early({"moved.py": None, "note.py": "n = -1\n"})
    assert shop.project.wait()["mypy"]["status"] == "complete"
    assert not shop.is_pending()
    assert residents() == [resident]


def test_new_settings_apply_at_once_and_get_a_new_resident(agent):
    shop = agent(SHOP | {"loose.py": "def f(x): ...\n"})
    shop.await_resident()

    for section in ("", "[mypy-loose]\n"):
        (old,) = residents()
        assert "loose.py:1" in shop.finds(
            {"mypy.ini": f"[mypy]\n{section}disallow_untyped_defs = 1"}
        )
        assert not old.is_running()
        shop.call({"mypy.ini": SHOP["mypy.ini"]})
        shop.await_resident()


def test_a_wrong_all_clear_only_delays_the_finding_and_the_right_action_is_blamed(agent):
    shop = agent(SHOP | WITH_PLUGIN | {"own.py": BLIND})
    shop.await_resident()
    (blind,) = residents()

    assert shop.is_cleared_early({"cart.py": CART.replace("return 1", "return 2")})
    assert shop.is_cleared_early({"pay.py": PAY.replace("(1)", "('1')")})
    culprit = shop.action
    assert shop.is_cleared_early({"cart.py": CART.replace("return 1", "return 3")})

    assert "pay.py:4" in shop.project.stop()
    assert shop.blamed() == [("pay.py:4", "confirmed", [culprit])]
    assert not blind.is_running()


def test_plain_mypy_follows_unasked_and_the_next_call_hears_of_it(agent, monkeypatch):
    monkeypatch.setattr(lane, "_GLANCE_QUIET_S", 1)
    shop = agent(SHOP | WITH_PLUGIN | {"own.py": BLIND})
    shop.await_resident()

    assert shop.call({"pay.py": PAY.replace("(1)", "('1')")}) == ""
    until(lambda: shop.pass_time() or not shop.is_pending())

    assert "pay.py:4" in shop.call({"README.md": "Words"})


def test_a_file_that_changes_during_the_residents_start_is_read_again(agent, tmp_path):
    waiting = f"""{ONLY_RESIDENT}{PLUGIN}
import os, time
class Own(Plugin): ...
if RESIDENT:
    open({str(tmp_path / "waiting")!r}, "w").close()
    while not os.path.exists({str(tmp_path / "go")!r}):
        time.sleep(0.02)
"""
    listed = WITH_PLUGIN["mypy.ini"] + "files = .\n"  # It notes all times before it reads any file.
    shop = agent(SHOP | {"mypy.ini": listed, "own.py": waiting}, writable(tmp_path))
    wrong = {"cart.py": CART.replace("items: int", "items: str")}
    assert "pay.py:4" in shop.finds(wrong)
    shop.call({"note.py": "start = 1\n"})
    until(lambda: shop.pass_time() or (tmp_path / "waiting").exists())
    shop.call({"cart.py": CART})
    with capture_logs() as logs:
        (tmp_path / "go").touch()
        until(lambda: shop.pass_time() or any(e["event"] == "resident_mypy_ready" for e in logs))

    assert "pay.py:4" in shop.finds(wrong | {"note.py": "never_seen = 1\n"})


def test_a_resident_that_dies_is_replaced(agent):
    shop = agent()
    shop.await_resident()

    residents()[0].kill()

    assert not shop.is_cleared_early()
    shop.await_resident()


def test_an_idle_resident_ends(agent):
    shop = agent(idle_s=2)
    shop.await_resident()

    until(lambda: shop.pass_time() or not residents())


@pytest.mark.parametrize(
    ("files", "config", "causes"),
    [
        (
            {},
            "observers.mypy.resident_mb = 20",
            [
                "it took over 20 MB. To allow that, raise resident_mb under [observers.mypy] in "
                "knockon.toml and restart Knockon"
            ],
        ),
        ({"mypy.ini": "[mypy]\nfollow_imports = silent\n"}, "", ["it did not start"] * 3),
        ({}, "observers.mypy.resident_mb = 0", []),
        ({}, "observers.mypy.setup = 'true'", []),
    ],
    ids=["too large", "refused by dmypy", "turned off", "with a setup command"],
)
def test_without_a_resident_plain_mypy_answers_and_none_is_started(agent, files, config, causes):
    shop = agent(SHOP | files, config)

    with capture_logs() as logs:
        for _ in range(len(causes) + 1):
            assert not shop.is_cleared_early()
            shop.pass_time(0.2)
            assert causes or not residents()
            until(lambda: shop.pass_time() or not residents())

    assert [each["cause"] for each in logs if each["event"].startswith("resident")] == causes
    assert "new.py:1" in shop.finds({"new.py": "x: int = ''\n"})


def test_nothing_is_put_off_where_no_call_waits(agent):
    shop = agent()

    shop.project.edit({"note.py": "n = 1\n"})
    until(lambda: shop.pass_time() or not shop.is_pending())
    shop.pass_time(0.2)

    assert not residents()


def test_only_the_roots_that_were_edited_last_keep_residents(agent):
    member = {"pyproject.toml": "[project]\nname = 'x'\n[tool.mypy]\nstrict = true\n", "m.py": ""}
    files = {f"{root}/{path}": text for root in "ab" for path, text in member.items()}
    roots = (f"[[roots]]\npath = '{root}'\npython = '{sys.executable}'\n" for root in "ab")
    shop = agent(files, "".join(roots), residents=1)

    for root in "ab":
        shop.note = f"{root}/m.py"
        shop.await_resident()

        assert [each.cwd()[-2:] for each in residents()] == [f"/{root}"]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_the_resident_ends_with_the_daemon(make_project, ending):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    project = make_project(SHOP, only=["mypy"]).start()
    project.wait()
    project.edit({"note.py": "n = 1\n"})
    (resident,) = until(lambda: residents(project.connection.get("/v1/status")["pid"]))

    getattr(project, ending)()

    until(lambda: has_ended(resident))
