"""The documents that agents and stages hand to each other, and how they are read and checked.

Read `research.py` first. `markdown.py` is the reader that all of them use.
"""
