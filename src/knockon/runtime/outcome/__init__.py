"""Whether work is verified. `decide.py` says so, from the evidence that `evidence.py` gathers.

`carried_work.py` adds the work that a session takes on from others, as in a retry.
"""
