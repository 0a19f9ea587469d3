"""Warns, pauses and rolls back a session that loops or keeps breaking things, plan or no plan.

Read `decide.py` first. `policy.py` carries its decisions out, in the words of `text.py`.
"""
