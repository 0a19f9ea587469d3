"""Takes actions back, at a request or for a policy.

Read `undoer.py` first. `targets.py` chooses the changes, and `planning.py` works out the result or
the refusal. The merging and the writing of files are in `workspace/undo`.
`guilty_hunks.py` does both for the undo of a finding.
"""
