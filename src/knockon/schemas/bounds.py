"""Where a call can write, which decides whether a change that is made while it runs is its own."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Elsewhere: TypeAlias = Literal["anything", "output", "unlikely", "nothing"]
"""What a call writes outside its paths.

`output` is what tests and builds write, which is seldom a source file. `unlikely` is nothing,
unless something is at work that the gate cannot see.
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Bounds:
    """The gate's reading of where a call can write. The default rules nothing out."""

    paths: tuple[str, ...] = ()
    """Files and folders, from the workspace's top. Those outside it are absolute."""
    elsewhere: Elsewhere = "anything"
    commits: bool = False
    """It may make a git commit."""
    lingers: bool = False
    """It leaves a job, a function or an alias, which may write while a later call runs."""
