"""The work that is interrupted in each phase, the cue for the kill, and how it has to go on."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil

from benchmarks.kills.checks import picture
from benchmarks.kills.rig import Json, Rig, StuckError, lives, until
from benchmarks.kills.rounds import Kill, Round
from benchmarks.kills.scripts import Work, arm, disarm, has_sprung, lay_out, saved, trap, work
from knockon.client.state_folder import is_running, last_daemon
from knockon.workspace.blobs.blobs import Blobs

_TEST = """import subprocess

def test_price():
    subprocess.run({trap!r}, shell=True)
    assert open("price").read() == "1\\n"
"""


@contextlib.contextmanager
def meanwhile(request: Callable[[], Any]) -> Iterator[Callable[[], bool]]:
    """Yields whether the request is over. The kill may well cut it off."""
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(request).done


def _in_write(
    rig: Rig, moment: str, job: Work, is_over: Callable[[], object]
) -> Callable[[], object]:
    """The cue that the journal is there, that a seeded file is written, or that all of them are."""
    journal, path = rig.state / "undo.journal", rig.rng.choice(job.rewritten)
    path = job.rewritten[-1] if moment == "last file" else path
    size = len(job.after[path][1])
    if moment == "journal":
        return lambda: journal.exists() or is_over()
    return lambda: (rig.root / path).stat().st_size == size or is_over()


def _jitter_s(moment: str) -> float:
    return 0.03 if moment == "last file" else 0.002


def start(rig: Rig, observers: list[str]) -> None:
    if rig.daemon is None:
        lay_out(rig, observers)
        rig.start()


def snapshot(rig: Rig, kill: Kill) -> None:
    if kill.moment == "first":
        return _first_snapshot(rig, kill)
    start(rig, [])
    job, round_ = work(rig), Round(rig, kill)
    blobs = [hashlib.sha256(job.after[path][1]).hexdigest() for path in job.rewritten]
    cue = Blobs(rig.state / "blobs").path(rig.rng.choice(blobs)).exists
    action = rig.begin("change", sorted(job.paths)) if kill.moment == "action" else None
    if action:
        rig.shell(job.script)
    with meanwhile(lambda: rig.end(action) if action else rig.shell(job.script)):
        round_.strike(cue, 0.005)
    round_.recover([job.after])
    kill.landed = not round_.logged_before("snapshot.taken")
    if action:
        rig.end(action)
    return round_.conclude(job.after, {"change" if action else "external": job.files})


def _first_snapshot(rig: Rig, kill: Kill) -> None:
    lay_out(rig, [])
    before, round_ = picture(rig.root), Round(rig, kill)
    blob = hashlib.sha256(before[rig.rng.choice(work(rig).rewritten)][1]).hexdigest()
    cue = Blobs(rig.state / "blobs").path(blob).exists
    rig.launch()
    until((rig.state / "daemon.json").exists, pause_s=0.001)
    round_.strike(cue, 0.002)
    round_.recover([before])
    kill.landed = not round_.logged_before("snapshot.taken")
    files = rig.connection.get("/v1/status")["files"]
    round_.expect(
        files == sum(bool(content) for _, content in before.values()), "Files are missing."
    )
    if kill.landed:  # The bystander's edit is then part of the first snapshot.
        before, round_.edits = before | round_.edits, {}
    round_.conclude(before, {})


def undo(rig: Rig, kill: Kill) -> None:
    start(rig, [])
    done = work(rig)
    action = rig.act("change", done.script)
    job, round_ = Work(script="", before=done.after, after=done.before), Round(rig, kill)

    def request() -> Json:
        return dict(rig.connection.post(f"/v1/actions/{action}/undo"))

    with meanwhile(request) as is_over:
        round_.strike(_in_write(rig, kill.moment, job, is_over), _jitter_s(kill.moment))
    kill.landed = round_.journal_was_there
    round_.recover([job.before, job.after], job.rewritten)
    if not any(event["data"].get("undoes") == action for event in round_.log):
        round_.expect(request()["id"], "The undo can neither be found nor made again.")
    round_.conclude(job.after, {f"Take back {action}": job.files})


def prompt(rig: Rig, kill: Kill) -> None:
    """An undo of three actions as one."""
    start(rig, [])
    session = rig.connection.post("/v1/sessions", host="python", key="kills")["id"]
    name = rig.connection.post(f"/v1/sessions/{session}/prompts", text="Change it all")["id"]
    done = [work(rig)]
    done += [work(rig, following=done[-1]) for _ in range(2)]
    for each in done:
        rig.act("change", each.script)
    job, round_ = Work(script="", before=done[-1].after, after=done[0].before), Round(rig, kill)
    intent = f"Take back prompt {name}"

    def request() -> Json:
        return dict(rig.connection.post("/v1/undo", prompt=name))

    with meanwhile(request) as is_over:
        round_.strike(_in_write(rig, kill.moment, job, is_over), _jitter_s(kill.moment))
    kill.landed = round_.journal_was_there
    round_.recover([job.before, job.after], job.rewritten)
    if not any(event["data"].get("intent") == intent for event in round_.log):
        round_.expect(request()["id"], "The undo can neither be found nor made again.")
    round_.conclude(job.after, {intent: job.files})


def replay(rig: Rig, kill: Kill) -> None:
    if rig.daemon is None:
        (rig.root / "price").write_text("1\n")
        (rig.root / "test_price.py").write_text(_TEST.format(trap=trap(rig, "probe")))
    start(rig, ["pytest"])
    _await_observers(rig)
    round_ = Round(rig, kill)
    scripts = {
        "before": "echo >> d0/f00.txt",
        "culprit": "echo 2 > price",
        "after": "echo >> d1/f00.txt",
    }
    actions = {intent: rig.act(intent, script) for intent, script in scripts.items()}
    after, armed = picture(rig.root), False

    def cue() -> object:
        nonlocal armed
        if kill.moment == "any time":
            return round_.heard("finding.opened") or round_.heard("finding.reopened")
        if not armed and (round_.heard("finding.opened") or round_.heard("finding.reopened")):
            arm(rig, "probe")
            armed = True
        return has_sprung(rig) or round_.heard("finding.judged")

    round_.strike(cue, 0.3 if kill.moment == "any time" else 0.02)
    disarm(rig)
    round_.recover([after])
    kill.landed = not round_.logged_before("finding.judged")
    _await_observers(rig)
    findings = rig.connection.get("/v1/findings")["items"]
    verdicts = [(each["verdict"], [c["action"] for c in each["causes"][:1]]) for each in findings]
    round_.expect(verdicts == [("confirmed", [actions["culprit"]])], f"Replay gave {verdicts}.")
    round_.conclude(
        after, {"before": ["d0/f00.txt"], "culprit": ["price"], "after": ["d1/f00.txt"]}
    )
    rig.act("mend", "echo 1 > price")


def _await_observers(rig: Rig) -> None:
    if not rig.connection.post("/v1/wait", timeout_s=120)["caught_up"]:
        raise StuckError("The observers never caught up.")


def plan(rig: Rig, kill: Kill) -> None:
    start(rig, [])
    first = work(rig)
    jobs = {"one": first, "two": work(rig, following=first)}
    steps = [
        {"id": name, "intent": name, "after": ["one"] * (name == "two")}
        | {"run": saved(rig, name, f"{job.script}\n{trap(rig, name)}")}
        for name, job in jobs.items()
    ]
    contract = {"goal": f"Change {rig.rng.random()}", "scope": ["**"], "steps": steps}
    text = json.dumps(contract | {"acceptance": [saved(rig, "accept", trap(rig, "accept"))]})
    round_, name = Round(rig, kill), rig.rng.choice(sorted(jobs))

    def run() -> None:
        opened = rig.connection.post(
            "/v1/plans", text=text, driver="run", pid=os.getpid(), env=rig.env
        )
        if not opened["plan"]:
            raise StuckError(f"The plan was refused: {opened['faults']}")

    def is_over() -> object:
        return round_.heard("plan.concluded")

    cues = {
        "command": lambda: has_sprung(rig),
        "acceptance": lambda: has_sprung(rig),
        "any time": lambda: len(round_.heard("plan.step_began")) > (name == "two"),
    }
    if kill.moment in ("command", "acceptance"):
        arm(rig, name if kill.moment == "command" else "accept")
    # A file that both steps change has the second one's size only after the second.
    cue = cues.get(kill.moment) or _in_write(rig, kill.moment, jobs[name], is_over)
    run()
    round_.strike(cue, 0.25 if kill.moment == "any time" else _jitter_s(kill.moment))
    disarm(rig)
    last_only = set(jobs["two"].rewritten) - first.paths
    is_last = len(round_.heard("plan.step_began")) == len(jobs)
    contested = last_only if is_last else set(first.rewritten) - jobs["two"].paths
    round_.recover([first.before, first.after, jobs["two"].after], contested)
    kill.landed = not round_.logged_before("plan.concluded")
    if kill.landed:
        state = rig.connection.post("/v1/plans/latest/wait", timeout_s=120)["state"]
        round_.expect(state == "interrupted", f"After the restart the plan is {state}.")
        run()
    ended = rig.connection.post("/v1/plans/latest/wait", timeout_s=120)
    round_.expect(ended["state"] == "completed", f"The plan is {ended['state']}. {ended['note']}")
    round_.conclude(jobs["two"].after, {name: job.files for name, job in jobs.items()})


class Mission:
    """Verifies one mission, with a kill on the way, and then applies copies of it."""

    def __init__(self) -> None:
        self._job: Work | None = None
        self._heard: list[Json] = []

    def __call__(self, rig: Rig, kill: Kill) -> None:
        if self._job is None:
            return self._prepare(rig, kill)
        rig.close()
        for name, place in (("project", rig.root), ("state", rig.state)):
            shutil.rmtree(place)
            shutil.copytree(rig.folder / "verified" / name, place, symlinks=True)
        rig.heard, rig.daemon = list(self._heard), None
        job, round_ = self._job, Round(rig, kill)
        command = rig.spawn("-m", "knockon", "mission", "--resume", "m1")
        earlier = last_daemon(rig.state)["pid"]
        if not until(lambda: last_daemon(rig.state)["pid"] != earlier, pause_s=0.005):
            raise StuckError("The command started no daemon.")
        rig.daemon = psutil.Process(last_daemon(rig.state)["pid"])
        victim = psutil.Process(command.pid) if kill.moment == "its command" else None
        cue = _in_write(rig, kill.moment, job, lambda: command.poll() is not None)
        round_.strike(cue, _jitter_s(kill.moment), victim)
        kill.landed = round_.journal_was_there
        if not until(lambda: command.poll() is not None):
            raise StuckError("`knockon mission` outlived its daemon.")
        round_.expect(not is_running(rig.state), "A daemon is still running.")
        round_.recover([job.before, job.after], job.rewritten)
        state = rig.connection.get("/v1/missions/m1")["state"]
        round_.expect(state in ("interrupted", "applied"), f"After the restart it is {state}.")
        if state != "applied":
            state = self._go_on(rig, resume="m1")["state"]
        round_.expect(state == "applied", f"The mission is {state}.")
        return round_.conclude(job.after, {"change": job.files})

    def _prepare(self, rig: Rig, kill: Kill) -> None:
        """A missing file holds the mission up just before its apply."""
        agent = {
            "name": "scripted",
            "command": saved(rig, "agent", ""),
            "writable": [str(rig.mailbox)],
        }
        fields = "".join(f"{key} = {json.dumps(value)}\n" for key, value in agent.items())
        lay_out(rig, [], f"[[missions.agents]]\n{fields}")
        job = work(rig)
        saved(rig, "agent", f"cat > /dev/null\n{job.script}\n{trap(rig, 'agent')}\necho Done.")
        rig.start()
        round_, order = Round(rig, kill), {"task": "change", "single": True, "acceptance": ["true"]}
        arm(rig, "agent")
        rig.connection.post("/v1/missions", **order, yes=True, env=rig.env)
        round_.strike(lambda: has_sprung(rig) or round_.heard("mission.ended"), 0.02)
        kill.landed = has_sprung(rig)
        round_.recover([job.before])
        round_.conclude(job.before, {})
        file = rig.root / job.rewritten[0]
        file.rename(rig.folder / "aside")
        waiting = self._go_on(rig, resume="m1")
        if (waiting["state"], waiting["stage"]) != ("waiting", "apply"):
            raise StuckError(f"It is {waiting['state']} in {waiting['stage']}. {waiting['note']}")
        rig.connection.post("/v1/missions/m1/stop", interrupt=True)
        (rig.folder / "aside").rename(file)
        checkpoint = waiting["questions"][0]["checkpoint"]
        rig.connection.post(f"/v1/checkpoints/{checkpoint}/answer", answer="proceed")
        rig.connection.get("/v1/status")
        self._heard, daemon = rig.events(), rig.daemon
        rig.connection.post("/v1/stop")
        until(lambda: not (daemon and lives(daemon)))
        for name, place in (("project", rig.root), ("state", rig.state)):
            shutil.copytree(place, rig.folder / "verified" / name, symlinks=True)
        self._job = Work(
            script="", before=job.before | round_.edits, after=job.after | round_.edits
        )

    def _go_on(self, rig: Rig, **order: object) -> Json:
        view: Json = rig.connection.post("/v1/missions", **order, env=rig.env)

        def has_halted() -> bool:
            view.update(rig.connection.get("/v1/missions/m1", after=view["seq"], wait_s=5))
            return bool(view["state"] != "running")

        until(has_halted)
        return view
