"""Scratch copies of a snapshot, in which programs run. Read `mirror.py` first.

`left_out` provides what snapshots do not hold, and `changes` reads back what a program wrote."""
