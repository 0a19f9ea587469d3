"""The daemon's answers, laid out for people. Nothing here asks the daemon.

Read `actions.py` first. `knockon status` loads it, `plans.py` and `status.py`, so those import
little, and the types of the answers only for type checking.
"""
