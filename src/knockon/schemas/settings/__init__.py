"""The settings, as one validated model for each table of `knockon.toml`.

Read `root.py` first. `loading.py` reads them, and words their faults.
"""
