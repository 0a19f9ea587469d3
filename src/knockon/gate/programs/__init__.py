"""What the gate knows about each program: which files it changes, and what else it may destroy.

Start with `dispatch.py`, which hands a command to the module for its kind of program.
"""
