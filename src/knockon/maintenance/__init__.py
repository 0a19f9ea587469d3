"""Looks after the state folder: `gc/` keeps it within its quota, and `repair/` mends damage to it.

Read `gc/collector.py` and `repair/rebuild.py` first.
"""
