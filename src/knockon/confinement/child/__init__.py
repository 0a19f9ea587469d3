"""Programs that Knockon starts with `python -I -S`. They import only the standard library."""
