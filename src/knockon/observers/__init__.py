"""The checks. Each looks at a mirror of one snapshot, and reports what is wrong with it.

Read `protocol.py` first, and `registry.py` for the table of them. Each observer is one module or
folder. CONTRIBUTING.md says how to add one.
"""
