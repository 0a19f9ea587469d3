"""Turns the hooks of each agent, or host, into tool calls for `Calls`, and words the replies.

Read `hook` first, for what all hosts share. `claude`, `codex` and `gemini` add each dialect, and
`install` puts the hooks in place.
"""
