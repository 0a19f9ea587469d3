"""Starts the proxy or Knockon's own server, and loads only the one that is wanted."""

import signal
from collections.abc import Sequence
from pathlib import Path

from knockon.client.connection import Connection
from knockon.client.state_folder import find_workspace
from knockon.errors import KnockonError
from knockon.mcp.transport import warn


def launch(server: Sequence[str], folder: Path) -> int:
    """Be the proxy for `server`, or without one serve Knockon's tools. Returns the exit code."""
    try:
        connection = Connection(find_workspace(folder), as_agent=not server)
    except (KnockonError, OSError) as error:
        warn(str(error))
        return 2
    if server:
        from knockon.mcp.proxy import relay

        return relay(connection, server, folder.resolve())

    from knockon.mcp.server import ToolContext, ToolServer

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return ToolServer(ToolContext(connection, str(folder.resolve()))).run()


def launch_if_plain(arguments: list[str], folder: str | None) -> int | None:
    """The same for what follows `knockon mcp`, or `None` if that has an option other than `-C`.

    A client is waiting for its handshake, and the full command line takes long to load.
    """
    while arguments[:1] == ["-C"] and len(arguments) > 1:
        folder, arguments = arguments[1], arguments[2:]
    if arguments[:1] == ["--"]:
        arguments = arguments[1:]
    elif arguments and arguments[0].startswith("-"):
        return None
    return launch(arguments, Path(folder or "."))
