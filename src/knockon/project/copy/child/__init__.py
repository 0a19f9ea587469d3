"""Code that runs in the project's own Python, so it imports only the standard library.

`redirect` is all of it. `environment` installs it in each copy.
"""
