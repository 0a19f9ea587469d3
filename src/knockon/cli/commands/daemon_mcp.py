"""`knockon mcp`."""

from typing import Annotated

import typer

from knockon.cli.options import Folder, shared
from knockon.mcp.launch import launch


def mcp(
    server: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- SERVER", help="The command of a stdio MCP server."),
    ] = None,
    folder: Folder = None,
) -> None:
    """Serve Knockon's tools over MCP, or stand in front of another MCP server.

    Alone, it gives an agent the tools findings, why, predict and undo.

    With SERVER, it is a proxy that makes each tool call an action.

    Example: knockon mcp -- npx -y @modelcontextprotocol/server-filesystem .
    """
    raise typer.Exit(launch(server or [], shared.folder))
