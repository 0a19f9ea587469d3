"""Knockon records what each tool call changed, finds what that broke, and can undo that call.

Read `runtime/calls/calls.py` first, for the life of a tool call, and then `daemon/build.py`, for
how the parts are made. `docs/architecture.md` follows one call through the files.
"""

from knockon.errors import Denied, KnockonError

# The hook shim imports this package on every tool call, so it loads as little as it can.
# `__init__.pyi` tells type checkers what is loaded on demand.
_NAMES_BY_MODULE = {
    "client.library": ("connect",),
    "observers.identity": ("answers_from",),
    "observers.protocol": ("Context", "Observer", "Traits"),
    "schemas.observations": ("Answer", "Observation", "Projection", "Sighting", "fingerprint"),
    "workspace.mirror.mirror": ("Mirror",),
}
_ON_DEMAND = [name for names in _NAMES_BY_MODULE.values() for name in names]
__all__ = sorted([Denied.__name__, KnockonError.__name__, *_ON_DEMAND])


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"knockon.{module}"), name)
    raise AttributeError(f"module 'knockon' has no attribute {name!r}")
