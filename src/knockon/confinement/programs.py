"""The command lines of the programs in `child`."""

import sys
from pathlib import Path


def child_program(name: str, *arguments: object) -> list[str]:
    script = Path(__file__).with_name("child") / f"{name}.py"
    return [sys.executable, "-I", "-S", str(script), *map(str, arguments)]
