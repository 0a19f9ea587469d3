"""Says what a call will do before it runs, and how likely it is to break something.

Read `prediction.py` first. It tries the call's edits in memory with `dry_run.py`, and asks
`model.py` for the risk.
"""
