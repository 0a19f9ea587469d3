"""A problem that went and came back between two runs of its check."""

import pytest

from knockon.runtime.checking import lane

BROKEN = {"prices.json": "{"}
TWIN = {"settings.json": "{"}
GONE = {"prices.json": None}


@pytest.fixture
def begin(watch, monkeypatch):
    monkeypatch.setitem(lane._LAYERS, "immediate", lane.Pace(quiet_s=3600, within_s=3600))

    def begin(files):
        project = watch({"sound.json": "{}"} | files, only=["syntax"])
        project.wait()
        return project

    return begin


def verdict(project):
    (finding,) = (each for each in project.findings() if each["path"] == "prices.json")
    return finding["verdict"], [cause["action"] for cause in finding["causes"]]


@pytest.mark.parametrize("twin", ["none", "old", "new"])
@pytest.mark.parametrize("was_seen", [True, False])
def test_a_file_that_was_deleted_and_written_again_is_its_last_writers(begin, was_seen, twin):
    """The same fault in another file must not be taken for this one, moved."""
    project = begin(TWIN if twin == "old" else {})
    if twin == "new":
        project.edit(TWIN)
        project.wait()
    first = project.edit(BROKEN)
    if was_seen:
        assert verdict(project) == ("confirmed", [first])
    project.edit(GONE)

    again = project.edit(BROKEN)

    assert verdict(project) == ("confirmed", [again])


def test_a_file_that_was_only_moved_is_still_its_writers(begin):
    project = begin({})
    first = project.edit({"draft.json": "{"})
    project.edit(BROKEN | {"draft.json": None})

    assert verdict(project) == ("confirmed", [first])
