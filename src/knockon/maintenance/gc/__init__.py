"""Prunes saved file contents, by age and to stay within the quota. Events are never removed.

Read `collector.py` first. It takes a `census.py` of the blobs, and `selection.py` says which go.
"""
