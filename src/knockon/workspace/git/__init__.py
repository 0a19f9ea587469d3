"""Reads the workspace's git repository, and never writes to it. Read `repository.py` first.

`position` and `arrivals` tell what git brought from an action's own edits. `commits` serves blame,
`head_moves` says how to put HEAD back after an undo, and `worktrees` finds the other working trees.
"""
