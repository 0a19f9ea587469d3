"""The confined copies of the project in which a mission's agents and checks run.

Read `sandbox.py` first.
"""
