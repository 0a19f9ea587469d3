"""Filters and paging, against what reading every record gives."""

import random
from datetime import datetime

import pytest

from knockon.history.index import query as index_query
from knockon.history.views import timestamp
from knockon.schemas.records import Checkpoint, culprits
from tests.support.pasts import MONDAY, OBSERVERS, PATHS, Past, Routes, fleet_of

CHOICES = {
    "path": [*PATHS, "src", "./src/", "src/shop", "sr", "."],
    "observer": list(OBSERVERS),
    "severity": ["low", "high"],
    "verdict": ["estimated", "confirmed", "flaky"],
    "state": ["open", "fixed"],
    "all": [True, False],
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    names = ["north", "ci", "ci"]
    pasts = [Past(folder / str(n), name).wander(n, 120) for n, name in enumerate(names)]
    return pasts, Routes.of(fleet_of(folder, *pasts))


def passes(past, query, paths, time, actions):
    folder = query.get("path", ".").removeprefix("./").rstrip("/")
    sessions = [past.catalog.session(each.session) for each in actions if each.session]
    family = {past.source.global_id(name) for s in sessions for name in (s.id, s.parent)}
    since, until = (query.get(name) for name in ("since", "until"))
    return (
        query.get("workspace", past.source.store) in (past.source.store, past.source.workspace)
        and (folder == "." or any(f"{path}/".startswith(f"{folder}/") for path in paths))
        and ("session" not in query or query["session"] in family)
        and (not since or datetime.fromisoformat(since).timestamp() <= time)
        and (not until or time < datetime.fromisoformat(until).timestamp())
    )


def expected(past, route, query):
    catalog, name = past.catalog, past.source.global_id
    if route == "actions":
        actions = catalog.actions()
        return [name(a.id) for a in actions if passes(past, query, a.changed, a.started, [a])]
    found = []
    for f in catalog.findings():
        own = {"observer": f.observer, "verdict": f.verdict, "state": f.state}
        own["severity"] = f.sighting.severity
        shown = f.state == "open" and not (f.advice and own["severity"] == "low")
        wanted = shown or "state" in query or query.get("all", route == "attributions")
        if wanted and all(query.get(key, value) == value for key, value in own.items()):
            rows = {name(f.id): culprits(f)}
            if route == "attributions":
                causes = sorted((c.action for c in f.causes), key=lambda each: int(each[1:]))
                rows = {f"{name(f.id)}:{each}": [each] for each in causes}
            for row, actions in rows.items():
                if passes(past, query, [f.sighting.path], f.opened, map(catalog.action, actions)):
                    found.append(row)
    return found


@pytest.mark.parametrize("budget", [index_query.BUDGET, -10_000])
@pytest.mark.parametrize("route", ["actions", "findings", "attributions"])
def test_any_filters_give_each_row_that_passes_once_and_in_order_however_pages_are_cut(
    world, route, budget, monkeypatch
):
    monkeypatch.setattr(index_query, "BUDGET", budget)
    monkeypatch.setattr(index_query, "MAX_MERGED_STORES", 8 if budget > 0 else 1)
    (pasts, routes), rng, rows = world, random.Random(route), 0
    for _ in range(25 if budget > 0 else 8):
        one = rng.choice(pasts).source
        since, until = sorted(rng.sample([a.started for a in pasts[0].catalog.actions()], 2))
        options = {key: rng.choice(values) for key, values in CHOICES.items()}
        options = {"path": options["path"]} if route == "actions" else options
        options |= {"workspace": rng.choice([one.store, one.workspace])}
        options |= {"session": one.global_id(rng.choice(["s1", "s2", "s3"]))}
        options |= {"since": timestamp(since), "until": timestamp(until)}
        query = dict(rng.sample(sorted(options.items()), rng.randint(0, 3)))

        key = "id" if route == "attributions" else "global_id"
        oldest, newest = (
            [row[key] for row in routes.items(route, order=order, limit=limit, **query)]
            for order, limit in (("oldest", rng.choice([3, 200])), ("newest", 7))
        )

        assert oldest == newest[::-1], query
        for past in pasts:
            own = [each for each in oldest if each.startswith(past.source.store)]
            assert own == expected(past, route, query), query
        rows += len(oldest)
    assert rows > 50


def test_a_fleets_rows_are_merged_by_time_and_carry_their_agent_and_model(tmp_path):
    north, south = Past(tmp_path / "n", "north"), Past(tmp_path / "s", "south")
    north.session("claude", model="later")
    south.session("codex", model="only")
    for past, second, model in ((north, 1, "earlier"), (south, 2, ""), (north, 3, "later")):
        past.now = MONDAY + second
        past.act(session="s1", model=model)

    rows = Routes.of(fleet_of(tmp_path, south, north)).items("actions", limit=1)

    assert [(r["workspace"], r["id"], r["host"], r["model"]) for r in rows] == [
        ("north", "a1", "claude", "earlier"),
        ("south", "a1", "codex", "only"),
        ("north", "a2", "claude", "later"),
    ]


def test_a_verdict_replaces_the_rows_of_its_finding_and_a_cleared_suspect_goes(tmp_path):
    past = Past(tmp_path / "shop")
    past.session(model="big")
    guilty = past.act("src/a.py", session="s1", repository="example.com/shop", commit="c0ffee")
    innocent = past.act("src/b.py", session="s1")
    past.now += 2
    finding = past.find(innocent, guilty)
    routes = Routes.of(fleet := fleet_of(tmp_path, past))
    name = past.source.global_id
    assert [(r["action"], r["named"], r["judged"]) for r in routes.items("attributions")] == [
        (name("a1"), False, None),
        (name("a2"), True, None),
    ]

    past.now += 3
    past.judge(finding, "confirmed", guilty)
    past.now += 4
    past.fix(finding)
    past.send(fleet)

    assert routes.items("attributions") == [
        {
            "id": name("f1:a1"),
            "finding": name("f1"),
            "action": name("a1"),
            "session": name("s1"),
            "store": past.source.store,
            "workspace": "shop",
            "repository": "example.com/shop",
            "commit": "c0ffee",
            "agent": "claude",
            "model": "big",
            "tool": "edit",
            "acted": timestamp(MONDAY),
            "opened": timestamp(MONDAY + 2),
            "judged": timestamp(MONDAY + 5),
            "closed": timestamp(MONDAY + 9),
            "path": "src/cart.py",
            "subject": "src/cart.py::f1",
            "message": "m",
            "observer": "pytest",
            "layer": "short-term",
            "severity": "high",
            "advice": False,
            "verdict": "confirmed",
            "state": "fixed",
            "named": True,
            "confidence": 0.9,
            "mechanism": "did it",
        }
    ]
    assert [each["consequences"] for each in routes.items("actions")] == [
        {"immediate": 0, "short-term": 1, "projected": 0, "open": 0, "worst": "high"},
        {"immediate": 0, "short-term": 0, "projected": 0, "open": 0, "worst": None},
    ]


def test_filters_that_nothing_passes_together_give_an_empty_page_with_a_cursor(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(index_query, "BUDGET", 100)
    past = Past(tmp_path / "shop")
    for _ in range(100):
        past.find(observer="syntax", severity="low")
        past.find(observer="pytest", severity="high")
    past.find(observer="syntax", severity="high")
    routes = Routes.of(fleet_of(tmp_path, past))
    query = {"observer": "syntax", "severity": "high", "limit": 1}

    first = routes.get("findings", **query)

    assert (first["items"], bool(first["next"])) == ([], True)
    assert routes.ids("findings", **query) == ["f201"]


def test_one_rare_filter_among_common_ones_is_answered_in_one_page(tmp_path, monkeypatch):
    monkeypatch.setattr(index_query, "BUDGET", 100)
    past = Past(tmp_path / "shop")
    for number in range(1, 301):
        past.find(severity="critical" if number == 290 else "low")
    routes = Routes.of(fleet_of(tmp_path, past))

    page = routes.get("findings", path="src", observer="pytest", severity="critical", limit=5)

    assert ([each["id"] for each in page["items"]], page["next"]) == (["f290"], None)


def test_the_widest_and_deepest_changes_fit_the_stores_limits(tmp_path):
    past = Past(tmp_path / "shop")
    paths = [f"{n}/{'é/' * 900}\udcff.py" for n in range(200)]
    action = past.act(*paths)
    past.judge(past.find(path=paths[0]), "confirmed", action)
    routes = Routes.of(fleet_of(tmp_path, past))

    assert routes.ids("actions", path="199/é") == ["a1"]
    assert routes.get("stats")["files"][0]["actions"] == 1


def test_a_fleet_lists_the_checkpoints_that_wait(tmp_path):
    past = Past(tmp_path / "shop")
    fields = {"session": "s1", "call": "", "tool": "sh", "trigger": "gate", "reason": "", "risk": 1}
    for name, state in (("c1", "waiting"), ("c2", "waiting"), ("c1", "closed")):
        past.record("checkpoint.x", Checkpoint(id=name, state=state, opened=MONDAY, **fields))
    routes = Routes.of(fleet_of(tmp_path, past))

    assert (routes.ids("checkpoints"), routes.ids("checkpoints", all=True)) == (
        ["c2"],
        ["c1", "c2"],
    )
    assert routes.get(f"checkpoints/{past.source.global_id('c1')}")["state"] == "closed"


@pytest.mark.parametrize(
    ("route", "query", "status", "remedy"),
    [
        ("actions", {"since": "yesterday"}, 422, "Write it in ISO 8601"),
        ("stats", {"since": "2026-02-01", "until": "2026-01-01"}, 422, "Swap them"),
        ("stats", {"observer": "mypy"}, 422, "query.observer: Extra inputs are not permitted"),
        ("attributions", {"cursor": "5"}, 422, "query.cursor: Extra inputs are not permitted"),
        ("actions", {"after": "-1"}, 422, "Pass the last page's `next`"),
        ("actions", {"after": "5"}, 400, "Pass the last page's `next`"),
        ("actions", {"after": "STORE:f1"}, 400, "Pass the last page's `next`"),
        ("attributions", {"after": "STORE:f999:a1"}, 400, "Pass the last page's `next`"),
        ("events", {"after": "1-2"}, 400, "0 for the beginning, or `now`"),
        ("events/stream", {"after": "-".join(["999999"] * 16)}, 400, "0 for the beginning"),
        ("findings", {"severity": "dire"}, 422, "'low', 'medium', 'high' or 'critical'"),
        ("findings", {"workspace": "x" * 20_000}, 400, "GET /v1/workspaces lists them"),
        ("findings", {"session": "s1"}, 400, "Give its global id"),
        ("findings", {"session": "STORE:s99"}, 404, "names them"),
        ("actions/a1", {"workspace": "ci"}, 400, "could be in any of 2 stores"),
        ("graph", {"around": "STORE:file:" + "x" * 20_000}, 400, "relative to the workspace"),
    ],
)
def test_a_bad_filter_or_cursor_is_refused_with_the_remedy(world, route, query, status, remedy):
    pasts, routes = world
    query = {key: text.replace("STORE", pasts[0].source.store) for key, text in query.items()}

    assert remedy in routes.get(route, status, **query)["error"]


def test_times_may_be_dates_or_have_offsets_and_lie_far_out(world):
    _, routes = world
    spellings = ["2026-01-07", "2026-01-07T02:00:00+02:00", "2026-01-07T02:00:00 02:00"]

    first, *others = (routes.ids("actions", since=each) for each in spellings)
    everything = routes.ids("actions", since="0001-01-01T00:00+23:00", until="9999-12-31")

    assert others == [first, first]
    assert 0 < len(first) < len(everything) == len(routes.ids("actions"))
