"""Finds what has changed in the real tree. Read `tracker.py` first.

`watchers` and `inotify` say where to look, and `scan` reads it. `churn` postpones files that keep
changing, and `unsaved` notices the loss of what snapshots leave out."""
