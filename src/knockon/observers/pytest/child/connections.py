"""Notes the connections that tests try, since their errors seldom say where to."""

from __future__ import annotations

import functools
import os
import socket
from typing import Any

_MAX_NOTED = 5


class Attempts:
    """The connections that were tried, less those that succeeded at once."""

    def __init__(self) -> None:
        self._noted: list[str] = []
        kind: Any = socket.socket
        connect, connect_ex, look_up = kind.connect, kind.connect_ex, socket.getaddrinfo

        @functools.wraps(connect)
        def noting_connect(own: Any, address: Any) -> None:
            try:
                connect(own, address)
            except OSError:
                self._note(address)
                raise

        @functools.wraps(connect_ex)
        def noting_connect_ex(own: Any, address: Any) -> Any:
            if code := connect_ex(own, address):
                self._note(address)
            return code

        @functools.wraps(look_up)
        def noting_look_up(host: Any, port: Any, *more: Any, **options: Any) -> Any:
            try:
                return look_up(host, port, *more, **options)
            except socket.gaierror as error:
                if error.errno == socket.EAI_AGAIN:  # No name server answered.
                    self._note((host, port))
                raise

        kind.connect, kind.connect_ex = noting_connect, noting_connect_ex  # Not ours.
        socket.getaddrinfo = noting_look_up  # Not ours.

    def take(self) -> list[str]:
        """Each as `HOST:PORT` or a socket's path, since the last call."""
        noted, self._noted = self._noted, []
        return noted

    def _note(self, address: Any) -> None:
        if isinstance(address, tuple):
            host, port = address[:2]
            name = host.decode(errors="replace") if isinstance(host, bytes) else host
            target = f"{name}:{port if str(port).isdigit() else 0}"
        elif isinstance(address, (str, bytes)):
            target = os.fsdecode(address)
        else:
            return
        if target not in self._noted and len(self._noted) < _MAX_NOTED:
            self._noted.append(target)
