"""A log reaches a fleet exactly once, whatever the database does."""

import shutil
import sys
from contextlib import closing

import pytest

from knockon.errors import KnockonError, UnavailableError
from knockon.history.fleet.copying import Copier, Follower
from knockon.history.fleet.fleet import FORMAT_VERSION, DivergedError, Fleet
from knockon.history.fleet.sources import open_fleet, workspace_log
from knockon.schemas.events import to_json
from knockon.store.kv import pack
from knockon.store.log import EventLog
from knockon.store.migration import open_log
from knockon.store.redact import Redactor
from knockon.store.sqlite import SqliteDriver
from tests.support.fleets import copy_all, record, rows
from tests.support.foundation import FAULTS, install_double


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    return install_double(tmp_path, monkeypatch)


@pytest.fixture
def fleet(cluster):
    return open_fleet(cluster.file)


@pytest.fixture
def shop(tmp_path):
    return tmp_path / "shop"


def undisturbed(folder):
    with closing(SqliteDriver(folder.parent / "undisturbed.sqlite")) as driver:
        copy_all(folder, Fleet(driver))
        return rows(driver)


@pytest.mark.parametrize("fault", FAULTS)
def test_after_any_fault_the_cluster_holds_the_bytes_of_an_undisturbed_copy(
    cluster, fleet, shop, fault
):
    record(shop, 6)
    cluster.faults.append(fault)

    try:
        copy_all(shop, fleet)
    except UnavailableError:
        record(shop, 3)  # So the second try is not the same transaction as the one that is late.
        copy_all(shop, fleet)

    assert cluster.raised[FAULTS[fault][0]] == 1
    assert rows(fleet.driver) == undisturbed(shop)


@pytest.mark.parametrize(
    ("code", "limit", "value"),
    [(2101, "max_transaction_bytes", 40_000), (1007, "seconds_per_read", 0.05)],
)
def test_a_batch_that_is_too_large_or_too_slow_is_halved_until_it_fits(
    cluster, fleet, shop, code, limit, value
):
    record(shop, 120)
    setattr(cluster, limit, value)

    copy_all(shop, fleet)

    assert cluster.raised[code] > 0
    assert rows(fleet.driver) == undisturbed(shop)


def test_large_events_go_a_few_at_a_time_and_come_back_whole(cluster, fleet, shop):
    source = record(shop, 1, output_blob="é" * 40_000)
    for _ in range(2):
        record(shop, 25, output_blob="é" * 40_000)

    copy_all(shop, fleet)

    assert not cluster.raised
    assert [len(a.output_blob) for a in fleet.catalog(source.store).actions()] == [40_000] * 51


def test_an_event_that_can_never_fit_is_named_and_not_skipped(cluster, fleet, shop):
    source = record(shop, 2)
    record(shop, 1, output_blob="x" * 90_000)
    record(shop, 1)
    cluster.max_transaction_bytes = 80_000

    with pytest.raises(KnockonError, match="Event 3 of shop does not fit the fleet's database"):
        copy_all(shop, fleet)
    assert fleet.cursor(source.store) == 2


@pytest.mark.parametrize("more", [1, 3, 5], ids=["shorter", "as long", "longer"])
def test_a_copy_of_a_log_that_went_its_own_way_is_not_mixed_in(fleet, shop, tmp_path, more):
    record(shop, 2)
    restored = shutil.copytree(shop, tmp_path / "restored" / "shop")
    record(shop, 3)
    copy_all(shop, fleet)
    held = rows(fleet.driver)
    copy_all(restored, fleet)  # So far it is only an older state of the same log.

    record(restored, more)

    with pytest.raises(DivergedError, match="that log was restored or copied"):
        copy_all(restored, fleet)
    assert rows(fleet.driver) == held


def test_of_two_copies_that_race_only_the_first_is_added(fleet, shop, tmp_path):
    source = record(shop, 2)
    twin = shutil.copytree(shop, tmp_path / "twin" / "shop")
    record(shop, 1, tool="first")
    record(twin, 4, tool="second")

    with workspace_log(twin) as log:
        slower = Copier(log, fleet)
        slower.locate()
        copy_all(shop, fleet)
        with pytest.raises(DivergedError):
            slower.send()

    assert [a.tool for a in fleet.catalog(source.store).actions()] == ["edit", "edit", "first"]


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_fleet_in_a_newer_format_is_refused_untouched(throwaway_home, cluster, shop, on_cluster):
    file = cluster.file if on_cluster else None
    record(shop, 1)
    with closing((fleet := open_fleet(file)).driver) as driver:
        copy_all(shop, fleet)
        assert driver.read(lambda tx: tx.get(pack("format"))) == to_json(
            {"version": FORMAT_VERSION}
        )
        driver.transact(lambda tx: tx.set(pack("format"), to_json({"version": FORMAT_VERSION + 1})))
        held, source = rows(driver), record(shop, 1)

        with workspace_log(shop) as log:
            for attempt in (lambda: open_fleet(file), lambda: fleet.ingest(source, [log.event(2)])):
                with pytest.raises(KnockonError, match=r"left as it is\. Upgrade Knockon\."):
                    attempt()
        assert rows(driver) == held


def test_a_log_that_is_being_begun_is_either_absent_or_readable(tmp_path):
    file, stores = tmp_path / "log.sqlite", []

    def read_at_each_line(frame, *_):
        if file.exists():
            with workspace_log(tmp_path) as log:
                stores.append(log.source.store)
        return read_at_each_line if "/knockon/store/" in frame.f_code.co_filename else None

    redactor = Redactor()
    sys.settrace(read_at_each_line)
    try:
        with closing(open_log(file)) as driver:
            begun = EventLog(driver, redactor)
    finally:
        sys.settrace(None)

    assert set(stores) == {begun.uuid}


def test_following_takes_in_new_and_growing_logs_past_a_broken_one_and_then_rests(
    cluster, fleet, tmp_path
):
    state, broken = tmp_path / "state", tmp_path / "state" / "broken"
    broken.mkdir(parents=True)
    (broken / "log.sqlite").write_text("not a database" * 100)
    follower, one = Follower(state, fleet), record(state / "one", 250)

    def follow():
        while follower.copy_batches():
            pass
        return {each.workspace: fleet.cursor(each.store) for each in fleet.sources()}

    assert follow() == {"one": 250}
    record(state / "one", 1)
    record(state / "two", 2)
    saved = (state / "one" / "log.sqlite").read_bytes()
    assert follow() == {"one": 251, "two": 2}
    assert (state / "one" / "log.sqlite").read_bytes() == saved
    assert fleet.catalog(one.store).count("action") == 251
    before = cluster.transactions
    assert not follower.copy_batches()
    assert cluster.transactions == before
