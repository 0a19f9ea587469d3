"""The `integrity` observer, which tells a check that was silenced from one that was satisfied.

Read `observer.py` first. `tracking.py` keeps the versions that the work is held to. `edits.py`
matches their tests to today's, and `comparison.py` says how one differs; `python_tests.py` and
`javascript_tests.py` read them into `model.py`. `old_tests.py` says what is to be run, and
`verdicts.py` judges each edit by the results, with `mocks.py` and `special_cases.py`. Comments and
settings are read in `suppressions.py` and `narrowing.py`. `report.py` words what was found.
"""
