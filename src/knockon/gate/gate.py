"""The gate: allows what a snapshot can take back, and asks about or denies the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import structlog

from knockon.gate import bounds, rules
from knockon.gate.effects import Concern, Effects, Touch
from knockon.gate.paths import PathJudge
from knockon.gate.programs.dispatch import effects_of
from knockon.gate.programs.unpushed import RefTracker
from knockon.gate.ruling import GateContext, Ruling
from knockon.gate.targets import Target, real_path, resolve, within
from knockon.gate.tools import folder_of, shell_text, tool_effects
from knockon.schemas.calls import DECISIONS, Decision, Draft, Proposal
from knockon.schemas.settings.root import GateRule
from knockon.shell.limits import MAX_PATH_PARTS, MAX_PATHS
from knockon.shell.model import Scope, ShellCall, exact, legible
from knockon.shell.reader import ShellReader
from knockon.text import clip, listed, one_line

MAX_REASON_CHARS = 400
_UNPARSED = "The shell text did not parse, so it was also read word by word."
_READS_ONLY = Ruling(decision="allow", reason="It changes no files.")


def rule_on(proposal: Proposal, context: GateContext) -> Ruling:
    """Judge a call without running any of it. Never raises, and may be called from any thread."""
    try:
        return _rule_on(proposal, context)
    except Exception as error:  # noqa: BLE001 - A fault must not wave a call through.
        structlog.get_logger().exception("gate failed")
        reason = f"The gate could not examine this call ({type(error).__name__})."
        return Ruling(decision="ask", reason=reason, reversible=False, opaque=True)


def _rule_on(proposal: Proposal, context: GateContext) -> Ruling:
    if proposal.neighbours:
        context = replace(context, neighbours=proposal.neighbours)
    text = shell_text(proposal)
    cwd = folder_of(proposal, context.workspace)
    own = tool_effects(proposal, cwd, runs_shell=bool(text))
    if proposal.paths == () and not (text or own.touches or own.concerns or context.rules):
        return _READS_ONLY
    reader = ShellReader(context.workspace, context.environ)
    commands = read_commands(reader, text, cwd, context) if text else []
    parts = [own, *commands]
    if not context.rules:
        own.forget_named()
    _add_doubts(parts, reader)
    tally = _Tally(context, rules.for_tool(context.rules, proposal.tool), PathJudge(context, text))
    for part in parts:
        tally.add(part)
    opaque = tally.opaque or bool(reader.excess) or not reader.parsed
    decision, reason = max(
        tally.verdicts, key=lambda verdict: DECISIONS.index(verdict[0]), default=("allow", "")
    )
    if not reason and own.opaque:
        reason = f"The tool {_quote(own.call)} is unknown, and nothing in its input looks harmful."
    reason = reason or _why_allowed(list(tally.writes), opaque=opaque)
    writes = tuple(tally.writes)
    return Ruling(
        decision=decision,
        reason=_bounded(reason, "" if reader.parsed else _UNPARSED),
        reversible=tally.reversible,
        writes=writes,
        bounds=bounds.of_call(proposal, parts, reader, writes, context),
        opaque=opaque,
        drafts=tuple(tally.drafts) if reader.parsed else (),
        programs=tuple(dict.fromkeys(p.program for p in parts if p.program and not p.call.guessed)),
    )


def read_commands(reader: ShellReader, text: str, cwd: str, context: GateContext) -> list[Effects]:
    reader.read(text, Scope(cwd=cwd, variables={"HOME": context.home}))
    parts = []
    refs = RefTracker()
    for call in reader.calls:  # It grows while we go, within the reader's limits.
        parts.append(effects_of(call, context, refs))
        for command in () if reader.excess else parts[-1].commands:
            scope = Scope(cwd=call.cwd, variables=dict(call.env), elsewhere=call.elsewhere)
            reader.read(command, scope)
    return parts


def _add_doubts(parts: list[Effects], reader: ShellReader) -> None:
    own = parts[0]
    if reader.fork_bomb:
        own.deny("start a fork bomb, which brings the machine down")
    for part in parts:
        if not reader.parsed and any(touch.how == "delete" for touch in part.touches):
            part.ask("delete files, and which ones is not certain")
    excess = _trim(parts) or reader.excess
    if excess:
        own.ask(f"run without being examined in full, since it has {excess}")


def _trim(parts: list[Effects]) -> str:
    """Drop the paths beyond the limits, and say which limit that was."""
    count = depth = 0
    for index, part in enumerate(parts):
        for at, path in enumerate([*(touch.path for touch in part.touches), *part.named]):
            count += 1
            depth += path.count("/") + (0 if path[:1] == "/" else part.call.cwd.count("/") + 1)
            if count > MAX_PATHS or depth > MAX_PATH_PARTS:
                part.keep_first(at)
                for later in parts[index + 1 :]:
                    later.keep_first(0)
                if count > MAX_PATHS:
                    return f"more than {MAX_PATHS:,} paths"
                return f"more than {MAX_PATH_PARTS:,} folder names in its paths"
    return ""


@dataclass(slots=True)
class _Tally:
    """The verdicts and the writes of one call, gathered part by part."""

    context: GateContext
    rules: Sequence[GateRule]
    path_judge: PathJudge
    verdicts: list[tuple[Decision, str]] = field(default_factory=list)
    writes: dict[str, None] = field(default_factory=dict)
    drafts: list[Draft] = field(default_factory=list)
    reversible: bool = True
    opaque: bool = False

    def add(self, part: Effects) -> None:
        call = part.call
        concerns, reached = [], []
        self.opaque |= part.opaque
        for touch in part.touches:
            targets, found = self.path_judge.judge(touch, call)
            concerns += found
            reached += [(touch, target) for target in targets]
            self.opaque |= not targets
        for touch, target in () if call.guessed else reached:
            self._note(replace(touch, draft=None) if call.doubtful else touch, target)
        for name in part.named:
            if named := resolve(call.cwd, name, follow=True):
                reached.append((Touch(name, "edit"), named))
        changes = "may change" if part.named else "changes"
        for rule in self.rules:
            if (path := rules.objects(rule, call, reached, self.context)) is not None:
                subject = f"{_quote(call)} {changes} {path}, and" if path else _quote(call)
                said = f"{subject} falls under the operator's rule ({rules.describe(rule)})."
                self.verdicts.append((rule.decision, f"{said} {rule.reason}"))
        for concern in (*concerns, *part.concerns):
            self._weigh(call, concern)

    def _weigh(self, call: ShellCall, concern: Concern) -> None:
        self.reversible &= concern.reversible
        said = f"{_quote(call)} would {concern.would}."
        for rule in self.rules:
            if rules.lifts(rule, call, concern, self.context):
                allowed = f"The operator's rule ({rules.describe(rule)}) allows it."
                self.verdicts.append(("allow", f"{said} {allowed}"))
                return
        self.verdicts.append(("ask" if call.guessed else concern.decision, said))

    def _note(self, touch: Touch, target: Target) -> None:
        path = self._relative(target.base)
        if path is None:
            self.opaque |= self.context.is_neighbours(target.base)
            self.opaque |= target.reaches(self.context.workspace, recursive=True)
            return
        if target.pattern or not exact(path) or path == ".":
            # A pattern that the shell finds no match for changes nothing that is there now.
            self.opaque = True
            return
        self.writes[path] = None
        if draft := touch.draft:
            moved_to = draft.moved_to and self._relative(real_path(draft.moved_to))
            if moved_to is None:
                self.drafts.append(Draft(path=path, delete=True))
            elif exact(moved_to) and "*" not in moved_to:
                self.drafts.append(replace(draft, path=path, moved_to=moved_to))

    def _relative(self, path: str) -> str | None:
        workspace = self.context.workspace
        if not within(path, workspace) or self.context.is_neighbours(path):
            return None
        return path[len(workspace) + 1 :] or "."


def _quote(call: ShellCall) -> str:
    text = one_line(legible(call.source), 100)
    if call.redirect:
        return f"The redirect of `{text[:60]}`" if call.argv else "A redirect"
    return f"`{text}`"


def _why_allowed(writes: Sequence[str], *, opaque: bool) -> str:
    if writes:
        names = listed([path[-80:] for path in writes])
        return f"It changes {names}, and nothing in it is seen to do lasting harm."
    if opaque:
        return "Nothing in it is seen to do what a snapshot cannot take back."
    return "It changes nothing in the workspace, and destroys nothing outside it."


def _bounded(reason: str, note: str) -> str:
    reason = clip(reason.strip(), MAX_REASON_CHARS - len(note) - 1)
    if not reason.isprintable():
        reason = "".join(char if char.isprintable() else "?" for char in reason)
    return f"{reason} {note}".strip()
