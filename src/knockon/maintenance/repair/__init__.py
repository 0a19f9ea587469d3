"""Finds and mends damage to the state folder.

Read `check.py` first, which finds it. `rebuild.py` makes a new log of what can still be read.
"""
