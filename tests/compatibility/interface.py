"""Adds what is new in the public interface to `interface.txt`: `make interface`."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.compatibility import promises, releases
from tests.compatibility.answered import answered
from tests.compatibility.declared import declared


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", help="read it from there, not from the checkout")
    commit = parser.parse_args().commit
    with tempfile.TemporaryDirectory(prefix="knockon-interface-") as scratch:
        if commit:
            argv = [
                str(releases.install(commit, Path(scratch))),
                "-m",
                "tests.compatibility.interface",
            ]
            sys.exit(subprocess.run(argv, cwd=releases.CHECKOUT).returncode)
        released, now = promises.read(), declared() | answered(Path(scratch).resolve())
    if faults := promises.broken(released, now):
        sys.exit("\n".join(["Nothing was written, since these promises are broken:", *faults]))
    promises.write(now)
    print(f"{promises.FILE.name} has {len(now) - len(released)} new entries.")


if __name__ == "__main__":
    main()
