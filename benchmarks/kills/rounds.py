"""One kill: aim, kill, see what happens with nobody there, restart, and check."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import psutil

from benchmarks.kills import checks
from benchmarks.kills.checks import Picture, picture
from benchmarks.kills.rig import Json, Rig, StuckError, lives, until

CHECKS = ("events", "workspace", "blame", "processes", "copies", "resumption")
BYSTANDER = "notes.txt"
_UNATTENDED_S = 20


@dataclass(kw_only=True)
class Kill:
    phase: str
    moment: str
    restarted_only: bool
    """The cleanup process died too, as when a container is killed, so the restart did it all."""
    landed: bool = False
    was_torn: bool = False
    """The workspace was really half written just after the kill."""
    killed_again: bool = False
    faults: list[tuple[str, str]] = field(default_factory=list)


class Round:
    """Make it before the work begins, with the daemon running unless the work starts one."""

    def __init__(self, rig: Rig, kill: Kill) -> None:
        self.rig, self.kill = rig, kill
        self.edits: Picture = {}
        self.killed_at = 0.0
        self.journal_was_there = False
        self.orphans: list[psutil.Process] = []
        self.log: list[Json] = []
        if rig.daemon and lives(rig.daemon):
            rig.heard += rig.events(after=len(rig.heard))
        self._taken: list[str] = []
        self._since = len(rig.heard)
        self._cleanup: psutil.Process | None = None

    def note(self, check: str, faults: Iterable[str]) -> None:
        self.kill.faults += [(check, fault) for fault in faults]

    def expect(self, holds: object, fault: str) -> None:
        self.note("resumption", [] if holds else [fault])

    def heard(self, kind: str) -> list[Json]:
        return [event for event in self.rig.heard[self._since :] if event["type"] == kind]

    def logged_before(self, kind: str) -> list[Json]:
        """The events that the dead daemon had committed in this round."""
        events = (event for event in self.log[self._since :] if event["type"] == kind)
        return [e for e in events if datetime.fromisoformat(e["time"]).timestamp() < self.killed_at]

    def strike(
        self, cue: Callable[[], object], jitter_s: float, victim: psutil.Process | None = None
    ) -> None:
        """Kill the daemon, or `victim`, a seeded time after the cue."""
        rig, delay_s = self.rig, self.rig.rng.uniform(0, jitter_s)
        assert rig.daemon
        victim, self._cleanup = victim or rig.daemon, None if victim else rig.cleanup_process()
        if self._cleanup:
            self._cleanup.suspend()  # So that what the kill left can be looked at first.
        with rig.listening():
            if not until(cue, pause_s=0.0005):
                raise StuckError("The moment for the kill never came.")
            time.sleep(delay_s)
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.kill()
            self.journal_was_there = any(rig.state.glob("undo.journal*"))
            until(lambda: not lives(victim), pause_s=0.001)
            self.killed_at = time.time()
            if not rig.connection.await_end(60):
                raise StuckError("The daemon outlived the command that had started it.")
        if victim == rig.daemon:
            self.journal_was_there = any(rig.state.glob("undo.journal*"))
        self.orphans = rig.processes()

    def recover(self, wholes: Sequence[Picture], contested: Collection[str] = ()) -> None:
        """Restart and check. `contested` are files of the write that a bystander may edit too."""
        rig, kill = self.rig, self.kill
        checks.tag_copies(rig.state)
        temporaries, now = checks.temporaries(rig.state, rig.tmp), picture(rig.root)
        kill.was_torn = bool(checks.torn(now, wholes, {}))
        self._edit(BYSTANDER)
        if kill.was_torn and rig.rng.random() < 0.5 and contested:
            self._taken = [rig.rng.choice(sorted(contested))]
            self._edit(*self._taken)

        def check(when: str) -> None:
            found = {
                "workspace": checks.torn(picture(rig.root), wholes, self.edits),
                "processes": checks.survivors(self.orphans),
                "copies": checks.stale_copies(rig.state, temporaries),
            }
            for name, faults in found.items():
                self.note(name, (f"{when}: {fault}" for fault in faults))

        if self._cleanup:
            (self._cleanup.kill if kill.restarted_only else self._cleanup.resume)()
        if not kill.restarted_only:
            until(lambda: not any(map(lives, self.orphans)), limit_s=_UNATTENDED_S)
            check("With no restart")
            if kill.was_torn and contested and not self._taken:
                self._edit(rig.rng.choice(sorted(contested)))
        elif kill.was_torn and rig.rng.random() < 0.5:
            self._kill_the_recovery()
        rig.start()
        check("After the restart")
        self.note("copies", checks.stale_drafts(rig.state))
        self.log = rig.events()
        self.note("events", checks.lost_events(rig.heard, rig.answered, self.log))

    def conclude(self, after: Picture, owners: Mapping[str, Collection[str]]) -> None:
        """Once the work has been taken up again and has ended."""
        rig = self.rig
        self.note("workspace", checks.torn(picture(rig.root), [after], self.edits))
        rig.connection.get("/v1/status")  # That records whatever has changed.
        log = rig.events()
        self.note("events", checks.lost_events(self.log, rig.answered, log))
        self.note("blame", checks.misblamed(log[self._since :], owners, self.edits, self._taken))
        rig.heard = log

    def _edit(self, path: str) -> None:
        place = self.rig.root / path
        with place.open("a") as file:
            file.write(f"A bystander wrote {self.rig.rng.random()}.\n")
        self.edits[path] = (place.stat().st_mode, place.read_bytes())

    def _kill_the_recovery(self) -> None:
        """As soon as it makes or removes a file at the top of the workspace or a level down."""
        rig = self.rig
        folders = [rig.root, *(path for path in rig.root.iterdir() if path.is_dir())]

        def stamps() -> list[int]:
            return [folder.stat().st_mtime_ns if folder.exists() else 0 for folder in folders]

        before = stamps()
        rig.launch()
        daemon, journal = rig.daemon, rig.state / "undo.journal"
        assert daemon
        until(lambda: stamps() != before or not journal.exists(), pause_s=0.001)
        daemon.suspend()
        for process in filter(None, [rig.cleanup_process(), daemon]):
            process.kill()
        rig.connection.await_end(60)
        self.kill.killed_again = journal.exists()
