"""The commands, one function each. Its parameters are its options, and its docstring is its help.

Read `inspect.py` first: most commands borrow a daemon, ask it, and print the answer.
"""
