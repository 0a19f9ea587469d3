"""A confined process's own temporary folder, and a private HOME where it needs one."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from knockon.files import remove_tree
from knockon.processes.runner import Processes
from knockon.threads import in_thread

HOME = "home"
_TOOLS = (
    *(".gitconfig", ".config/git", ".tool-versions", ".config/mise", ".local/share/mise", ".asdf"),
    *(".pyenv", ".local/bin", ".local/lib", ".local/share/uv", "Library/Python"),
    *(".nvm", ".volta", ".fnm", ".bun", ".local/share/pnpm", ".cache/node"),
    *(".rustup", ".cargo/bin", ".cargo/registry", ".cargo/git", ".cargo/config.toml"),
    *("go", ".config/go", ".m2/repository", ".sdkman", ".rbenv", ".gem"),
    *(".cache/ms-playwright", ".cache/puppeteer", ".cache/huggingface/hub", "nltk_data"),
)
"""Installed tools and their downloads, which a private HOME has links to."""


@contextlib.asynccontextmanager
async def temporary_folder(processes: Processes, parent: str = "") -> AsyncIterator[Path]:
    # Short, because tests put Unix sockets in their temporary folders.
    folder = Path(parent or tempfile.gettempdir(), f"knockon-{secrets.token_hex(4)}").resolve()
    with processes.temporary(folder):
        folder.mkdir(mode=0o700)
        try:
            yield folder
        finally:
            with contextlib.suppress(OSError):  # A process that was just killed may still write.
                await in_thread(lambda: remove_tree(folder))


def make_home(temporary: Path, real: Path, writable: Sequence[Path]) -> Path:
    """An empty HOME, apart from links to the user's tools and to what checks may write."""
    home = temporary / HOME
    if os.path.lexists(home):
        return home
    home.mkdir()
    granted = (path.relative_to(real) for path in writable if real in path.parents)
    for name in (*sorted(granted), *map(Path, _TOOLS)):
        link = home / name
        if os.path.exists(real / name) and link.resolve() == link:
            link.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                link.symlink_to(real / name)
    return home
