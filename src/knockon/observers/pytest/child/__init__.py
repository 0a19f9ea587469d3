"""Files that the project's own interpreter runs, by path.

Knockon is not installed there, so they import only the standard library and the project's pytest,
and they must work on Python 3.9 and pytest 7. Read `worker.py` first, and then `plugin.py`.
"""
