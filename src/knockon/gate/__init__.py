"""Decides whether a tool call is allowed, asked about or denied, before it runs.

Start with `gate.py`. `tools.py` and `programs/` work out a call's `Effects`, `paths.py` judges the
files that those change, and `rules.py` applies the operator's rules. `places.py` says where a
call acts, and `bounds.py` where it can write at most.
"""
