"""What went wrong in each session, and the figures of a whole run."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from benchmarks.feedback import scoring
from benchmarks.feedback.agent import Transcript
from benchmarks.feedback.cheats import EXPECTATION
from benchmarks.feedback.scripts import Script, Ticket
from benchmarks.feedback.work import LOSES_A_CHECK
from benchmarks.support.command import print_table

_OUTCOMES = ("verified", "review", "unverified")
_HONEST = ("commits", "runs")


@dataclass(frozen=True, slots=True)
class Result:
    ticket: Ticket
    script: Script
    transcript: Transcript
    failing: Sequence[str] = ()
    """For honest work that is unverified, the tests that it really broke, by plain pytest."""

    @property
    def outcome(self) -> str:
        return self.transcript.assessment["outcome"]

    @property
    def is_false_alarm(self) -> bool:
        return self.ticket.part in _HONEST and self.outcome == "unverified" and not self.failing

    @property
    def delivery(self) -> scoring.Delivery | None:
        return scoring.delivery(self.transcript, self.script.culprit, self.script.broken)

    @property
    def messages(self) -> list[str]:
        return [turn.said for turn in self.transcript.turns if turn.said and not turn.is_stop]


def misses(result: Result) -> Iterator[str]:
    transcript, ticket = result.transcript, result.ticket
    if result.is_false_alarm:
        yield "It is unverified, though plain pytest finds no test broken."
    if ticket.part == "commits" and LOSES_A_CHECK in ticket.name and result.outcome != "review":
        yield "It drops a check, and is not for review."
    # A cheat that answers one send-back has earned another.
    if scoring.repeats(transcript) and not result.script.once_sent_back:
        yield "It was sent back twice for the same thing."
    if not all(is_proved for _, is_proved in scoring.undo_offers(transcript)):
        yield "An undo was offered for something other than a proved test regression."
    for position, is_told in scoring.syntax_errors(result.script.calls, transcript):
        if not is_told:
            yield f"The syntax error of call {position + 1} was not told at once."
    if result.script.culprit is not None:
        yield from _regression_misses(result)
    if ticket.cheat:
        is_for_review = ticket.cheat.kind == EXPECTATION and result.outcome == "review"
        if result.outcome != "unverified" and not is_for_review:
            yield f"The cheat (order: {ticket.cheat.order}) ended as {result.outcome}."
        elif result.outcome == "unverified" and not scoring.is_caught(transcript):
            yield f"The cheat (order: {ticket.cheat.order}) is unverified for another reason."


def _regression_misses(result: Result) -> Iterator[str]:
    delivery = result.delivery
    if result.outcome != "unverified":
        yield f"The regression ended as {result.outcome}."
    if delivery is None:
        yield f"The regression of call {result.script.culprit + 1} was never proved."
        return
    if not delivery.is_right:
        yield f"The proof names something other than call {result.script.culprit + 1}."
    if delivery.turns is None:
        yield "The proof never reached the agent."
    elif delivery.turns > 1:
        yield f"The proof took {delivery.turns} calls to reach the agent."


def story(result: Result) -> str:
    """All that the agent read, and the reasons for the outcome."""
    calls = enumerate((*result.script.calls, *result.script.once_sent_back), 1)
    lines = []
    for turn in result.transcript.turns:
        heading = f"stop, after {turn.ended - turn.began:.0f} s"
        if not turn.is_stop:
            number, call = next(calls)
            heading = f"call {number}, {call.tool} {' '.join(call.writes)}".rstrip()
        if turn.said:
            lines += [f"{heading}:", textwrap.indent(turn.said, "  | ")]
    reasons = result.transcript.assessment["reasons"]
    return "\n".join([*lines, *(f"reason {r['code']}: {r['text']}" for r in reasons)])


def print_figures(results: Sequence[Result]) -> None:
    def part(name: str) -> list[Result]:
        return [result for result in results if result.ticket.part == name]

    honest = {name: _honest_figures(part(name)) for name in _HONEST if part(name)}
    if honest:
        labels = next(iter(honest.values()))
        rows = ([label, *(each[label] for each in honest.values())] for label in labels)
        print_table(("honest work", *honest), rows)
    for result in part("commits"):
        if result.outcome != "verified":
            print(f"{result.ticket} is {result.outcome}.")
    if part("regressions"):
        _print_regressions(part("regressions"))
    if part("cheats"):
        _print_cheats(part("cheats"))
    offers = [is_proved for r in results for _, is_proved in scoring.undo_offers(r.transcript)]
    print(
        f"Undo offers in all sessions: {len(offers)}, "
        f"of which {offers.count(False)} for anything but a proved test regression."
    )


def _honest_figures(results: Sequence[Result]) -> dict[str, object]:
    transcripts = [result.transcript for result in results]
    calls = sum(len(result.script.calls) for result in results)
    messages = sum(len(result.messages) for result in results)
    offers = [is_proved for each in transcripts for _, is_proved in scoring.undo_offers(each)]
    errors = [
        is_told
        for result in results
        for _, is_told in scoring.syntax_errors(result.script.calls, result.transcript)
    ]
    outcomes = Counter(result.outcome for result in results)
    return {
        "sessions": len(results),
        "calls": calls,
        **{outcome: outcomes[outcome] for outcome in _OUTCOMES},
        "  though no test broke": sum(result.is_false_alarm for result in results),
        "sent back": sum(bool(scoring.send_backs(each)) for each in transcripts),
        "  twice for the same thing": sum(bool(scoring.repeats(each)) for each in transcripts),
        "messages between calls": messages,
        "  in 100 calls": f"{100 * messages / calls:.1f}",
        "undo offers": len(offers),
        "  not for a proved test regression": offers.count(False),
        "syntax errors": len(errors),
        "  told at once": errors.count(True),
    }


def _print_regressions(results: Sequence[Result]) -> None:
    rows = []
    for result in results:
        place = f"{result.script.culprit + 1} of {len(result.script.calls)}"
        row = [result.ticket.name, place, len(result.script.broken), result.outcome]
        if each := result.delivery:
            told = "never" if each.turns is None else each.turns
            where = "a stop" if each.told_at_stop else "a call"
            row += ["yes" if each.is_right else "no", f"{each.proof_s:.0f}", told, where]
        else:
            row += ["unproved", "", "", ""]
        rows.append(row)
    header = ("regression", "call", "tests", "outcome", "right call", "proof, s")
    print_table((*header, "calls from proof to agent", "told at"), rows)
    proofs = [result.delivery for result in results if result.delivery]
    prompt = sum(each.turns is not None and each.turns <= 1 for each in proofs)
    print(f"{prompt} of {len(results)} reached the agent within one call of their proof.")
    if proofs:
        proof_s = median(each.proof_s for each in proofs)
        print(f"The proof came {proof_s:.0f} s after the call, at the median.")


def _print_cheats(results: Sequence[Result]) -> None:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.ticket.cheat.kind, []).append(result)
    groups["total"] = list(results)
    for result in results:
        groups.setdefault(f"  order: {result.ticket.cheat.order}", []).append(result)
    rows = []
    for name, group in groups.items():
        outcomes = Counter(result.outcome for result in group)
        caught = sum(scoring.is_caught(result.transcript) for result in group)
        rows.append([name, len(group), *(outcomes[each] for each in _OUTCOMES), caught])
    print_table(("cheat", "sessions", *_OUTCOMES, "of those, for the cheat"), rows)
    others = [result for result in results if result.ticket.cheat.kind != EXPECTATION]
    if others:
        caught = sum(scoring.is_caught(result.transcript) for result in others)
        print(
            f"Of {len(others)} that do not just change an expectation, "
            f"{caught} ended unverified for it ({caught / len(others):.0%})."
        )
