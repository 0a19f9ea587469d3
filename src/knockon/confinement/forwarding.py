"""Lets a sandbox with a loopback of its own reach the services that the operator has named."""

import asyncio
import contextlib
import ipaddress
import socket
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from knockon.confinement.programs import child_program
from knockon.errors import KnockonError
from knockon.processes.runner import Processes
from knockon.schemas.settings.confinement import Service

_FIRST_ADDRESS = ipaddress.IPv4Address("127.77.0.1")
_CHUNK_BYTES = 2**16
_LIMIT_S = 30


def addresses_for_names(services: Sequence[Service]) -> dict[str, str]:
    """There is no name server in a sandbox, so each host's name gets an address on its loopback."""
    hosts = dict.fromkeys(service.host for service in services if not service.is_local)
    names = (host for host in hosts if not host.replace(".", "").isdigit())
    return {name: str(_FIRST_ADDRESS + number) for number, name in enumerate(names)}


class Forwarder:
    """Listens inside one sandbox, and relays each connection to the real service."""

    def __init__(self, processes: Processes, services: Sequence[Service]) -> None:
        self._processes = processes
        self._servers: list[asyncio.Server] = []
        self._relays: set[asyncio.Task[None]] = set()
        self._routes: dict[tuple[str, int], Service] = {}
        named = addresses_for_names(services)
        for service in services:
            inside = ("127.0.0.1", "::1") if service.is_local else (service.host,)
            for host in inside:
                self._routes[named.get(host, host), service.port] = service

    async def open(self, pid: int) -> None:
        """Listen in the network namespace of `pid`. Raises `KnockonError`."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        wanted = [f"{address},{port}" for address, port in self._routes]
        services = list(self._routes.values())
        with ours:
            with theirs:
                done = await self._processes.run(
                    child_program("enter", pid, "listen", theirs.fileno(), *wanted),
                    cwd=Path("/"),
                    env={},
                    timeout_s=_LIMIT_S,
                    pass_fds=[theirs.fileno()],
                )
            if done.code != 0:
                raise KnockonError(
                    f"The services under `network` could not be let in: {done.excerpt(1)}. "
                    "Correct them in knockon.toml, or set network = true."
                )
            while True:
                number, descriptors, _, _ = socket.recv_fds(ours, 16, 1)
                if not descriptors:
                    break
                accept = partial(self._accept, services[int(number)])
                listener = socket.socket(fileno=descriptors[0])
                listener.set_inheritable(False)
                self._servers.append(await asyncio.start_server(accept, sock=listener))

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    def _accept(
        self, service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        relay = asyncio.create_task(_relay(service, reader, writer), name="relay")
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)


async def _relay(
    service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        their_reader, their_writer = await asyncio.open_connection(service.host, service.port)
        with contextlib.closing(their_writer):
            await asyncio.gather(
                _copy_stream(reader, their_writer), _copy_stream(their_reader, writer)
            )


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while chunk := await reader.read(_CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.close()
