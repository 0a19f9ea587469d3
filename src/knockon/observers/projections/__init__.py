"""The observers that measure a trend, and say where it leads.

Read `code.py` first, then `debt.py`. `growth.py` counts what `inventory.py`
and `scripts.py` list, and `compliance.py` counts breaches of the operator's rules.
"""
