"""Snapshots of the user's tree, mirrors of them, and undo. Read `snapshots.py` first.

`tracking` finds what changed and `blobs` keeps the content. `diff`, `mirror` and `undo` work from
those. `exclusions` says what is left out, and `secret_files` what must never be shown.
"""
