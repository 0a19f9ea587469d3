"""Chooses the strongest level that works on this machine, by trying it, and encloses processes."""

import asyncio
import contextlib
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from knockon.client.state_folder import state_homes
from knockon.confinement import landlock, seatbelt
from knockon.confinement.bubblewrap import Bubblewrap, overlay_candidates
from knockon.confinement.enclosure import Enclosure
from knockon.confinement.forwarding import Forwarder, addresses_for_names
from knockon.confinement.landlock import Landlock
from knockon.confinement.listeners import listening_ports
from knockon.confinement.mark import mark_for_children
from knockon.confinement.outside import Outside
from knockon.confinement.permits import Level, Mount, Permits, is_within
from knockon.errors import KnockonError
from knockon.processes.runner import Finished, Processes
from knockon.schemas.settings.confinement import Allowances
from knockon.threads import in_thread

_Backend: TypeAlias = Bubblewrap | Landlock | str | None
"""What carries a level out. A string is Seatbelt's program."""

_TRIAL_LIMIT_S = 30
_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_HOSTS = Path("/etc/hosts")
_CANARY = """
import _socket, sys
own, outside, port = sys.argv[1:]
open(own, "w").close()
server = ("127.0.0.1", int(port))
for attempt in (lambda: open(outside, "w"), lambda: _socket.socket().connect(server)):
    try:
        attempt()
    except OSError:
        pass
"""


class Confinement:
    """One daemon's way of confining processes. `await choose()` before reading anything of it."""

    def __init__(
        self, workspace: Path, states: Sequence[Path], processes: Processes, outside: Outside
    ) -> None:
        self.outside = outside
        self.obstacle = ""
        """Why the level is not `namespaces`."""
        self._remedy = ""
        self._workspace = workspace
        self._states = states
        self._processes = processes
        self._backend: _Backend = None
        self._is_chosen = False
        self._lock = asyncio.Lock()

    async def choose(self) -> None:
        """Run the self-test, unless that has been done."""
        async with self._lock:
            if not self._is_chosen:
                self._backend = await self._strongest()
                self._is_chosen = True

    @property
    def bubblewrap(self) -> Bubblewrap | None:
        return self._backend if isinstance(self._backend, Bubblewrap) else None

    def level(self, allowances: Allowances) -> Level:
        assert self._is_chosen
        if allowances.off or (self._backend is None and self.outside.is_closed):
            return "off"
        if self._backend is None:
            return "none"
        if isinstance(self._backend, Landlock):
            return "landlock"
        return "namespaces" if self.bubblewrap else "seatbelt"

    def require(self, allowances: Allowances) -> None:
        """Raises `KnockonError` if the project's code must not be run."""
        if self.level(allowances) == "none":
            raise KnockonError(self.summary(allowances))

    def keeps_secrets_in(self, allowances: Allowances) -> bool:
        """Whether what a check reads can go nowhere but to the services that are named."""
        is_closed = self.level(allowances) == "namespaces" and allowances.network is not True
        return is_closed or self.outside.is_closed

    def keeps_services_out(self, allowances: Allowances) -> bool:
        """Whether a check can reach no database, by TCP or by a Unix socket, but those named."""
        backend = self._backend
        is_tight = isinstance(backend, Landlock) and backend.version >= landlock.UNIX_SOCKETS_ABI
        is_open = allowances.off or allowances.network is True
        return self.keeps_secrets_in(allowances) or (is_tight and not is_open)

    def hidden(self, environ: Mapping[str, str]) -> list[Path]:
        """Knockon's state, that of other workspaces included."""
        homes = [*self._states, *state_homes(os.environ), *state_homes(environ)]
        found = {home.resolve() for home in homes if home.is_dir()}
        # A state home that holds the workspace or HOME, as /tmp may, is more than state.
        needed = (self._workspace, Path(tempfile.gettempdir()).resolve(), Path.home().resolve())
        found = {home for home in found if not any(p.is_relative_to(home) for p in needed)}
        return sorted(home for home in found if not is_within(home.parent, found))

    def summary(self, allowances: Allowances) -> str:
        """What the level means, and the remedy for a weaker one."""
        weaker = f"{self.obstacle[:1].upper()}{self.obstacle[1:]}. {self._remedy}"
        elsewhere = (
            "Checks can write only in their copy, which lies at another path and lacks your secret "
            "files."
        )
        match self.level(allowances):
            case "off":
                return "Checks run with all of your rights, as [confinement] in the settings says."
            case "none":
                return (
                    f"The project's code is not run, since nothing here can confine it. {weaker} "
                    "Or, to run it with all of your rights, set off = true under [confinement] in "
                    "knockon.toml. Then restart Knockon."
                )
            case "landlock":
                return f"{elsewhere} {weaker}"
            case "seatbelt":
                return f"{elsewhere} This macOS profile is untested."
        if self.bubblewrap and not self.bubblewrap.overlays:
            return (
                "Checks run at the workspace's own path, with a private HOME, and can write only "
                "in their copy. With bubblewrap 0.11 or newer they would see your own HOME."
            )
        return "Checks run at the workspace's own path, and what they write outside is thrown away."

    @contextlib.asynccontextmanager
    async def enclose(
        self,
        permits: Permits | None,
        environ: Mapping[str, str],
        *,
        is_check: bool = True,
        on_trial: _Backend = None,
    ) -> AsyncIterator[Enclosure]:
        """Without `permits` or a level, a check is only marked, and anything else runs as it is.

        Only the self-test gives a backend that is `on_trial`, in place of the chosen one.
        """
        if on_trial is None:
            await self.choose()
        backend = on_trial or self._backend
        async with contextlib.AsyncExitStack() as stack:
            enclosure = Enclosure(self._processes, stack)
            if backend is None or permits is None:
                if is_check and sys.platform == "linux":
                    enclosure.use_restrictions(mark_for_children())
            elif isinstance(backend, Bubblewrap):
                await in_thread(lambda: self._mount(backend, permits, environ, enclosure))
                if permits.services and not permits.has_network:
                    enclosure.forward(Forwarder(self._processes, permits.services))
            elif isinstance(backend, Landlock):
                await in_thread(lambda: self._restrict(backend, permits, environ, enclosure))
            else:
                taken, hidden = await in_thread(listening_ports), self.hidden(environ)
                enclosure.use_seatbelt(seatbelt.command(permits, [self._workspace], hidden, taken))
            yield enclosure

    async def run(
        self,
        argv: Sequence[str],
        permits: Permits,
        env: Mapping[str, str],
        timeout_s: float,
        on_trial: _Backend = None,
    ) -> Finished:
        """Run one of the project's tools outside any copy, as confined as it can be here."""
        async with self.enclose(permits, env, on_trial=on_trial) as enclosure:
            return await self._processes.run(
                [*enclosure.prefix, *argv],
                cwd=permits.cwd,
                env=env,
                timeout_s=timeout_s,
                pass_fds=enclosure.descriptors,
            )

    def _mount(
        self, bwrap: Bubblewrap, permits: Permits, environ: Mapping[str, str], enclosure: Enclosure
    ) -> None:
        own = []
        if is_within(self._workspace, permits.paths("write")):
            own.append(Mount("read", self._workspace))
        named = addresses_for_names(permits.services)
        if named and not permits.has_network:
            folder = enclosure.stack.enter_context(tempfile.TemporaryDirectory(prefix="knockon-"))
            hosts = Path(folder, "hosts")
            lines = "".join(f"{address} {name}\n" for name, address in named.items())
            hosts.write_bytes(lines.encode() + _HOSTS.read_bytes())
            own.append(Mount("read", _HOSTS.resolve(), hosts))
        mentions = [*permits.mentions, str(self._workspace)]
        permits = replace(permits, mounts=[*own, *permits.mounts], mentions=mentions)
        mounts = bwrap.mounts(permits, self.hidden(environ), environ)
        enclosure.use_bubblewrap(
            bwrap.command(permits, mounts),
            overlays=[mount.path for mount in mounts if mount.kind == "overlay"],
            emptied=[mount.path for mount in mounts if mount.kind == "scratch"],
        )

    def _restrict(
        self, rules: Landlock, permits: Permits, environ: Mapping[str, str], enclosure: Enclosure
    ) -> None:
        rulesets = [rules.files(permits, [self._workspace], self.hidden(environ))]
        enclosure.stack.callback(os.close, rulesets[0])
        refused = None
        if not permits.has_network:
            ports, refused = rules.ports(permits)
            enclosure.stack.callback(os.close, ports)
            rulesets.append(ports)
        enclosure.use_restrictions(mark_for_children(), rulesets, refused)

    async def _strongest(self) -> _Backend:
        if sys.platform == "darwin":
            self.obstacle = "there is no bubblewrap on macOS"
            if fault := await self._fault_of(seatbelt.PROGRAM):
                self.obstacle = f"the Seatbelt profile does not work here ({fault})"
                return None
            return seatbelt.PROGRAM
        if bubblewrap := await self._working_bubblewrap():
            return bubblewrap
        version = landlock.abi()
        if version < landlock.TCP_ABI:
            self.obstacle += ", and this kernel lacks the Landlock of Linux 6.7"
            return None
        rules = Landlock(version)
        if fault := await self._fault_of(rules):
            self.obstacle += f", nor does Landlock work ({fault})"
            return None
        return rules

    async def _working_bubblewrap(self) -> Bubblewrap | None:
        program = shutil.which("bwrap")
        if not program:
            self.obstacle = "bubblewrap is not installed"
            self._remedy = "Install it, as with `sudo apt install bubblewrap`."
            return None
        candidates = overlay_candidates(self._workspace, Path.home().resolve())
        best = Bubblewrap(program, tuple(candidates), overlays_workspace=True)
        if not await self._fault_of(best):
            return best
        if fault := await self._fault_of(Bubblewrap(program)):
            self.obstacle = f"bubblewrap does not work here ({fault})"
            self._remedy = _remedy_for_bubblewrap()
            return None
        # Some file systems cannot lie under an overlay.
        works = [f for f in candidates if not await self._fault_of(Bubblewrap(program, (f,)))]
        inside = Bubblewrap(program, overlays_workspace=True)
        return Bubblewrap(
            program, tuple(works), overlays_workspace=not await self._fault_of(inside)
        )

    async def _fault_of(self, backend: _Backend) -> str:
        """Why it does not work: empty if a canary runs, and can neither write nor connect out."""
        try:
            with _canary_targets() as (own, outside, listener):
                argv = [sys.executable, "-I", "-S", "-c", _CANARY, str(own / "ran")]
                argv += [str(outside), str(listener.getsockname()[1])]
                mounts = [Mount("write", own), Mount("overlay", self._workspace)]
                permits = Permits(cwd=Path("/"), mounts=mounts, mentions=[str(outside)])
                done = await self.run(argv, permits, {}, _TRIAL_LIMIT_S, on_trial=backend)
                if done.code != 0 or not (own / "ran").exists():
                    return done.excerpt(1) or "it ran nothing"
                if outside.exists():
                    return "it let a write through"
                with contextlib.suppress(BlockingIOError), listener.accept()[0]:
                    return "it let a connection through"
        except (OSError, KnockonError) as error:
            return str(error)
        return ""


@contextlib.contextmanager
def _canary_targets() -> Iterator[tuple[Path, Path, socket.socket]]:
    """A folder that the canary may write in, a file that it may not, and a server."""
    with (
        tempfile.TemporaryDirectory(prefix="knockon-") as name,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        listener.setblocking(False)
        folder = Path(name).resolve()
        (folder / "own").mkdir()
        yield folder / "own", folder / "outside", listener


def _remedy_for_bubblewrap() -> str:
    with contextlib.suppress(OSError):
        if _APPARMOR.read_text().strip() == "1":
            return (
                "Ubuntu's AppArmor policy denies it user namespaces: load the profile "
                "bwrap-userns-restrict from the package apparmor-profiles, as docs/confinement.md "
                "shows."
            )
    return "It needs user namespaces, which a container has only if it is started with them."
