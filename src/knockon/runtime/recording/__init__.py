"""Turns what happens on disk into snapshots, each with the actions that made it.

Read `actions.py` first. `recorder.py` has the lock, and lends out the `Recording` that takes
snapshots and writes files. `refresher.py` records what changes between calls.

`ownership.py` says whose a change is. `own_commits.py`, `squashes.py` and `half_done.py` part what
git brings from the sessions' work.
"""
