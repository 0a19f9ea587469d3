"""Whether work is verified. `decide.py` says so, from the evidence that `evidence.py` gathers."""
