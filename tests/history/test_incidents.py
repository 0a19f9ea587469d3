"""From a traceback of deployed code to the action that wrote the line."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from knockon.daemon.history_server import create_history_app
from knockon.errors import KnockonError
from knockon.history.fleet.sources import open_fleet
from knockon.schemas.reports import Report
from tests.support.authoring import CART, MEAN, git
from tests.support.fleets import ask

SECRET = "ghp_" + "a1B2" * 9
MAIN = "import cart\n\n\ndef summary(prices):\n    return round(cart.mean(prices), 2)\n"


def crash(folder):
    """The real traceback, as it would be on a server."""
    argv = [sys.executable, "-B", "-c", "import main; main.summary([])"]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=False)
    return done.stderr.replace(str(folder), "/srv/app")


def ranked(finding):
    return [cause.action for cause in finding.causes]


def observe(desk, **fields):
    return desk.run(desk.runtime.reports.receive(Report(**fields)))


@pytest.fixture
def shipped(make_desk):
    """a1 wrote the line that fails, between v1 and v2; a2 wrote its caller, before v3."""
    desk = make_desk(nested=True)
    desk.git("tag", "v1")
    desk.append("cart.py", MEAN)
    desk.git("tag", "v2", desk.commit())
    desk.edit({"main.py": MAIN})
    desk.git("tag", "v3", desk.commit())
    traceback = crash(desk.root)
    desk.edit({"cart.py": "# Rewritten\n" * 20, "main.py": None})
    return desk, traceback


def test_frames_are_read_at_the_revision_and_ranked_by_depth_and_age(shipped):
    desk, traceback = shipped

    finding = observe(desk, traceback=traceback, revision="v3")

    assert (finding.sighting.subject, finding.verdict) == ("cart.py:15", "estimated")
    assert ranked(finding) == ["a1", "a2"]
    assert ranked(observe(desk, traceback=traceback, revision="v3", last_good="v1")) == ["a1", "a2"]
    assert ranked(observe(desk, traceback=traceback, revision="v3", last_good="v2")) == ["a2", "a1"]
    again = traceback.replace("/srv/app", "C:\\app").replace("\n", "\r\n")
    assert observe(desk, traceback=again, revision="v3").id == finding.id
    assert [(f["verdict"], f["state"]) for f in desk.findings()] == [("estimated", "open")] * 3


@pytest.mark.parametrize(
    ("revision", "remark"), [("f" * 40, "Git does not have"), ("v1", "does not fit that revision")]
)
def test_the_tracebacks_own_lines_stand_in_for_a_revision_that_is_missing_or_wrong(
    shipped, revision, remark
):
    desk, traceback = shipped

    finding = observe(desk, traceback=traceback, revision=revision)

    assert ranked(finding) == ["a1", "a2"]
    assert remark in finding.note


@pytest.mark.parametrize("line", ["return None", "name = name.strip()"])
def test_a_quoted_line_that_could_be_anyones_names_nobody(make_desk, line):
    desk = make_desk({"cart.py": "def label(name):\n    name = name.strip()\n"})
    desk.append("cart.py", "def key(name):\n    name = name.strip()\n    return None\n")
    traceback = f'  File "/srv/cart.py", line 2, in label\n    {line}\nAttributeError: strip\n'

    finding = observe(desk, traceback=traceback, revision="f" * 40)

    assert (finding.verdict, finding.causes) == ("unresolved", ())


def test_old_lines_are_not_suspected_when_what_changed_was_not_recorded(make_desk):
    desk = make_desk()
    desk.append("cart.py", MEAN)
    good = desk.commit()
    clone = desk.elsewhere({"main.py": MAIN})
    desk.git("fetch", "-q", clone, "HEAD")

    finding = observe(desk, traceback=crash(clone), revision="FETCH_HEAD", last_good=good)

    assert (finding.verdict, finding.causes) == ("unresolved", ())
    assert finding.note.startswith("No recorded action wrote")


def test_paths_and_a_line_lead_to_what_was_written_since_the_last_good_revision(shipped):
    desk, _ = shipped

    assert ranked(observe(desk, paths=["/srv/app/cart.py"], revision="v3", last_good="v1")) == [
        "a1"
    ]
    assert ranked(observe(desk, paths=["/srv/app/cart.py"], revision="v3", last_good="v2")) == []
    assert ranked(observe(desk, path="main.py", line=5, revision="v3")) == ["a2"]


def test_revisions_that_make_no_sense_are_refused(shipped):
    desk, traceback = shipped
    for fields, complaint in [
        ({"revision": "--all"}, "is not a revision"),
        ({"last_good": "v1"}, "needs the one that failed"),
        ({"revision": "v2", "last_good": "v3"}, "already has all of v2"),
        ({"revision": "v3", "command": "false"}, "takes no revision"),
        ({"revision": "v3", "traceback": 'File "/x/y.py", line 1'}, "None of the reported files"),
    ]:
        with pytest.raises(KnockonError, match=complaint):
            observe(desk, **{"traceback": traceback, **fields})
    assert desk.findings() == []


class Server:
    def __init__(self, fleet, repository=None):
        self.app = create_history_app(fleet, repository)

    def get(self, target):
        status, document = asyncio.run(ask(self.app, target))
        assert status == 200, document
        return document

    def post(self, role="agent", **body):
        scope = {"type": "http", "method": "POST", "path": "/v1/observations", "role": role}
        scope |= {"query_string": b"", "headers": [(b"content-type", b"application/json")]}
        sent = []

        async def receive():
            return {"type": "http.request", "body": json.dumps(body).encode()}

        async def send(message):
            sent.append(message)

        asyncio.run(self.app(scope, receive, send))
        return sent[0]["status"], json.loads(sent[1]["body"])


@pytest.fixture
def fleet(throwaway_home):
    with closing((fleet := open_fleet(None)).driver):
        yield fleet


@pytest.mark.parametrize("with_repository", [False, True])
def test_every_server_shows_one_finding_whose_causes_are_in_two_runners_stores(
    make_desk, fleet, tmp_path, with_repository
):
    first = make_desk()
    first.append("cart.py", MEAN)
    first.commit()
    second = make_desk(clone=first)
    second.edit({"main.py": MAIN})
    report = {"traceback": crash(second.root), "revision": second.commit()}
    git(tmp_path, "clone", "-q", "--bare", second.top, "mirror.git")
    one, two = first.send(fleet), second.send(fleet)
    cursors = [fleet.cursor(one), fleet.cursor(two)]
    repository = tmp_path / "mirror.git" if with_repository else None

    with closing((other := open_fleet(None)).driver), ThreadPoolExecutor(4) as pool:
        copies = [Server(fleet, repository), Server(other, repository)]
        answers = list(pool.map(lambda n: copies[n % 2].post(**report), range(4)))

    status, finding = answers[0]
    assert (status, answers) == (200, answers[:1] * 4)
    assert [cause["action"] for cause in finding["causes"]] == [f"{one}:a1", f"{two}:a1"]
    assert ("from the lines at" in finding["note"]) == with_repository
    get, name = Server(fleet).get, finding["global_id"]
    assert [each["global_id"] for each in get("/v1/findings?workspace=shop")["items"]] == [name]
    assert [cause["named"] for cause in get(f"/v1/findings/{name}")["causes"]] == [True, False]
    page = get("/v1/attributions?limit=1")
    rows = page["items"] + get(f"/v1/attributions?after={page['next']}")["items"]
    assert [(row["finding"], row["action"], row["agent"]) for row in rows] == [
        (name, f"{store}:a1", "python") for store in sorted([one, two])
    ]
    assert [r["action"] for r in get(f"/v1/attributions?session={two}:s1")["items"]] == [
        f"{two}:a1"
    ]
    action = get(f"/v1/actions/{one}:a1")
    assert ([f["id"] for f in action["findings"]], action["consequences"]["open"]) == ([name], 1)
    suspected = {"source": f"{one}:a1", "target": "f1", "kind": "suspected"}
    assert suspected in get(f"/v1/graph?around={name}")["edges"]
    assert (
        suspected | {"source": "a1", "target": name} in get(f"/v1/graph?around={one}:a1")["edges"]
    )
    assert [fleet.cursor(one), fleet.cursor(two)] == cursors
    first.replace("cart.py", "title", "upper")
    assert fleet.cursor(first.send(fleet)) == first.runtime.state.log.last_seq


def test_two_repositories_with_the_same_line_are_ambiguous_until_one_is_named(make_desk, fleet):
    shop, fork = make_desk(), make_desk(origin="https://host.test/fork", name="fork")
    for desk in (shop, fork):
        desk.append("cart.py", MEAN)
        desk.by_hand({"main.py": MAIN})
    stores = [shop.send(fleet), fork.send(fleet)]
    server, traceback = Server(fleet), crash(shop.root)

    _, both = server.post(traceback=traceback)
    _, by_name = server.post(traceback=traceback, workspace="shop")
    _, by_address = server.post(traceback=traceback, repository="git@host.test:fork.git")

    assert "It is ambiguous which action wrote cart.py:15." in both["note"]
    assert both["causes"][0]["confidence"] == both["causes"][1]["confidence"]
    for finding, store in zip((by_name, by_address), stores, strict=True):
        assert [(c["store"], c["external"]) for c in finding["causes"]] == [
            (store, False),
            (store, True),
        ]


def test_a_report_that_came_before_the_history_gets_its_cause_when_repeated(make_desk, fleet):
    desk = make_desk({"cart.py": CART, "main.py": MAIN})
    desk.append("cart.py", MEAN)
    report = {"traceback": crash(desk.root), "revision": desk.commit()}
    server = Server(fleet, desk.top)

    _, early = server.post(**report)
    store = desk.send(fleet)
    _, late = server.post(**report)

    assert (early["verdict"], late["verdict"]) == ("unresolved", "estimated")
    assert early["global_id"] == late["global_id"]
    assert [row["action"] for row in server.get("/v1/attributions")["items"]] == [f"{store}:a1"]
    assert server.get("/v1/actions/a1")["store"] == store


def test_a_bare_line_number_does_not_clear_the_action_that_wrote_it(shipped, fleet):
    desk, _ = shipped
    desk.send(fleet)

    _, finding = Server(fleet, desk.top).post(path="cart.py", line=15)

    assert (finding["verdict"], finding["note"]) == (
        "unresolved",
        "Nothing shows what these lines are, so no action was looked for. Send a traceback, "
        "or a revision that git has here.",
    )


def test_a_server_runs_nothing_keeps_no_secret_and_refuses_readers(shipped, fleet, tmp_path):
    desk, traceback = shipped
    desk.send(fleet)
    server = Server(fleet, desk.top)

    assert server.post("read", traceback=traceback)[0] == 403
    assert server.post("operator", command=f"touch {tmp_path}/ran") == (
        400,
        {"error": "The history server runs no command. Send a traceback or paths."},
    )
    for bad in ({"traceback": ""}, {"workspace": "none"}, {"revision": "-x"}, {"traceback": "?"}):
        assert server.post(**{"traceback": traceback, **bad})[0] == 400
    planted = f"{traceback}ValueError: <script>\x1b[2J {SECRET}\n"
    _, finding = server.post(traceback=planted, revision="v3", last_good=SECRET)

    assert (finding["subject"], finding["causes"][0]["id"]) == ("cart.py:15", "a1")
    assert finding["message"] == "ValueError: <script>\x1b[2J [redacted]"
    assert SECRET not in json.dumps(server.get("/v1/events?limit=1000"))
