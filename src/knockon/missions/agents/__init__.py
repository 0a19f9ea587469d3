"""The agents of a mission: which one is chosen, what it is told, and how it is started.

Read `briefing.py` first.
"""
