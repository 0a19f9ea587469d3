"""A server on the Python SDK, which speaks the revision without a handshake."""

from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from pydantic import BaseModel, ConfigDict

server = MCPServer("notes")


class Written(BaseModel):
    model_config = ConfigDict(extra="forbid")
    chars: int


class Signature(BaseModel):
    name: str


def ask_for_signature() -> Elicit[Signature]:
    return Elicit("Who signs?", Signature)


@server.tool()
def write_file(path: str, content: str) -> Written:
    return Written(chars=Path(path).write_text(content))


@server.tool()
def write_signature(path: str, signature: Annotated[Signature, Resolve(ask_for_signature)]) -> str:
    Path(path).write_text(signature.name)
    return "Signed."


if __name__ == "__main__":
    server.run()
