"""Runs the observers on each snapshot, and turns what is new into findings with proved causes.

Read `lane.py` first: `scheduler.py` keeps one lane for each observer. A lane calls its observer
through `runner.py`, and hands the result to `ledger.py`, which opens and closes findings. Then
`replay.py` has their causes proved, and `narrower.py` finds the guilty hunks.
`undo_trials.py` tries the undo of those, before it is advised or made.
"""
