"""Finds the changed lines of Python that no test runs.

Read `observer` first, which runs the tests through `observers.pytest`. `lines` does the counting.
"""
