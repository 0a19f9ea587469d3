"""Waits for git to finish writing the tree.

Git moves HEAD last, so until then its files look like the work of whoever is running.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from knockon.schemas.tree import Change
from knockon.workspace.git import position

_LONGEST_S = 15
"""Well within what a hook may take."""
_STALL_S = 1
_POLL_S = 0.05


async def after_checkout(
    workspace: Path, look: Callable[[], Awaitable[Sequence[Change]]]
) -> Sequence[Change]:
    """What `look` finds once git has let go of the tree.

    Its lock alone is not waited out: it is also held for a commit's editor, or left by a crash.
    """
    deadline = time.monotonic() + _LONGEST_S
    earlier: Sequence[Change] = ()
    while (changes := await look()) and changes != earlier:
        if not position.busy(workspace) or time.monotonic() > deadline:
            break
        earlier, stalled = changes, time.monotonic() + _STALL_S
        while position.busy(workspace) and time.monotonic() < stalled:
            await asyncio.sleep(_POLL_S)
    return changes
