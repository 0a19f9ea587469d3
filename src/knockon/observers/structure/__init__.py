"""The structure of the Python code: its functions, its loops and its imports.

Read `analysis.py` first, which sets the code beside the baseline's once for all observers.
`observers.py` has complexity and coupling. The others that use it are in `observers/projections`.
"""
