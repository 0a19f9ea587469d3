"""Puts Knockon's hooks where a host finds them: in its settings, or into one run alone.

Read `layouts` first, then `settings` for `attach` and `detach`, and `one_run` for `knockon run`.
"""
