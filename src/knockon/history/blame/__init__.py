"""Finds the actions that wrote a commit's lines or a traceback's, from hashes of those lines.

Start with `blame.py`. `edits.py` makes the hashes, and `authorship.py` replays them.
"""
