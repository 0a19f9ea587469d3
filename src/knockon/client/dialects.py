"""What the shim has to know of each host to answer without the daemon. It imports nothing."""

Reply = dict[str, object]

HOSTS = ("claude", "codex", "gemini")
BEFORE_EVENTS = ("PreToolUse", "BeforeTool")
STOP_EVENTS = ("Stop", "AfterAgent")
QUIET_EVENTS = ("PostToolBatch", "PreCompress", "SessionEnd")
"""Events at which a warning would only repeat the last one, or reach nobody."""

READING_TOOLS = frozenset(
    {"Read", "Glob", "Grep", "LS", "LSP", "WebFetch", "WebSearch", "ToolSearch", "Skill"}
    | {"Agent", "Task", "TaskCreate", "TaskUpdate", "TaskList", "TaskGet", "TaskOutput"}
    | {"TodoWrite", "AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "BashOutput"}
)
_READING_TOOLS_OF = {
    "claude": READING_TOOLS,
    "codex": frozenset(
        {"update_plan", "view_image", "web_search", "tool_search", "request_user_input"}
        | {"list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource"}
        | {"spawn_agent", "wait_agent"}
    ),
    "gemini": frozenset(
        {"read_file", "read_many_files", "glob", "grep_search", "list_directory", "web_fetch"}
        | {"google_web_search", "get_internal_docs", "activate_skill", "ask_user", "write_todos"}
        | {"enter_plan_mode", "exit_plan_mode", "update_topic", "invoke_agent", "complete_task"}
        | {"list_mcp_resources", "read_mcp_resource"}
        | {"list_background_processes", "read_background_output"}
    ),
}


def only_reads(host: str, tool: str) -> bool:
    """A tool that starts a subagent counts, since the subagent's calls have hooks of their own."""
    if host == "codex" and tool.startswith("collaboration"):
        return True
    return tool in _READING_TOOLS_OF.get(host, ())


def denial(host: str, reason: str) -> Reply:
    """The reply that denies a call. Add no key: Codex runs the call if one is unknown to it."""
    if host == "gemini":
        return {"decision": "deny", "reason": reason}
    decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}
