"""Missions take a task through research, a plan, sandboxed execution and independent verification.

Read `workflow.py` first: it runs the `stages/` in turn. `service.py` begins and stops missions.
"""
