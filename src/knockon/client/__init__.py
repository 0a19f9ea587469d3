"""The daemon's clients: the hook, the Python library, and what the commands and MCP share.

They need only the standard library, so that they start quickly. Read `connection.py` first, which
talks JSON over `wire.py`, then `calls.py`. `answers.py` has the types of what the daemon says.
"""
