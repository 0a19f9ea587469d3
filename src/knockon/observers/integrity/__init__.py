"""The `integrity` observer, which tells a check that was silenced from one that was satisfied.

Read `observer.py` first. `python_tests.py` and `javascript_tests.py` read tests into `model.py`,
`tracking.py` follows them through each step, and `comparison.py` judges each change. Comments and
settings are read in `suppressions.py` and `narrowing.py`. `report.py` words what was found.
"""
