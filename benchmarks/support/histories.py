"""Successive source releases of a package from PyPI, as the files that each one holds."""

import re
import sys
import tarfile

from benchmarks.support.checkouts import CACHE, run

HISTORIES = {
    "click": (
        "6.7 7.0 7.1 7.1.1 7.1.2 8.0.0 8.0.1 8.0.2 8.0.3 8.0.4 8.1.0 8.1.1 8.1.2 8.1.3 8.1.4 8.1.5 "
        "8.1.6 8.1.7 8.1.8 8.2.0 8.2.1 8.3.0 8.3.1 8.3.2 8.3.3 8.4.0 8.4.1 8.4.2 8.5.0 8.5.1"
    ),
    "marshmallow": (
        "3.21.0 3.21.1 3.21.2 3.21.3 3.22.0 3.23.0 3.23.1 3.23.2 3.23.3 3.24.0 3.24.1 3.24.2 "
        "3.25.0 3.25.1 3.26.0 3.26.1 3.26.2 4.0.0 4.0.1 4.1.0 4.1.1 4.1.2 4.2.0 4.2.1 4.2.2 4.2.3 "
        "4.2.4 4.3.0 4.3.1 4.4.0"
    ),
    "jinja2": (
        "2.8 2.8.1 2.9 2.9.1 2.9.2 2.9.3 2.9.4 2.9.5 2.9.6 2.10 2.10.1 2.10.2 2.10.3 2.11.0 2.11.1 "
        "2.11.2 2.11.3 3.0.0 3.0.1 3.0.2 3.0.3 3.1.0 3.1.1 3.1.2 3.1.3 3.1.4 3.1.5 3.1.6"
    ),
}
_PACKAGING = re.compile(r"(^|/)(PKG-INFO$|[^/]+\.egg-info/)")


def files_of(name: str, version: str) -> dict[str, bytes]:
    """What the authors wrote, without the files that the build added. Nothing is installed."""
    folder = CACHE / "releases" / f"{name}-{version}"
    if not any(folder.glob("*.tar.gz")):
        options = ("--no-deps", "--no-binary", name, "--ignore-requires-python", "-d", folder)
        run(sys.executable, "-m", "pip", "download", *options, f"{name}=={version}")
    files = {}
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        for member in archive:
            path = tarfile.data_filter(member, str(folder)).name.partition("/")[2]
            content = archive.extractfile(member) if member.isfile() else None
            if content and not _PACKAGING.search(path):
                files[path] = content.read()
    return files
