"""Type-checks the project with mypy.

Read `observer` first. `targets` chooses what to check, and `run` runs plain mypy, on which every
finding rests. `resident` keeps a second mypy in memory, for early answers that are only guesses.
"""
