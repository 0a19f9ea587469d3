"""The process that serves one workspace, and the server of a fleet's history.

Read `build.py` first: it makes and connects every part. `serve.py` takes the lock, listens, and
ends in order.
"""
