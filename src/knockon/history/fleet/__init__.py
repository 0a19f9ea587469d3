"""Many workspaces' logs in one database, and the ways in which they get there.

Start with `fleet.py`. `copying.py` fills it from live logs, and `export_files.py` from files.
"""
