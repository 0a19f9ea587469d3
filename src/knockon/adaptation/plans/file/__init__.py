"""A plan as its author wrote it.

Read `reading.py` first, for the format. `validation.py` then holds the plan against the workspace.
"""
