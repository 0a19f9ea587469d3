"""The table of built-in observers, and the way to add one that CONTRIBUTING.md shows."""

from knockon.observers.registry import Maker, observer_makers
from knockon.schemas.settings.root import Observers
from tests.manual.pages import TOP, block


def test_each_built_in_observer_has_a_table_of_settings_and_is_in_the_manual():
    names = [maker.name for maker in observer_makers(Observers())]

    assert sorted(names) == sorted(Observers.built_in())
    for page in ("observers", "configuration"):
        text = (TOP / f"docs/{page}.md").read_text()
        assert [name for name in names if f"`{name}`" not in text] == []


def test_the_observer_that_contributors_are_shown_opens_proves_and_closes_a_finding(
    watch, monkeypatch
):
    module = {}
    exec(block("CONTRIBUTING: from functools").text, module)
    makers = [Maker("tabs", lambda: module["TabsObserver"])]
    monkeypatch.setattr("knockon.daemon.build.observer_makers", lambda settings: makers)
    project = watch({"old.py": "if True:\n\tpass\n"}, only=None)

    guilty = project.edit({"new.py": "x = 1\nif x:\n\tpass\n"})

    (finding,) = project.findings()
    assert (finding["subject"], finding["verdict"]) == ("new.py:3", "confirmed")
    assert finding["causes"][0]["action"] == guilty

    project.edit({"new.py": "x = 1\n"})

    assert [each["state"] for each in project.findings(all=True)] == ["fixed"]
