"""Follows a session into the other git worktrees of its workspace's repository.

Read `routing.py` first. `trees.py` starts and ends the watch on each worktree, and `visits.py`
keeps what a session did there, and what that means for its outcome. `guard.py` holds the calls
there to the workspace's plan.
"""
