"""The event log and its indexes, over an ordered key-value interface. Read `log.py` first.

`catalog` reads what `indexes` writes. `kv` is the interface, which `sqlite` and `foundationdb`
implement. `redact` keeps secrets out of the log; `integrity` and `salvage` deal with damage to it.
"""
