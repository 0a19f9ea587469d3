"""Real runtimes replicate into one cluster."""

import asyncio
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest

from knockon.api.app import create_app
from knockon.daemon.history_server import create_history_app
from knockon.exports import foundationdb
from knockon.history.fleet.fleet import Fleet
from knockon.history.fleet.sources import open_fleet
from knockon.schemas.records import Feedback
from knockon.store.foundationdb import FoundationDriver
from tests.support.fleets import ask
from tests.support.foundation import FAULTS, RealCluster, install_double
from tests.support.projects import SHOP

SECRET = "ghp_" + "a1B2" * 9


class Sidecar:
    def __init__(self, watch, cluster, name="shop", only=(), timeout_s=0.2):
        config = (
            f'name = "{name}"\n[fdb]\ncluster_file = "{cluster.file}"\ntimeout_s = {timeout_s}\n'
        )
        self.project = watch(SHOP, only=list(only), config=config)
        self.run = self.project.run
        self.start()

    def start(self):
        async def begin():
            return asyncio.create_task(self.exports.run())

        self.state = self.project.runtime.state
        self.exports = self.project.parts.exports
        self._sending = self.run(begin())

    def stop(self):
        self._sending.cancel()
        self.run(asyncio.wait([self._sending]))

    def settle(self):
        """Record no more, so that answers hold still."""
        self.run(self.project.runtime.authorship.catch_up())
        self.project._work.cancel()
        self.run(asyncio.wait([self.project._work]))
        self.flush()

    def flush(self):
        assert self.run(self.exports.flush(60)), self.exports.states()

    def until(self, holds):
        async def wait():
            async with asyncio.timeout(60):
                while not holds():
                    await asyncio.sleep(0.01)

        self.run(wait())

    def fault(self):
        return self.exports.states()[0]["fault"]


@pytest.fixture
def double(tmp_path, monkeypatch):
    return install_double(tmp_path, monkeypatch)


@pytest.fixture(params=["double", "cluster"])
def cluster(request, tmp_path, monkeypatch):
    if request.param == "double":
        double = install_double(tmp_path, monkeypatch)
        double.fleet, double.timeout_s = open_fleet(double.file), 0.2
        yield double
        return
    with closing(RealCluster()) as real:
        real.inject(monkeypatch)
        monkeypatch.setattr(
            foundationdb, "FoundationDriver", partial(FoundationDriver, prefix=real.prefix)
        )
        real.fleet, real.timeout_s = Fleet(real.driver()), 30
        # A shared cluster is not ours to stop, so its outage is a run of timeouts.
        real.set_up = lambda up: (
            real.faults.clear() if up else real.faults.extend(["timeout, lost"] * 999)
        )
        yield real


def without_diffs(answer):
    if isinstance(answer, dict):
        return {key: without_diffs(value) for key, value in answer.items() if key != "diff"}
    return [without_diffs(each) for each in answer] if isinstance(answer, list | tuple) else answer


def questions(state):
    store, catalog = state.source.store, state.catalog
    ids = {"actions": catalog.actions(), "findings": catalog.findings()}
    ids = {kind: [state.source.global_id(each.id) for each in ids[kind]] for kind in ids}
    lists = ["actions?", "findings?", "findings?all=true&", "attributions?all=true&", "events?"]
    return [
        *(f"/v1/{route}workspace={store}&limit=1000" for route in lists),
        f"/v1/stats?bucket=hour&workspace={store}",
        *(f"/v1/{kind}/{each}" for kind in ids for each in ids[kind]),
        *(f"/v1/graph?around={each}&depth=3" for kind in ids for each in ids[kind]),
    ]


def test_three_sidecars_replicate_through_faults_and_the_fleet_answers_as_each_of_them_does(
    watch, cluster, monkeypatch
):
    impatient = partial(foundationdb.Replicator, longest_pause_s=0.2)
    monkeypatch.setattr(foundationdb, "Replicator", impatient)
    sidecars = [
        Sidecar(watch, cluster, name, ["syntax", "imports"], cluster.timeout_s)
        for name in ("north", "south", "east")
    ]
    faults = random.Random(8).sample(list(FAULTS), len(FAULTS))
    gone = threading.Barrier(3, action=partial(cluster.set_up, False), timeout=120)
    back = threading.Barrier(3, action=partial(cluster.set_up, True), timeout=120)
    cluster.faults.extend(faults * 2)

    def work(sidecar):
        project, name = sidecar.project, sidecar.state.source.workspace
        project.replace("shop/cart.py", "def total", f"def total_{name}")
        project.wait()
        while cluster.faults:
            project.edit({"notes.md": f"{sidecar.state.log.last_seq} {SECRET}\n"})
            sidecar.flush()
        sidecar.flush()
        gone.wait()
        project.edit({f"{name}.json": "{"})
        project.wait()
        sidecar.until(sidecar.fault)
        assert sidecar.exports.states()[0]["behind"] > 0
        back.wait()
        cluster.faults.extend(faults)
        project.edit({f"{name}.json": "{}"})
        found = project.findings(all=True)
        sidecar.settle()
        return found

    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(work, sidecars))

    assert {1007, 1020, 1021, 1031} <= set(cluster.raised)
    for findings in found:
        assert {(f["observer"], f["state"]) for f in findings} == {
            ("imports", "open"),
            ("syntax", "fixed"),
        }
    local = {}
    for sidecar in sidecars:
        parts = sidecar.project.parts
        app = create_app(parts, None, SimpleNamespace(url=None))
        local |= {each: sidecar.run(ask(app, each)) for each in questions(sidecar.state)}
        sidecar.stop()
        parts.history.reader.close()
        shutil.rmtree(sidecar.state.folder)
    server = create_history_app(cluster.fleet)
    for question, answer in local.items():
        assert answer[0] == 200, (question, answer)
        assert without_diffs(asyncio.run(ask(server, question))) == without_diffs(answer), question
    _, workspaces = asyncio.run(ask(server, "/v1/workspaces"))
    assert {each["workspace"]: each["events"] for each in workspaces["items"]} == {
        each.state.source.workspace: each.state.log.last_seq for each in sidecars
    }
    for sidecar in sidecars:
        named = sidecar.state.source.global_id
        _, graph = asyncio.run(ask(server, f"/v1/graph?around={named('f1')}&depth=2"))
        assert {"source": "a1", "kind": "caused", "target": "f1"} in graph["edges"]
        assert sidecar.state.source.store in str(graph)


def test_an_agent_goes_on_and_the_daemon_stops_without_waiting_for_a_cluster_that_is_away(
    watch, double
):
    double.set_up(False)
    sidecar = Sidecar(watch, double, timeout_s=600)
    sidecar.until(lambda: double.waiting)

    assert sidecar.project.edit({"notes.md": "written meanwhile\n"}) == "a1"
    assert not sidecar.run(sidecar.exports.flush(600, patient=False))
    assert sidecar.fault() == "The cluster is not answering."
    sidecar.stop()
    assert (double.waiting, double.raised) == (0, {1025: 1})

    double.set_up(True)
    sidecar.project.restart()
    sidecar.start()
    sidecar.flush()
    catalog = open_fleet(double.file).catalog(sidecar.state.source.store)
    assert catalog.action("a1").changed == ("notes.md",)
    sidecar.stop()


def test_an_idle_sidecar_asks_nothing_and_fills_a_wiped_cluster_again_with_no_secret(watch, double):
    sidecar = Sidecar(watch, double)
    sidecar.state.record("feedback.sent", Feedback(session="s1", findings=(), text=SECRET))
    sidecar.flush()
    before = double.transactions
    sidecar.run(asyncio.sleep(0.4))
    assert double.transactions == before

    double.wipe()
    sidecar.project.edit({"notes.md": "the first since\n"})
    sidecar.flush()

    assert open_fleet(double.file).cursor(sidecar.state.source.store) == sidecar.state.log.last_seq
    stored = b"".join(double.contents().values())
    assert b"[redacted]" in stored
    assert SECRET.encode() not in stored
    sidecar.stop()


def test_a_restored_log_says_why_it_is_replicated_no_further(watch, double, tmp_path):
    sidecar = Sidecar(watch, double)
    backup = shutil.copytree(sidecar.state.folder, tmp_path / "backup")
    sidecar.project.edit({"notes.md": "lost with the disk\n"})
    sidecar.flush()
    sidecar.stop()
    held = double.contents()
    shutil.rmtree(sidecar.state.folder)
    backup.rename(sidecar.state.folder)

    sidecar.project.restart()
    sidecar.start()
    sidecar.project.edit({"notes.md": "another past\n"})
    sidecar.until(sidecar.fault)

    assert "that log was restored or copied" in sidecar.fault()
    assert double.contents() == held
    sidecar.stop()
