"""Totals that are kept as events come, against counting again from the records."""

from collections import Counter
from statistics import mean

import pytest

from knockon.history.index import stats
from knockon.history.views import timestamp
from tests.support.pasts import MONDAY, Past, Routes, fleet_of

SECONDS = {"hour": 3600, "day": 86_400, "week": 604_800}


def recount(pasts, first, end):
    actions, guilty, findings, fixes, delays, errors = [], set(), 0, [], [], []
    used, blamed = Counter(), set()
    for past in pasts:
        catalog = past.catalog
        own = {a.id: a for a in catalog.actions() if first <= a.started < end}
        actions += own.values()
        for action in own.values():
            used.update([*(("files", path) for path in action.changed), ("tools", action.tool)])
            if review := catalog.review_of(action.id):
                errors.append((review.chance - review.harmed) ** 2)
        for finding in (each for each in catalog.findings() if not each.advice):
            causes = finding.causes if finding.verdict == "confirmed" else ()
            if first <= finding.opened < end:
                findings += 1
                began = [catalog.action(cause.action).started for cause in causes]
                delays += [max(0, finding.opened - max(began))] if began else []
            if finding.state == "fixed" and first <= finding.closed < end:
                fixes.append(max(0, finding.closed - finding.opened))
            for cause in (each for each in causes if each.action in own):
                guilty.add(who := past.source.global_id(cause.action))
                blamed |= {(who, "files", path) for path in cause.chain}
                blamed.add((who, "tools", own[cause.action].tool))
    means = {"detect_s": delays, "fix_s": fixes, "brier": errors}
    figures = {
        "actions": len(actions),
        "writes": sum(bool(each.changed) for each in actions),
        "findings": findings,
        "regressions": len(guilty),
        "fixed": len(fixes),
        "detected": len(delays),
        "scored": len(errors),
        **{
            key: pytest.approx(mean(each), abs=1e-3) if each else None
            for key, each in means.items()
        },
    }
    return figures, {key: (n, used[key]) for key, n in Counter(b[1:] for b in blamed).items()}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    names = ["north", "ci", "ci"]
    pasts = [Past(folder / str(n), name).wander(n + 10, 150) for n, name in enumerate(names)]
    return pasts, Routes.of(fleet_of(folder, *pasts))


@pytest.mark.parametrize(("workspace", "merged"), [("", 8), ("north", 8), ("ci", 8), ("ci", 1)])
@pytest.mark.parametrize("bucket", SECONDS)
def test_totals_and_rankings_equal_a_recount(world, bucket, workspace, merged, monkeypatch):
    monkeypatch.setattr(stats, "MAX_MERGED_STORES", merged)
    pasts = [past for past in world[0] if workspace in ("", past.source.workspace)]
    length = SECONDS[bucket]
    first, end = MONDAY + length, MONDAY + length + max(2 * length, 9 * 86_400)
    period = {"since": timestamp(first + 1), "until": timestamp(end - 1)}

    answer = world[1].get("stats", bucket=bucket, workspace=workspace, **period)

    totals, rankings = recount(pasts, first, end)
    assert totals["regressions"] > 0
    assert (answer["totals"], answer["since"]) == (totals, timestamp(first))
    assert rankings == {
        (table, row["name"]): (row["regressions"], row["actions"])
        for table in ("files", "tools")
        for row in answer[table]
    }
    assert sum(row["regressions"] for row in answer["agents"]) == totals["regressions"]
    assert sum(row["actions"] for row in answer["buckets"]) == totals["actions"]
    starts = {timestamp(start): start for start in range(first, end, length)}
    for row in answer["buckets"][:2]:
        start = starts[row.pop("start")]
        assert row == recount(pasts, start, start + length)[0]


def test_a_guilty_action_counts_once_and_advice_new_tests_and_intended_changes_not_at_all(tmp_path):
    past = Past(tmp_path / "shop")
    past.session("codex")
    guilty, *others = (past.act("src/a.py", session="s1") for _ in range(4))
    for _ in range(3):
        past.find(guilty, verdict="confirmed")
    past.find(others[0], verdict="confirmed", advice=True)
    past.find(others[1], verdict="confirmed", in_progress=True)
    past.change("finding.accepted", past.find(others[2], verdict="confirmed"), state="accepted")

    answer = Routes.of(fleet_of(tmp_path, past)).get("stats")

    assert (answer["totals"]["regressions"], answer["totals"]["findings"]) == (1, 5)
    assert [answer[table] for table in ("files", "tools", "agents")] == [
        [{"name": name, "actions": 4, "regressions": 1, "rate": 0.25}]
        for name in ("src/a.py", "edit", "codex")
    ]


def test_a_period_with_too_much_to_read_loses_its_oldest_buckets_and_says_so(tmp_path, monkeypatch):
    past = Past(tmp_path / "shop")
    for day in range(40):
        past.now = MONDAY + day * 86_400
        past.act()
    routes = Routes.of(fleet_of(tmp_path, past))
    usual = routes.get("stats")
    monkeypatch.setattr(stats, "MAX_ROWS", 6)

    cut = routes.get("stats", since="2020-01-01")

    assert [
        (each["complete"], each["since"], each["totals"]["actions"]) for each in (usual, cut)
    ] == [
        (True, timestamp(MONDAY + 10 * 86_400), 30),
        (False, timestamp(MONDAY + 35 * 86_400), 5),
    ]


def test_an_empty_fleet_has_no_rows_and_no_averages(tmp_path):
    routes = Routes.of(fleet_of(tmp_path))

    answer = routes.get("stats")

    assert (answer["buckets"], answer["files"], answer["totals"]["brier"]) == ([], [], None)
    assert [routes.items(each) for each in ("actions", "attributions", "plans")] == [[]] * 3
    assert routes.get("graph") == {"nodes": [], "edges": []}
