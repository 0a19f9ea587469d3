"""Answers questions about the past, for one workspace or a fleet.

Start with `reader.py`, which all queries read through. `index/` serves lists and totals, `blame/`
finds who wrote a line, and `fleet/` gathers many logs in one database.
"""
