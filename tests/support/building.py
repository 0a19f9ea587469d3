"""A daemon's parts in this process, made as the daemon makes them."""

import contextlib

from knockon.daemon.build import build
from knockon.observers.registry import Maker
from knockon.runtime.state import State


@contextlib.asynccontextmanager
async def built(root, folder, config, observers=None):
    """`observers` are ready-made, and take the place of the configured ones."""
    makers = None if observers is None else [_maker_of(observer) for observer in observers]
    with contextlib.closing(State(root, folder, config)) as state:
        async with build(state, makers=makers) as parts:
            yield parts


def _maker_of(observer):
    return Maker(observer.name, lambda: lambda context: observer)
