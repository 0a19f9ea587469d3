"""Pure decisions about a plan, so that replaying the log makes the same ones.

Read `engine.py` first: it tries each rule on a `Situation`, and `revising.py` applies the result.
"""
