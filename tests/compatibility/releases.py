"""A commit's own code, in an environment of its own that borrows this one's dependencies."""

import subprocess
import sysconfig
import venv
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def git(*arguments: str) -> bytes:
    return subprocess.run(
        ["git", "-C", CHECKOUT, *arguments], check=True, stdout=subprocess.PIPE
    ).stdout


def short_id(commit: str) -> str:
    return git("rev-parse", "--short=7", f"{commit}^{{commit}}").decode().strip()


def install(commit: str, folder: Path) -> Path:
    """The interpreter. Every process that it starts gets that commit's `knockon` too."""
    venv.create(folder, symlinks=True)
    subprocess.run(
        ["tar", "-xC", folder], input=git("archive", commit, "src", "schemas"), check=True
    )
    (packages,) = folder.glob("lib/*/site-packages")
    # The `.pth` files of a folder that is named here are not read, so the checkout stays out.
    (packages / "release.pth").write_text(f"{folder / 'src'}\n{sysconfig.get_path('purelib')}\n")
    python, command = folder / "bin/python", folder / "bin/knockon"
    command.write_text(f"#!{python}\nfrom knockon.cli.main import main\nmain()\n")
    command.chmod(0o755)
    return python
