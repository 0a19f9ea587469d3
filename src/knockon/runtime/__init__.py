"""The core, which every tool call passes through. Read `calls/calls.py` first.

`recording/` takes snapshots and logs actions. `checking/` runs the observers on those snapshots,
and opens findings. `calls/` admits each call, and words its feedback. `undo/` takes actions back.
"""
