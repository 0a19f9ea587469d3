"""Carries a plan out.

Read `loop.py` first. It starts `steps.py` and `checks.py`, whose commands run in `copies.py`.
`service.py` begins and ends plans, and `policy.py` holds an agent to one.
"""
