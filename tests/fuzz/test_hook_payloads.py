"""Payloads that the real clients sent, damaged, through the real routes. Nothing is run."""

import json
from itertools import count
from pathlib import Path

import pytest
from hypothesis import strategies as st

from knockon.client import hook
from knockon.client.dialects import HOSTS
from knockon.hosts.payloads import decode
from tests.support.fuzzing import as_on_windows, attempt, fuzz, mangled, reshaped, saved
from tests.support.hosts import meaning
from tests.support.posting import Routes

RULES = """
checkpoints.wait_s = 0
gate.rules = [{ command = "sed *", decision = "deny" }, { path = "new.py", decision = "ask" }]
"""
LINES = {
    host: (Path(__file__).parents[1] / f"hosts/{host}_payloads.jsonl").read_text().splitlines()
    for host in HOSTS
}
PAYLOADS = {host: [json.loads(line) for line in lines] for host, lines in LINES.items()}
EVERY_LINE = [line for lines in LINES.values() for line in lines]
_numbers = count()


@pytest.fixture
def routes(watch):
    return Routes(watch(only=[], config=RULES))


@pytest.mark.parametrize("host", HOSTS)
@fuzz(150, data=st.data())
def test_any_payload_is_refused_or_gets_a_reply_that_its_host_understands(routes, host, data):
    payload = data.draw(reshaped(*PAYLOADS[host]))
    if payload.get("tool_use_id") and isinstance(payload["tool_use_id"], str):
        payload["tool_use_id"] += str(next(_numbers))  # A repeated call is not read again.
    text = json.dumps(payload).replace('"/project', f'"{routes.project.root}')

    status, reply = routes.post(f"/v1/hooks/{host}", text.encode())

    if status == 200:
        _, said = meaning(host, payload, reply) or (None, "")
        assert "could not examine" not in said
    else:
        assert (status, reply["error"][:27]) == (400, "the hook payload is malform")


@fuzz(200, text=mangled(*EVERY_LINE))
def test_damaged_json_is_refused_or_read_as_the_shim_reads_it(text):
    payload, refusal = attempt(lambda: decode(saved(text)))

    if refusal is not None:
        assert refusal.startswith("the hook payload is ")
        assert len(refusal) < 300
    else:
        assert payload.hook_event_name == hook.parse(saved(text))["hook_event_name"]


def test_every_captured_payload_reads_alike_with_a_bom_and_crlf():
    for line in EVERY_LINE:
        indented = json.dumps(json.loads(line), indent=1)

        assert decode(saved(as_on_windows(indented))) == decode(saved(line))
