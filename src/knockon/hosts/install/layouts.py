"""Where each host keeps its hooks, which of them Knockon needs, and what makes them trusted."""

from dataclasses import dataclass

from knockon.client import dialects, hook

_MARGIN_S = 20


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """One host's settings file, and the events that Knockon hooks there."""

    name: str
    package: str
    file: str
    """From the workspace."""
    events: tuple[str, ...]
    trust: str
    """What the user has to do before attached hooks run."""
    has_comments: bool = False


LAYOUTS = {
    "claude": Layout(
        name="Claude Code",
        package="@anthropic-ai/claude-code",
        # The hook command holds this machine's paths, so it goes in the file that is not committed.
        file=".claude/settings.local.json",
        events=(
            *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"),
            *("PostToolUseFailure", "PostToolBatch", "SubagentStop", "Stop", "SessionEnd"),
        ),
        trust="Start `claude` in this folder, without --bare, and trust the folder if it asks.",
    ),
    "codex": Layout(
        name="Codex",
        package="@openai/codex",
        file=".codex/hooks.json",
        events=(
            *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"),
            *("SubagentStop", "Stop", "SessionEnd"),
        ),
        trust=(
            "Start `codex` in this folder, trust the folder, and trust Knockon's hooks under "
            '"Hooks need review" or /hooks. Until then `codex exec` skips them without a word.'
        ),
    ),
    "gemini": Layout(
        name="Gemini CLI",
        package="@google/gemini-cli",
        file=".gemini/settings.json",
        events=(
            *("SessionStart", "BeforeAgent", "BeforeTool", "AfterTool"),
            *("PreCompress", "AfterAgent", "SessionEnd"),
        ),
        trust=(
            "Start `gemini` in this folder and trust the folder, or set "
            "GEMINI_CLI_TRUST_WORKSPACE=true. With --skip-trust it skips them without a word."
        ),
        has_comments=True,
    ),
}


def timeout(host: str, event: str, *, long_holds: bool = True) -> int:
    """In the host's own unit. It outlasts the shim, since a hook that times out lets a call run."""
    if (host, event) == ("codex", "SessionEnd"):
        return 3  # Codex allows no more, and warns of a higher one.
    if event in dialects.STOP_EVENTS:
        limit_s = hook.STOP_LIMIT_S
    elif event in dialects.BEFORE_EVENTS and long_holds:
        limit_s = hook.HOLD_LIMIT_S
    else:
        limit_s = hook.TOOL_LIMIT_S
    return (limit_s + _MARGIN_S) * (1000 if host == "gemini" else 1)
