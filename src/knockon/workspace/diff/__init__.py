"""What differs between two versions. Read `hunks.py` first, which compares lines.

`renames` follows files, `unified` shows changes, and `long_text` keeps large texts small."""
