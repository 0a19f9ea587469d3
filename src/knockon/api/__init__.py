"""The HTTP routes of the daemon and of the history server, and the web page's files.

A route reads its request, calls one of the `Parts`, and replies with a view of the result. It keeps
no state. Read `app.py` first, which adds every route, then `calls.py`.
"""
