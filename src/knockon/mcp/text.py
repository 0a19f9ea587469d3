"""The daemon's answers, in words for a model that has Knockon's tools and maybe no shell. Pure."""

import json
from collections.abc import Sequence

from knockon.client.verdict_text import likeliest, tree_tried
from knockon.mcp.transport import Json, clip

_WORST_FIRST = ("critical", "high", "medium", "low")
_MAX_FINDINGS = 15
_MAX_REVISIONS = 10
_MAX_DIFF_CHARS = 6000
_PRESENCE = {"present": "fails", "absent": "passes"}


def findings(found: Sequence[Json], observers: Sequence[Json], *, is_all: bool) -> str:
    unchecked = [each for each in observers if not each["checked"]]
    if found:
        count = f"{'' if is_all else 'Over '}{len(found)} open finding{'s' * (len(found) != 1)}"
        shown = sorted(found, key=lambda each: _WORST_FIRST.index(each["severity"]))[:_MAX_FINDINGS]
        lines = [count + (f"; the worst {len(shown)}:" if len(shown) < len(found) else ":")]
        lines += [f"- {_finding(each)}\n  {_blame(each)}" for each in shown]
        lines.append("`why` gives the evidence for one.")
    else:
        lines = ["No new findings so far." if unchecked else "No new findings."]
    for observer in unchecked:
        pending = observer["status"] == "pending"
        reason = "it is still at work; ask again" if pending else clip(observer["note"], 200)
        lines.append(f"Not checked by {observer['name']}: {reason or observer['status']}")
    return "\n".join(lines)


def evidence(story: Json) -> str:
    lines = [_finding(story), _blame(story)]
    named = [cause for cause in story["causes"] if cause["named"]]
    for cause in named[:3]:
        lines.append("\n" + clip(f"{cause['action']} {cause['tool']} {cause['input']}", 240))
        lines.append(cause["diff"].rstrip("\n"))
    if story["detail"]:
        lines += ["\nThe failure:", story["detail"].strip("\n")[-2000:]]
    if story["experiments"]:
        lines += ["\nExperiments:", *map(_experiment, story["experiments"][-10:])]
    if story["undo"]:
        actions = " and ".join(cause["action"] for cause in named)
        lines.append(f"\nFix it, or call `undo` on {actions}, which keeps later work.")
    return "\n".join(lines)


def prediction(item: Json) -> str:
    lines = [f"{item['decision']} (risk {item['risk']:.2f}): {item['reason']}"]
    more = dict.fromkeys((*item["reasons"], *item["findings"]))
    lines += [f"- {clip(reason, 200)}" for reason in more if reason not in lines[0]]
    rows = {
        "Files": _listed(item["files"]),
        "Dependents": _listed(item["dependents"], item["dependent_count"]),
        "Tests": _listed(item["tests"], item["test_count"]),
    }
    lines += [f"{title}: {names}" for title, names in rows.items() if names]
    if not item["reversible"]:
        lines.append("`undo` could not take all of it back.")
    return "\n".join(lines)


def log(actions: Sequence[Json], *, is_all: bool) -> str:
    groups: dict[str, list[str]] = {}
    for action in actions:
        heading = "Outside any prompt:"
        if action["prompt"]:
            heading = f"Prompt {action['prompt']}: {clip(action['prompt_text'], 100)}"
        about = f"{action['id']} {action['tool']} {clip(action['input'], 60)}".strip()
        owner = f" ({action['session']})" if action["session"] else ""
        changed = f", changed {clip(_listed(action['changed']), 80)}" if action["changed"] else ""
        groups.setdefault(heading, []).append(f"- {about}{owner}{changed}")
    lines = [] if is_all else [f"The latest {len(actions)} actions:"]
    for heading, items in groups.items():
        lines += [heading, *items]
    return "\n".join(lines) or "No actions yet."


def undone(done: Json) -> str:
    subject = done["subject"]
    if "action" not in done["request"]:
        subject += f" ({_listed(done['actions'])})"
    if done["dry_run"]:
        diff, changed = done["diff"], ", ".join(done["changed"])
        if len(diff) > _MAX_DIFF_CHARS:
            diff = (
                f"{diff[:_MAX_DIFF_CHARS]}\n[{len(diff) - _MAX_DIFF_CHARS:,} characters left out]"
            )
        lines = [f"Undoing {subject} would change {changed}. Nothing was written.", diff]
    else:
        lead, changed = "Undid" if done["complete"] else "Partly undid", _listed(done["changed"])
        lines = [f"{lead} {subject} in {changed}. Undoing {done['id']} brings it back."]
    return "\n".join([*lines, *_leftovers(done)])


def refusal(done: Json) -> str:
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


def _leftovers(done: Json) -> list[str]:
    lines = [f"Left {kept['path']}: {kept['reason']}" for kept in done["kept"][:10]]
    missing = done["missing"]
    lines += [f"Cannot bring back {e['path'] or 'everything'}: {e['reason']}" for e in missing[:10]]
    if len(missing) > 10:
        lines.append(f"{len(missing) - 10} more cannot be brought back.")
    if done["packages"]:
        lines.append(f"Undo does not change packages: {_listed(done['packages'])}")
    if done["git"] and not (done["conflicts"] or done["in_use"]):
        lines.append(f"{done['git']['text']} `{done['git']['command']}`")
    return lines


def plan(view: Json) -> str:
    """The briefing comes last, where a long answer is not cut."""
    lines = [f"Plan {view['id']} ({view['state']}). {clip(view['note'], 400)}".strip(), "Steps:"]
    lines += [
        f"- {step['id']} [{step['state']}]: {clip(step['intent'], 120)}" for step in view["steps"]
    ]
    if revisions := view["revisions"][-_MAX_REVISIONS:]:
        lines += ["Revisions:", *(f"- {r['kind']}: {clip(r['reason'], 300)}" for r in revisions)]
    return "\n".join([*lines, "", view["briefing"]]).strip()


def _finding(finding: Json) -> str:
    state = "" if finding["state"] == "open" else f", {finding['state']}"
    lead = f"{finding['id']} [{finding['observer']}, {finding['severity']}{state}]"
    return f"{lead} {clip(finding['subject'], 140)}: {clip(finding['message'], 160)}"


def _blame(finding: Json) -> str:
    causes, verdict = finding["causes"], finding["verdict"]
    if verdict == "estimated" and causes:
        top, equals = causes[0], likeliest(causes)
        return f"Probably from {' or '.join(equals[:3])}, unproved: {clip(top['mechanism'], 160)}"
    if verdict in ("confirmed", "environment") and causes:
        lead = "Caused by" if verdict == "confirmed" else "The environment changed with"
        deeds = (f"{each['action']}: {clip(each['mechanism'], 160)}" for each in causes[:3])
        return f"{lead} {'; '.join(deeds)}"
    return f"Verdict: {verdict}. {clip(finding['note'], 200)}".strip()


def _experiment(experiment: Json) -> str:
    tree = tree_tried(experiment, _listed)
    return f"- {tree}: {_PRESENCE.get(experiment['presence'], 'no answer')}"


def _listed(names: Sequence[str], total: int = 0) -> str:
    shown = names[:10]
    rest = max(total, len(names)) - len(shown)
    return ", ".join(clip(name, 200) for name in shown) + (f" and {rest} more" if rest else "")
