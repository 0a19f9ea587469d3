"""Keeps the bytecode of each module's last few versions, since replay goes to and fro among them.

Python's own cache holds one version, and compiling a large module can cost as much as a probe.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import sys
from collections.abc import Callable
from hashlib import sha256
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from typing import Any

_KEPT = 8
_LEAST_BYTES = 4000


def keep_versions(is_own: Callable[[str], bool]) -> None:
    loader: Any = SourceFileLoader
    original = loader.source_to_code
    prefix, flavour = sys.pycache_prefix, MAGIC_NUMBER + bytes([sys.flags.optimize])

    def source_to_code(self: Any, data: Any, path: Any, *more: Any, **options: Any) -> Any:
        plain = type(self) is loader and type(data) is bytes and type(path) is str and not options
        if not (plain and len(data) >= _LEAST_BYTES and is_own(path)):
            return original(self, data, path, *more, **options)
        folder = f"{prefix}{path}.versions"
        file = f"{folder}/{sha256(flavour + data).hexdigest()}"
        with contextlib.suppress(Exception), open(file, "rb") as kept:
            return marshal.loads(kept.read())
        code = original(self, data, path, *more)
        with contextlib.suppress(Exception):
            os.makedirs(folder, exist_ok=True)
            for old in sorted(os.scandir(folder), key=lambda e: -e.stat().st_mtime)[_KEPT - 1 :]:
                os.unlink(old.path)
            draft = f"{file}.{os.getpid()}"
            with open(draft, "wb") as new:
                new.write(marshal.dumps(code))
            os.replace(draft, file)
        return code

    if prefix:
        loader.source_to_code = source_to_code  # Not ours.
