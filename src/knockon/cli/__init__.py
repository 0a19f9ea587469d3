"""The `knockon` command. This is the only code that prints.

Read `main.py` first, which keeps the hook, `status`, `log` and `mcp` from loading Typer, then
`app.py`, the table of commands. Those in `commands/` ask the daemon; `render/` words its answers.
"""
