"""The one way to run the project's code: in a confined copy that behaves like the real tree.

Read `copy` first. `variables` and `environment` give a command its variables and its Python,
`repository` its git, and `withheld` tells a failure that confinement caused from the code's own.
"""
