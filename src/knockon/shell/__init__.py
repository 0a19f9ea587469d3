"""Reads shell text, and lists the simple commands that it may run. It runs nothing.

Start with `reader.py`, which walks the tree from `parsing.py` and gives a `ShellCall` for each.
"""
