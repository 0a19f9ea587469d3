"""Runs a command in a sandbox, and hands out the reports that it wrote there.

`collect.py PATTERN TO DELETE_BELOW_AS_JSON COMMAND...` exits as the command did. What it writes
in a build folder goes to a layer, which cannot be seen from outside. Reports of an earlier run
are never handed out. Those in the given folders are deleted first, or else a build tool would
take its tests to be up to date and write none.
"""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path


def _stamps(pattern: str) -> dict[Path, int]:
    return {file: file.stat().st_ctime_ns for file in Path().glob(pattern) if file.is_file()}


if __name__ == "__main__":
    pattern, to, private, *argv = sys.argv[1:]
    stale = _stamps(pattern)
    for file in stale:
        if any(map(file.resolve().is_relative_to, json.loads(private))):
            with contextlib.suppress(OSError):
                file.unlink()
    code = subprocess.call(argv)
    for file, stamp in _stamps(pattern).items():
        if stale.get(file) != stamp:
            Path(to, file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, Path(to, file))
    sys.exit(code if code >= 0 else 128 - code)
