"""The observer that runs the project's tests, the likeliest to fail first.

Read `observer.py` first. `prioritising.py` decides what to run, from `past_runs.py` and
`selection.py`. `runner.py` runs it through `worker.py`, and `results.py` gathers what comes back.
The files in `child/` are the other end, in the project's own Python.
"""
