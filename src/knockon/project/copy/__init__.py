"""The one way to run the project's code: in a confined copy that behaves like the real tree.

Read `copy` first. `variables` and `stand_in` make the environment, `repository` gives the copy its
git, and `withheld` tells a failure that confinement caused from one that the code did.
"""
