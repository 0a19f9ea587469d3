"""What a daemon does between requests, and the order in which that ends."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from knockon.api.local_history import LocalHistory
from knockon.daemon.heap import keep_trimming
from knockon.exports.exports import Exports
from knockon.runtime.runtime import Runtime

_LAST_FLUSH_S = 5


@contextlib.asynccontextmanager
async def background(
    tasks: asyncio.TaskGroup, runtime: Runtime, exports: Exports, home: LocalHistory
) -> AsyncIterator[None]:
    """Leaving ends what writes events before what sends them, so that the last ones go out too.

    After an error nothing is flushed, and `tasks` cancels them all.
    """
    working = tasks.create_task(runtime.run(), name="runtime")
    noting = tasks.create_task(runtime.authorship.run(), name="scribe")
    sending = tasks.create_task(exports.run(), name="exports")
    indexing = tasks.create_task(home.run(), name="history")
    caches = (runtime.state.release_memory, home.reader.release_memory)
    trimming = tasks.create_task(keep_trimming(*caches), name="heap")
    yield
    for task in (trimming, indexing, working, noting):
        task.cancel()
    await asyncio.wait([working, noting])
    await runtime.authorship.finish()
    await exports.flush(_LAST_FLUSH_S, patient=False)
    sending.cancel()
