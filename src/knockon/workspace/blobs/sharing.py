"""Frees the room that two stores spend on the same content."""

import contextlib
import filecmp
import os
from pathlib import Path


def share_content(retired: Path, live: Path) -> None:
    """Make each file of a store that is no longer used a hard link to its twin in `live`.

    Both stay whole, whatever is later pruned from either.
    """
    draft = retired / "incoming" / "link"
    for file in retired.glob("[0-9a-f][0-9a-f]/*"):
        twin = live / file.relative_to(retired)
        with contextlib.suppress(OSError):
            if not file.samefile(twin) and filecmp.cmp(file, twin, shallow=False):
                os.link(twin, draft)
                draft.replace(file)
