"""The index behind the history API's lists and totals, derived from events.

Start with `rows.py`, its layout. `build.py` writes it, and `query.py` and `stats.py` read it.
"""
