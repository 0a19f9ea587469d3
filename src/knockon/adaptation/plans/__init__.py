"""Plans: a contract and steps, which Knockon runs or holds an agent to.

`file/` reads and validates a plan, `decide/` says how it adapts, and `run/` carries it out.
Read `run/loop.py` first, with the records in `schemas/plans.py`.
"""
