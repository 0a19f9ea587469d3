"""The shape of the Python code: its functions, its loops and its imports."""
