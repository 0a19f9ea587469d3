"""A workspace's index is only ever a function of its log."""

import shutil
from contextlib import closing

import pytest

from knockon.errors import UnavailableError
from knockon.history.index.local import FILE_NAME
from knockon.history.index.query import Queries, Query
from tests.support.fleets import rows
from tests.support.pasts import Past, Routes, fleet_of
from tests.support.planning import text_of


def catch_up(reader):
    while not reader.index_batch(reader.last_seq(reader.own.store)):
        pass


def indexed(past):
    with closing(past.reader()) as reader:
        catch_up(reader)
        return rows(reader.driver)


def test_the_rows_are_the_same_whether_they_kept_up_or_were_built_long_after(tmp_path):
    past = Past(tmp_path / "shop")
    record = past.record
    with closing(past.reader()) as reader:
        past.record = lambda *fact: (record(*fact), catch_up(reader))[0]
        past.wander(1, 150)
        kept_up = rows(reader.driver)

    (past.state.folder / FILE_NAME).unlink()

    assert len(kept_up) > 500
    assert indexed(past) == kept_up


def test_a_damaged_file_is_built_again(tmp_path):
    past = Past(tmp_path / "shop").wander(2, 100)
    whole, file = indexed(past), past.state.folder / FILE_NAME
    file.write_bytes(b"not a database" * 100)
    assert indexed(past) == whole

    with closing(past.reader()) as reader:
        catch_up(reader)
        with file.open("r+b") as pages:
            pages.seek(8192)
            pages.write(b"\xff" * (file.stat().st_size - 8192))
        for _ in range(2):
            with pytest.raises(UnavailableError, match="being built again from the log"):
                rows(reader.driver)
        catch_up(reader)
        assert rows(reader.driver) == whole


def test_a_log_that_was_restored_and_went_on_differently_is_indexed_afresh(tmp_path):
    past = Past(tmp_path / "shop")
    past.state.close()
    shutil.copy(tmp_path / "shop/log.sqlite", tmp_path / "backup")
    past = Past(tmp_path / "shop")
    past.act("lost.py")
    indexed(past)
    past.state.close()
    shutil.copy(tmp_path / "backup", tmp_path / "shop/log.sqlite")
    past = Past(tmp_path / "shop")
    past.now += 1
    past.act("kept.py")

    with closing(past.reader()) as reader:
        catch_up(reader)
        found = [Queries(reader).actions(Query(path=each)) for each in ("lost.py", "kept.py")]

    assert [len(each["items"]) for each in found] == [0, 1]


def test_events_whose_rows_overflow_one_transaction_are_indexed_in_several(tmp_path):
    past = Past(tmp_path / "shop")
    for _ in range(45):
        past.act(*(f"{n}/a/b/c/d/e/f/g/h/i.py" for n in range(200)))

    with closing(past.reader()) as reader:
        catch_up(reader)
        assert len(Queries(reader).actions(Query(path="7/a"))["items"]) == 45


def test_plain_queries_do_not_wait_for_the_index_and_answer_as_it_does(watch):
    project = watch(only=[])
    past = Past(None, state=project.runtime.state).wander(3, 120)
    project.restart()
    history = project.parts.history
    routes = Routes(history.reader, history, project.run)
    asked = [("actions", {}), ("actions", {"session": "s2"}), ("findings", {"all": True})]
    asked += [("findings", {}), ("actions", {"after": 10**9})]

    plain = [routes.get(route, limit=9, **query) for route, query in asked]
    routes.get("graph")
    routes.get("events")

    assert not (past.state.folder / FILE_NAME).exists()
    assert [routes.get(route, limit=9, path=".", **query) for route, query in asked] == plain
    assert [routes.get(route, limit=9, **query) for route, query in asked] == plain
    assert [each["id"] for each in plain[0]["items"]] == [f"a{n}" for n in range(1, 10)]
    assert (plain[0]["next"], plain[-1]) == (9, {"items": [], "next": None})
    assert {each["session"] for each in plain[1]["items"]} == {"s2", "s3"}
    assert any(each["consequences"]["worst"] for each in plain[0]["items"])


def without(names, answer):
    if isinstance(answer, dict):
        return {key: without(names, value) for key, value in answer.items() if key not in names}
    return [without(names, each) for each in answer] if isinstance(answer, list) else answer


def test_a_query_sees_what_was_just_acknowledged_and_a_fleet_answers_the_same(watch, tmp_path):
    project = watch(only=["syntax", "imports"])
    history, past = project.parts.history, Past(None, state=project.runtime.state)
    routes, store = Routes(history.reader, history, project.run), past.source.store
    project.edit({"README.md": "New\n"})
    assert routes.ids("actions", order="newest") == ["a1"]
    project.replace("shop/cart.py", "def total", "def subtotal")
    assert routes.ids("actions", order="newest", path="shop") == ["a2"]
    project.wait()
    steps = text_of([{"id": "one", "intent": "Do it"}])
    project.run(project.parts.plans.open(steps, "agent", file="", pid=None, environ=None))
    project.wait()
    asked = ["actions", "findings", "attributions", "events", "stats", "graph", "workspaces"]
    asked += [f"actions/{store}:a2", "findings/f1", "findings/shop/receipt.py:1", "plans"]
    own = {"diff", "briefing", "seq"}

    while True:  # The runtime goes on while it is being asked.
        before = past.state.log.last_seq
        local = [routes.get(each, workspace=store) for each in asked]
        if past.state.log.last_seq == before:
            break
    fleet = Routes.of(fleet_of(tmp_path, past))

    for route, answer in zip(asked, local, strict=True):
        assert answer.get("items", True), route
        assert without(own, fleet.get(route, workspace=store)) == without(own, answer), route
    assert "+def subtotal" in routes.get("actions/a2")["diff"]
    assert "diff" not in fleet.get("actions/a2")
    assert fleet.get("plans/latest")["global_id"] == f"{store}:p1"
    assert [each.get("whoami") for each in (routes, fleet)] == [
        {"role": "read", "server": name} for name in ("sidecar", "history")
    ]
