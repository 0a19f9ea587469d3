"""The projects that are killed over, and seeded shell scripts that change them."""

import json
import shlex
import shutil
import sys
from dataclasses import dataclass

from benchmarks.kills.checks import Picture, differing, picture
from benchmarks.kills.rig import Rig
from benchmarks.kills.rounds import BYSTANDER

_FOLDERS, _FILES = 6, 20


@dataclass(frozen=True, kw_only=True)
class Work:
    """A script that leaves a different tree each time it runs, so that a repeat shows."""

    script: str
    before: Picture
    after: Picture

    @property
    def paths(self) -> set[str]:
        return differing(self.before, self.after)

    @property
    def files(self) -> set[str]:
        """As an action lists them: a folder is named only if nothing in it is."""
        paths = self.paths
        return {path for path in paths if not any(p.startswith(f"{path}/") for p in paths)}

    @property
    def rewritten(self) -> list[str]:
        both = self.paths & self.before.keys() & self.after.keys()
        return sorted(
            p for p in both if p.endswith(".txt") and self.before[p][1] != self.after[p][1]
        )


def lay_out(rig: Rig, observers: list[str], config: str = "") -> None:
    settings = f"python = {json.dumps(sys.executable)}\n[observers]\nonly = {json.dumps(observers)}"
    settings += f"\n[confinement]\nwritable = {json.dumps([str(rig.mailbox)])}"  # For the traps.
    (rig.root / "knockon.toml").write_text(f"{settings}\n{config}")
    (rig.root / BYSTANDER).write_text("Notes\n")
    for folder in range(_FOLDERS):
        (rig.root / f"d{folder}").mkdir()
        for file in range(_FILES):
            (rig.root / f"d{folder}/f{file:02}.txt").write_text(
                rig.rng.randbytes(2000).hex() + "\n"
            )


def work(rig: Rig, *, following: Work | None = None) -> Work:
    """Appends to most files, flips a mode, moves a link, and replaces one folder by another."""
    rng, copy = rig.rng, rig.folder / "reference"
    if following is None:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(rig.root, copy, symlinks=True)
    before, tag = picture(copy), rng.randbytes(6).hex()
    files = sorted(path for path in before if path.startswith("d") and path.endswith(".txt"))
    chosen = rng.sample(files, 80)
    flipped = rng.choice(files)
    lines = [
        *(f"echo {tag} >> {path}" for path in chosen),
        f"chmod {(before[flipped][0] ^ 0o100) & 0o777:o} {flipped}",
        f"rm -rf link new-*; ln -s {chosen[0]}.{tag} link; mkdir -p new-{tag}/deep",
        f"echo {tag} >> 'new-{tag}/deep/café menu'",
    ]
    rig.shell(script := "\n".join(lines), copy)
    return Work(script=script, before=before, after=picture(copy))


def trap(rig: Rig, name: str) -> str:
    """Shell text that hangs once `arm` has been called, with a helper that has left its group."""
    armed, sprung = (shlex.quote(str(rig.mailbox / each)) for each in (name, "sprung"))
    helper = (
        f"{shlex.quote(sys.executable)} -ISc 'import os; os.setsid(); os.system(\"sleep 900 &\")'"
    )
    return f"if test -e {armed}; then rm {armed}; {helper}; echo > {sprung}; sleep 900; fi"


def arm(rig: Rig, name: str) -> None:
    (rig.mailbox / name).touch()


def has_sprung(rig: Rig) -> bool:
    return (rig.mailbox / "sprung").exists()


def disarm(rig: Rig) -> None:
    for file in rig.mailbox.iterdir():
        file.unlink(missing_ok=True)


def saved(rig: Rig, name: str, script: str) -> str:
    """A command that runs the script, which is kept outside the workspace."""
    (rig.folder / "scripts").mkdir(exist_ok=True)
    (file := rig.folder / "scripts" / name).write_text(f"{script}\n")
    return f"sh {shlex.quote(str(file))}"
