"""What Knockon knows of the user's project, worked out once for all that ask.

Read `project.py` first, for the interpreter, and then `roots.py`, for a monorepo's parts.
`file_kinds.py` tells tests from code. `manifests.py`, `packages.py`, `pytest_config.py` and
`node.py` read what is declared, and `installed.py` what is there. Commands run in `copy/`.
"""
