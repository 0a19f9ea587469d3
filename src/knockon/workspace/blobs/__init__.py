"""File contents, stored by their hash. Read `blobs.py` first.

`encoding` is the form on disk, `quota` the limit on size, and `in_git` what git keeps for us."""
