"""Logs with a chosen or a random past, and the history routes over them."""

import asyncio
import json
import random
from dataclasses import replace
from unittest import mock
from urllib.parse import urlencode

from fastapi import FastAPI

from knockon.api.history import add_history_routes
from knockon.api.replies import explain_errors
from knockon.history.fleet.fleet import Fleet
from knockon.history.reader import Reader
from knockon.runtime.state import State
from knockon.schemas.observations import SEVERITIES, Sighting
from knockon.schemas.records import Action, Cause, Finding, Review, Session
from knockon.schemas.settings.root import Config
from knockon.store.sqlite import SqliteDriver

MONDAY = 1_767_571_200
"""2026-01-05."""
PATHS = ["src/cart.py", "src/cart.pyi", "src/shop/café au lait.py", "srcs/a.py", "README.md"]
OBSERVERS = {"syntax": "immediate", "pytest": "short-term", "debt": "projected"}


class Past:
    def __init__(self, folder, name="shop", state=None):
        self.state = state or State(folder, folder, Config(name=name))
        self.source, self.catalog = self.state.source, self.state.catalog
        self.now = MONDAY

    def record(self, kind, record):
        with mock.patch("knockon.store.log.time") as clock:
            clock.time.return_value = self.now
            return self.state.record(kind, record)

    def session(self, host="claude", **fields):
        name = f"s{self.catalog.count('session') + 1}"
        fields |= {"key": name, "baseline": 1, "first_action": 1, "started": self.now}
        return self.record("session.began", Session(id=name, host=host, **fields))

    def act(self, *changed, session=None, tool="edit", **fields):
        name = f"a{self.catalog.count('action') + 1}"
        action = Action(id=name, session=session, tool=tool, before=1, started=self.now, **fields)
        self.record("action.began", action)
        ended = replace(action, result="ok", changed=changed, changed_count=len(changed))
        return self.record("action.ended", ended)

    def find(self, *causes, path=PATHS[0], observer="pytest", severity="high", **fields):
        name = f"f{self.catalog.count('finding') + 1}"
        subject = fields.pop("subject", f"{path}::{name}")
        sighting = Sighting(
            rule="r", path=path, gist=name, subject=subject, message="m", severity=severity
        )
        fields |= {"observer": observer, "layer": OBSERVERS[observer], "opened": self.now}
        fields |= {"causes": self._causes(causes), "absent_at": 1, "seen_at": 2}
        return self.record("finding.opened", Finding(id=name, sighting=sighting, **fields))

    def judge(self, finding, verdict, *causes):
        changes = {"verdict": verdict, "causes": self._causes(causes), "replayed": True}
        return self.change("finding.judged", finding, **changes)

    def fix(self, finding):
        return self.change("finding.closed", finding, state="fixed", closed=self.now, closed_at=3)

    def change(self, kind, finding, **changes):
        return self.record(kind, replace(self.catalog.finding(finding.id), **changes))

    def review(self, action, chance, harmed):
        name = f"r{self.catalog.count('review') + 1}"
        review = Review(id=name, action=action.id, chance=chance, harmed=harmed, features=("x",))
        self.record("prediction.reviewed", review)

    def wander(self, seed, steps):
        """Verdicts change, findings move and come back, and the clock is sometimes put back."""
        rng, actions, findings = random.Random(seed), [], []
        run = self.session("run")
        sessions = [run.id, self.session(parent=run.id).id, self.session("codex").id, None]
        for _ in range(steps):
            self.now += rng.choices([0, 7, 4000, 90_000, -30_000], [2, 9, 5, 2, 1])[0]
            suspects = rng.sample(actions[-6:], min(len(actions), rng.randint(0, 3)))
            match rng.choice("aaaffjjjxmor" if findings else "af" if actions else "a"):
                case "a":
                    paths, tool = rng.sample(PATHS, rng.randint(0, 2)), rng.choice(["edit", "sh"])
                    actions.append(self.act(*paths, session=rng.choice(sessions), tool=tool))
                case "f":
                    fields = {"path": rng.choice(PATHS), "observer": rng.choice(list(OBSERVERS))}
                    fields |= {"severity": rng.choice(SEVERITIES), "advice": rng.random() < 0.25}
                    findings.append(self.find(*suspects, **fields))
                case "j":
                    verdict = rng.choice(["confirmed", "confirmed", "unresolved"])
                    self.judge(rng.choice(findings), verdict if suspects else "flaky", *suspects)
                case "x":
                    self.fix(rng.choice(findings))
                case "m":
                    moved = rng.choice(findings)
                    sighting = replace(moved.sighting, path=rng.choice(PATHS))
                    self.change("finding.moved", moved, sighting=sighting)
                case "o":
                    reopened = {"state": "open", "closed": None, "closed_at": None}
                    self.change("finding.reopened", rng.choice(findings), **reopened)
                case "r":
                    self.review(rng.choice(actions), rng.choice([0.1, 0.5]), rng.random() < 0.5)
        return self

    def send(self, fleet, limit=10**6):
        fleet.ingest(
            self.source, self.state.log.after(fleet.cursor(self.source.store), limit=limit)
        )

    def reader(self):
        state = self.state
        return Reader.of_workspace(state.source, state.log, state.catalog, state.folder)

    def _causes(self, actions):
        return tuple(
            Cause(action=each.id, confidence=0.9 / rank, mechanism="did it", chain=each.changed[:1])
            for rank, each in enumerate(actions, start=1)
        )


def fleet_of(folder, *pasts):
    fleet = Fleet(SqliteDriver(folder / "fleet.sqlite"))
    for past in pasts:
        past.send(fleet)
    return fleet


class Routes:
    """`run` runs a coroutine. With a `home`, it must be the one that runs the workspace."""

    def __init__(self, reader, home=None, run=asyncio.run, **options):
        self.app, self._run = FastAPI(), run
        explain_errors(self.app)
        add_history_routes(self.app, reader, home, **options)

    @classmethod
    def of(cls, fleet, **options):
        return cls(Reader(fleet), **options)

    def get(self, route, status=200, **query):
        scope = {"type": "http", "method": "GET", "path": f"/v1/{route}", "role": "read"}
        scope |= {"headers": [], "query_string": urlencode(query).encode()}
        sent = asyncio.Queue()
        self._run(self.app(scope, asyncio.Queue().get, sent.put))
        head, body = sent.get_nowait(), sent.get_nowait()["body"].decode()
        assert head["status"] == status, body
        return json.loads(body) if body.startswith("{") else body

    def items(self, route, **query):
        found, after = [], 0
        while after is not None:
            page = self.get(route, after=after, **query)
            found, after = found + page["items"], page["next"]
        return found

    def ids(self, route, **query):
        return [each["id"] for each in self.items(route, **query)]
