"""What the project's Python files define and import, cached by content hash.

Read `outline.py` first: it is what `scanner.py` finds in one file, and `codemap.py` caches.
`modules.py` finds the file that an import means, and `imports.py` joins those into a graph.
`indentation.py` is for code that does not parse.
"""
