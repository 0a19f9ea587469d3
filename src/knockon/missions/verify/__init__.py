"""The checks that a mission's work has to pass before it is applied.

Read `verification.py` first.
"""
