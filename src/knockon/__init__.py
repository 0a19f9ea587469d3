"""Knockon records what each tool call changed, finds what that broke, and can undo that call."""

from knockon.errors import Denied, KnockonError

# The hook shim imports this package on every tool call, so it loads as little as it can.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from knockon.client.sidecar import connect

__all__ = ["Denied", "KnockonError", "connect"]


def __getattr__(name: str) -> object:
    if name == "connect":
        from knockon.client.sidecar import connect

        return connect
    raise AttributeError(f"module 'knockon' has no attribute {name!r}")
