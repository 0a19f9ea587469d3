"""Reads the workspace's git repository, and never writes to it. Read `repository.py` first.

`position`, `arrivals`, `checkouts` and `new_commits` tell what git brought from own work. `commits`
serves blame, `head_moves` says how to put HEAD back after an undo, and `worktrees` finds the other
working trees.
"""
