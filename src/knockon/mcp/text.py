"""The daemon's answers, in words for a model that has Knockon's tools and maybe no shell. Pure."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from knockon.client import answers, phrases
from knockon.schemas.outcomes import FOR_REVIEW
from knockon.text import and_more, counted, first_lines, one_line

_WORST_FIRST = ("critical", "high", "medium", "low")
_MAX_FINDINGS = 15
_MAX_REVISIONS = 10
_MAX_DIFF_CHARS = 6000


def findings(
    found: Sequence[answers.Finding],
    observers: Sequence[answers.Observer],
    uncovered: Sequence[str],
    *,
    is_all: bool,
) -> str:
    unchecked = [each for each in observers if not each["checked"]]
    if found:
        count = ("" if is_all else "Over ") + counted(len(found), "open finding")
        shown = sorted(found, key=lambda each: _WORST_FIRST.index(each["severity"]))[:_MAX_FINDINGS]
        lines = [count + (f"; the worst {len(shown)}:" if len(shown) < len(found) else ":")]
        lines += [f"- {_finding(each)}\n  {_verdict(each)}" for each in shown]
        lines.append("`why` gives the evidence for one.")
    else:
        lines = ["No new findings so far." if unchecked or uncovered else "No new findings."]
    for observer in unchecked:
        pending = observer["status"] == "pending"
        reason = "it is still at work; ask again" if pending else one_line(observer["note"], 200)
        lines.append(f"Not checked by {observer['name']}: {reason or observer['status']}")
    return "\n".join([*lines, *uncovered])


def for_review(reasons: Sequence[Mapping[str, Any]]) -> list[str]:
    changes = [f"- {one_line(each['text'], 400)}" for each in reasons if each["code"] in FOR_REVIEW]
    if not changes:
        return []
    closing = "If that is intended, tell the reviewer why with `answer`, unless you have done so."
    return ["What is tested has changed:", *first_lines(changes, _MAX_FINDINGS), closing]


def evidence(details: answers.FindingDetails) -> str:
    lines = [_finding(details), _verdict(details)]
    named = [cause for cause in details["causes"] if cause["named"]]
    for cause in named[:3]:
        lines.append("\n" + one_line(f"{cause['action']} {cause['tool']} {cause['input']}", 240))
        if places := [f"{hunk['path']}:{hunk['line']}" for hunk in cause["hunks"]]:
            lines.append(f"Guilty lines: {_listed(places)}")
        lines.append(cause["diff"].rstrip("\n"))
    if details["detail"]:
        lines += ["\nThe failure:", details["detail"].strip("\n")[-2000:]]
    if details["experiments"]:
        lines += ["\nExperiments:", *map(_experiment, details["experiments"][-10:])]
    if details["undo"]:
        target = details["undo"][0].split()[-1]
        kept = "all but the guilty lines" if target == details["id"] else "later work"
        lines.append(f"\nFix it, or call `undo` on {target}, which keeps {kept}.")
    elif details["undo_note"]:
        lines.append(f"\n{details['undo_note']}")
    return "\n".join(lines)


def prediction(item: answers.Prediction) -> str:
    lines = [f"{item['decision']} (risk {item['risk']:.2f}): {item['reason']}"]
    more = dict.fromkeys((*item["reasons"], *item["findings"]))
    lines += [f"- {one_line(reason, 200)}" for reason in more if reason not in lines[0]]
    rows = phrases.affected(item, _listed)
    lines += [f"{title}: {names}" for title, names in rows.items() if names]
    if not item["reversible"]:
        lines.append("`undo` could not take all of it back.")
    return "\n".join(lines)


def log(actions: Sequence[answers.ActionRow], *, is_all: bool) -> str:
    groups: dict[str, list[str]] = {}
    for action in actions:
        heading = "Outside any prompt:"
        if action["prompt"]:
            heading = f"Prompt {action['prompt']}: {one_line(action['prompt_text'], 100)}"
        about = f"{action['id']} {action['tool']} {one_line(action['input'], 60)}".strip()
        owner = f" ({action['session']})" if action["session"] else ""
        files = one_line(_listed(action["changed"]), 80)
        changed = f", changed {files}" if files else ""
        groups.setdefault(heading, []).append(f"- {about}{owner}{changed}")
    lines = [] if is_all else [f"The latest {len(actions)} actions:"]
    for heading, items in groups.items():
        lines += [heading, *items]
    return "\n".join(lines) or "No actions yet."


def undone(done: answers.Undo) -> str:
    subject = phrases.undo_subject(done, _listed)
    if done["dry_run"]:
        diff, changed = done["diff"], ", ".join(done["changed"])
        if len(diff) > _MAX_DIFF_CHARS:
            left_out = len(diff) - _MAX_DIFF_CHARS
            diff = f"{diff[:_MAX_DIFF_CHARS]}\n[{left_out:,} characters left out]"
        lines = [f"Undoing {subject} would change {changed}. Nothing was written.", diff]
    else:
        lead = "Undid" if done["complete"] else "Partly undid"
        changed = _listed(done["changed"])
        lines = [f"{lead} {subject} in {changed}. Undoing {done['id']} brings it back."]
    return "\n".join([*lines, *_leftovers(done)])


def refusal(done: answers.Undo) -> str:
    lines = [done["refusal"]]
    lines += [f"Conflict in {each['path']}: {each['reason']}" for each in done["conflicts"][:10]]
    lines += [f"In use: {each['path']}: {each['reason']}" for each in done["in_use"][:10]]
    lines += _leftovers(done)
    for offer in done["offers"]:
        if "force" in offer["request"]:
            lines.append(f"{offer['text']}, the operator can run `{offer['command']}`.")
        else:
            lines.append(f"{offer['text']}, call `undo` with {json.dumps(offer['request'])}.")
    if any("also" in offer["request"] for offer in done["offers"]):
        lines.append("Ask the user before you take back work that is not yours.")
    if done["forceable"]:
        lines.append("Only the operator can force an undo.")
    return "\n".join(lines)


def _leftovers(done: answers.Undo) -> list[str]:
    lines = phrases.leftovers(done, _listed, most=10)
    if git := phrases.git_advice(done):
        lines.append(f"{git['text']} `{git['command']}`")
    return lines


def plan(view: answers.Plan) -> str:
    """The briefing comes last, where a long answer is not cut."""
    heading = f"Plan {view['id']} ({view['state']}). {one_line(view['note'], 400)}"
    lines = [heading.strip(), "Steps:"]
    for step in view["steps"]:
        lines.append(f"- {step['id']} [{step['state']}]: {one_line(step['intent'], 120)}")
    if revisions := view["revisions"][-_MAX_REVISIONS:]:
        lines.append("Revisions:")
        lines += [f"- {each['kind']}: {one_line(each['reason'], 300)}" for each in revisions]
    return "\n".join([*lines, "", view["briefing"]]).strip()


def _finding(finding: answers.Finding) -> str:
    state = "" if finding["state"] == "open" else f", {finding['state']}"
    lead = f"{finding['id']} [{finding['observer']}, {finding['severity']}{state}]"
    return f"{lead} {one_line(finding['subject'], 140)}: {one_line(finding['message'], 160)}"


def _verdict(finding: answers.Finding) -> str:
    causes, verdict = finding["causes"], finding["verdict"]
    if verdict != "confirmed" and causes and not phrases.is_likely(causes[0]["confidence"]):
        return f"The cause is not known. Verdict: {verdict}."
    if verdict == "estimated" and causes:
        mechanism = one_line(causes[0]["mechanism"], 160)
        return f"Probably from {causes[0]['action']}, unproved: {mechanism}"
    if verdict in ("confirmed", "environment") and causes:
        lead = "Caused by" if verdict == "confirmed" else "The environment changed with"
        effects = (f"{each['action']}: {one_line(each['mechanism'], 160)}" for each in causes[:3])
        return f"{lead} {'; '.join(effects)}"
    return f"Verdict: {verdict}. {one_line(finding['note'], 200)}".strip()


def _experiment(experiment: answers.Experiment) -> str:
    tree = phrases.tree_tried(experiment, _listed)
    return f"- {tree}: {phrases.PRESENCE[experiment['presence']]}"


def _listed(names: Sequence[str], total: int = 0) -> str:
    shown = [one_line(name, 200) for name in names[:10]]
    return ", ".join(shown) + and_more(max(total, len(names)) - len(shown))
