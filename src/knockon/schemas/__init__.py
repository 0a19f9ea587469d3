"""The values that the parts share: immutable records, and the settings.

Read `records.py` first, for what the log holds, and `events.py` for its JSON form. `tree.py` has
snapshots' contents, and `observations.py` what observers report. A new field needs a default.
"""
