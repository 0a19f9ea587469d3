"""The stages of a mission. Each ends by logging the next, so a resumed mission repeats none.

Read them in the order in which they run: `prepare.py`, `execute.py`, `deliver.py`, `learn.py`.
"""
