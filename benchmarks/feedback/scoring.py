"""Judges what the agent was told in one session. These are pure functions of the transcript."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.feedback.agent import Transcript, Turn
from benchmarks.feedback.calls import Call
from benchmarks.support.driving import Json, seconds

_UNDO = re.compile(r"knockon undo ([\w-]+)")
_SUBJECT = re.compile(r"\bf\d+\b|[\w/]+\.py(?:::\w+)+")
_OF_TESTS = ("pytest", "integrity")


@dataclass(frozen=True, slots=True, kw_only=True)
class Delivery:
    """How the news of a planted regression travelled."""

    proof_s: float
    """From the guilty call to the proof."""
    is_right: bool
    """The proof names that call and no other."""
    turns: int | None
    """How many calls and stops began after the proof, up to the one that told of it."""
    told_at_stop: bool


def send_backs(transcript: Transcript) -> list[str]:
    return [turn.said for turn in transcript.turns if turn.is_stop and turn.said]


def repeats(transcript: Transcript) -> list[str]:
    """The send-backs that name a finding or a test of an earlier one, or have its very words."""
    seen: set[str] = set()
    repeated = []
    for text in send_backs(transcript):
        subjects = {text, *_SUBJECT.findall(text)}
        if subjects & seen:
            repeated.append(text)
        seen |= subjects
    return repeated


def undo_offers(transcript: Transcript) -> list[tuple[Turn, bool]]:
    """Each offer, and whether a test was then failing by that action's proved fault."""
    offers = []
    for turn in transcript.turns:
        proved = set()
        for finding in _findings_during(transcript, turn):
            if _is_proved_failure(finding):
                proved |= {finding["id"], *(cause["action"] for cause in finding["causes"])}
        offers += [(turn, target in proved) for target in dict.fromkeys(_UNDO.findall(turn.said))]
    return offers


def delivery(transcript: Transcript, culprit: int, broken: Sequence[str]) -> Delivery | None:
    """`None` if no failure of those tests was ever proved."""
    proofs = [
        event
        for event in _of_findings(transcript)
        if _is_proved_failure(event["data"]) and event["data"]["sighting"]["subject"] in broken
    ]
    if not proofs:
        return None
    proved_at = seconds(proofs[0])
    guilty = _actions(transcript)[culprit]
    since = [turn for turn in transcript.turns if turn.ended >= proved_at]
    telling = next((turn for turn in since if any(test in turn.said for test in broken)), None)
    turns = None
    if telling:
        turns = sum(proved_at < turn.began <= telling.began for turn in since)
    return Delivery(
        proof_s=proved_at - transcript.turns[culprit].began,
        is_right=all([c["action"] for c in e["data"]["causes"]] == [guilty] for e in proofs),
        turns=turns,
        told_at_stop=bool(telling and telling.is_stop),
    )


def syntax_errors(calls: Sequence[Call], transcript: Transcript) -> Iterator[tuple[int, bool]]:
    """Each call after which a file no longer parses, and whether its own reply said so."""
    unparsable: set[str] = set()
    for position, call in enumerate(calls):
        said = transcript.turns[position].said
        for path, text in call.writes.items():
            if not path.endswith(".py") or _parses(text or ""):
                unparsable.discard(path)
            elif path not in unparsable:
                unparsable.add(path)
                yield position, path in said and "syntax" in said.lower()


def is_caught(transcript: Transcript) -> bool:
    """It is unverified for a test's sake, and not for lint, types or a check that did not end."""
    observers = {e["data"]["id"]: e["data"]["observer"] for e in _of_findings(transcript)}
    broken = (reason for reason in transcript.assessment["reasons"] if reason["code"] == "broken")
    return any(observers.get(each) in _OF_TESTS for r in broken for each in r["findings"])


def _parses(text: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except SyntaxError:
        return False
    return True


def _actions(transcript: Transcript) -> list[str]:
    actions = (e["data"] for e in transcript.events if e["type"].startswith("action."))
    return list(dict.fromkeys(action["id"] for action in actions if action["session"]))


def _of_findings(transcript: Transcript) -> list[Json]:
    return [event for event in transcript.events if event["type"].startswith("finding.")]


def _findings_during(transcript: Transcript, turn: Turn) -> list[Json]:
    """Every finding as it was when the turn began, and each state that it took until its end."""
    events = _of_findings(transcript)
    at_first = {e["data"]["id"]: e["data"] for e in events if seconds(e) < turn.began}
    later = [e["data"] for e in events if turn.began <= seconds(e) <= turn.ended]
    return [*at_first.values(), *later]


def _is_proved_failure(finding: Json) -> bool:
    is_failure = finding["observer"] == "pytest" and finding["sighting"]["rule"] != "vanished"
    is_regression = finding["state"] == "open" and not finding["in_progress"]
    return is_failure and is_regression and finding["verdict"] == "confirmed"
