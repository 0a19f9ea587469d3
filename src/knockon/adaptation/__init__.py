"""Changes course while work is under way. Each decision is an `Adaptation` in the log.

`plans/` adapts a plan, and `sessions/` deals with loops and trends in any session. Read
`sessions/decide.py` first, as the smaller. `rollback.py` undoes for both.
"""
