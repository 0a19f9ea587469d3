"""Runs a command in a sandbox, and notes whether it wrote to a layer or tried the network.

`watch.py NOTE LAYERS_AS_JSON COMMAND...` makes the file NOTE if so, and exits as the command did.
"""

import json
import os
import subprocess
import sys

_FAILURES = ("OutNoRoutes", "AttemptFails", "NoPorts")


def _traces(layers: list[str]) -> list[object]:
    """The files in each layer, and the kernel's counts of packets that found nobody."""
    traces: list[object] = [usage.f_files - usage.f_ffree for usage in map(os.statvfs, layers)]
    with open("/proc/net/snmp") as table:
        rows = [line.split() for line in table]
    for names, counts in zip(rows[::2], rows[1::2], strict=True):
        traces += (count for name, count in zip(names, counts, strict=True) if name in _FAILURES)
    return traces


if __name__ == "__main__":
    note, layers, *argv = sys.argv[1:]
    before = _traces(json.loads(layers))
    code = subprocess.call(argv)
    if _traces(json.loads(layers)) != before:
        open(note, "w").close()
    sys.exit(code if code >= 0 else 128 - code)
