"""What a project declares that it needs, set against its imports and its environment.

Read `observer.py` first. `audit.py` asks pip-audit about the same requirements.
"""
