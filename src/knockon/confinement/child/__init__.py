"""Programs that Knockon starts with `python -I -S`. They import only the standard library.

Read `restrict` first, which applies Landlock. `enter` and `watch` serve bubblewrap's sandboxes, and
`collect` brings a command's reports out of any.
"""
