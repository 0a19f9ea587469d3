"""Takes changes back and keeps later work. Read `plan.py` first, then `restore.py`.

`plan` works out the changes, with `merge` for the lines of a file. `restore` writes them through
`apply`, under a `journal`, unless a file is `in_use`."""
