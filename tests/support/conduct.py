"""Drives a watched project's gate and hooks as an agent would, and replays what was decided."""

import json
import subprocess
import uuid
from dataclasses import replace

from knockon.adaptation.sessions.decide import decide_for
from knockon.hosts import claude, codex, gemini
from knockon.hosts.payloads import decode
from knockon.runtime.calls.admission import Hold
from knockon.runtime.recording.actions import Call, Outcome
from knockon.store.catalog import Catalog
from knockon.store.log import EventLog
from knockon.store.redact import Redactor
from knockon.store.sqlite import SqliteDriver
from knockon.workspace.snapshots import Snapshots
from tests.support.hosts import meaning

_HOOKS = {dialect.Hook.host: dialect.Hook for dialect in (claude, codex, gemini)}


def shell(project, command, *, session=None, background=False):
    """Really run it, if it is let in. Gives what the agent hears, after `REFUSED ` if it is not."""

    async def call():
        asked = Call(tool="Bash", input=command, command=command, cwd=str(project.root))
        admission = await project.calls.begin(session or project.session, asked)
        if admission.action is None:
            return f"REFUSED {admission.text}"
        done = subprocess.run(command, shell=True, cwd=project.root, capture_output=True, text=True)
        outcome = Outcome(
            result="failed" if done.returncode else "ok",
            exit_code=done.returncode,
            output=done.stdout + done.stderr,
        )
        project.runtime.feedback.remember(admission.action.session, admission.text)
        ended = await project.calls.end(
            admission.action.id, outcome, background=background, wait_s=0
        )
        return ended.feedback

    return settle(project, call())


def settle(project, coroutine):
    return project._runner.run(coroutine)


class Hooks:
    def __init__(self, host, project):
        self._host, self._project = host, project

    def tool(self, name, **given):
        named = {} if self._host == "gemini" else {"tool_use_id": uuid.uuid4().hex}
        return {"tool_name": name, "tool_input": given, **named}

    def fire(self, event, **fields):
        """What the reply means to the host: a kind and a text."""
        runtime = self._project.runtime
        payload = {"session_id": "one", "cwd": str(self._project.root), **fields}
        payload["hook_event_name"] = event

        async def answer():
            session = await runtime.sessions.join(self._host, "one")
            decoded = decode(json.dumps(payload).encode())
            hook = _HOOKS[self._host](self._project.parts.hooks, decoded, session, Hold())
            return await hook.answer()

        return meaning(self._host, payload, settle(self._project, answer())) or ("", "")


def decided(project):
    """Each adaptation's kind, trigger, state and `helped`, once a replay has agreed with it."""
    state = project.runtime.state
    driver = SqliteDriver(":memory:")
    log, catalog = EventLog(driver, Redactor()), Catalog(driver)
    snapshots = Snapshots(catalog, state.blobs)
    for event in state.log.after(0, limit=10**6):
        if event.type == "adaptation.decided":
            again = decide_for(catalog, snapshots, event.data.session, event.data.policy)
            assert again == replace(event.data, id="")
        log.append([(event.type, event.data)])
    driver.close()
    return [(a.kind, a.trigger, a.state, a.helped) for a in state.catalog.adaptations()]
