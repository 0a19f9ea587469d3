"""The log by pages and as server-sent events."""

import asyncio
import http.client
import json
import random
import threading
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from knockon.api.tcp import Guarded
from knockon.daemon.listeners import Server, listen
from knockon.history import feed
from tests.support.pasts import Past, Routes, fleet_of

SECRET = "ghp_" + "a1B2" * 9


@contextmanager
def serving(fleet):
    listener, url = listen("0")
    server = Server(Guarded(Routes.of(fleet, keep_alive_s=0.05).app, {"read": "token"}, ()))
    thread = threading.Thread(target=lambda: asyncio.run(server.serve([listener])))
    thread.start()
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join()


class Stream:
    def __init__(self, url, query="", token="token", last=None):
        address = urlsplit(url)
        self._connection = http.client.HTTPConnection(address.hostname, address.port, timeout=60)
        headers = {"Authorization": f"Bearer {token}"} | ({"Last-Event-ID": last} if last else {})
        self._connection.request("GET", f"/v1/events/stream?{query}", headers=headers)
        self.response = self._connection.getresponse()
        assert self.response.headers["content-type"].startswith("text/event-stream")
        self.last = last

    def message(self):
        lines = iter(lambda: self.response.readline().decode().rstrip("\n"), "")
        fields = dict(line.split(": ", 1) for line in lines)
        self.last = fields["id"]
        return fields

    def events(self, count):
        found = []
        while len(found) < count:
            if "data" in (message := self.message()):
                found.append(json.loads(message["data"]))
        return found

    def close(self):
        self.response.close()
        self._connection.close()


def test_a_fleets_pages_give_every_event_once_even_those_that_arrive_late(tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "_MAX_PASSED", 9)
    pasts = [Past(tmp_path / str(n), f"w{n % 2}").wander(n, 5) for n in range(20)]
    routes, rng = Routes.of(fleet := fleet_of(tmp_path, *pasts[:2])), random.Random(1)
    cursors, seen = {"": 0, "w1": 0}, {"": [], "w1": []}

    def take():
        before = dict(cursors)
        for workspace, after in before.items():
            page = routes.get("events", workspace=workspace, after=after, limit=7)
            seen[workspace] += [(each["store"], each["seq"]) for each in page["items"]]
            cursors[workspace] = page["next"]
        return cursors != before

    for past in rng.sample(pasts, len(pasts)):
        past.send(fleet, limit=4)
        take()
    for past in pasts:
        past.send(fleet)
    while take():
        pass

    for workspace, events in seen.items():
        for past in pasts:
            count = past.state.log.last_seq * (workspace in ("", past.source.workspace))
            own = [seq for store, seq in events if store == past.source.store]
            assert own == list(range(1, count + 1))


def test_a_fleets_stream_resumes_exactly_on_another_server_and_is_kept_alive(tmp_path):
    north, late = Past(tmp_path / "n", "north"), Past(tmp_path / "l", "late")
    north.now += 1000
    for past in (north, north, late):
        past.act()
    fleet = fleet_of(tmp_path, north)
    with (
        serving(fleet) as url,
        closing(Stream(url)) as first,
        closing(Stream(url, "after=now")) as new,
    ):
        heard = first.events(3)
        assert [new.message()[""] for _ in range(2)] == ["keep-alive"] * 2
    late.send(fleet)

    with serving(fleet_of(tmp_path)) as url:
        with closing(Stream(url, "after=now", last=first.last)) as second:
            heard += second.events(3)
            assert "data" not in second.message()
        with closing(Stream(url, last=new.last)) as third:
            assert [each["workspace"] for each in third.events(2)] == ["late"] * 2

    assert sorted((each["workspace"], each["seq"]) for each in heard) == [
        *(("late", seq) for seq in (1, 2)),
        *(("north", seq) for seq in (1, 2, 3, 4)),
    ]


def test_a_daemons_stream_is_live_harmless_resumes_and_ends_cleanly_at_a_stop(make_project):
    project = make_project().start()
    listener = project.connection.post("/v1/listener")
    url, token = listener["url"], listener["tokens"]["read"]
    with closing(Stream(url, "after=now", token)) as stream:
        start = int(stream.message()["id"])
        project.edit({"a.txt": "1"}, intent=f"{SECRET}\n\ndata: <script>\x1b[2J")
        heard = stream.events(2)

    with closing(Stream(url, "", token, last=stream.last)) as resumed:
        heard += resumed.events(2)
        logged = project.connection.get("/v1/events", after=start, limit=4)["items"]
        rows = project.connection.get("/v1/actions", path="a.txt")["items"]
        project.stop()
        rest = resumed.response.read()  # Raises if the stream is cut off.

    assert heard == logged
    assert rest == b"" or rest.endswith(b"\n\n")
    assert "<script>" in rows[0]["intent"]
    assert rows[0]["intent"] in [each["data"].get("intent") for each in heard]
    assert SECRET not in json.dumps([heard, rows])
