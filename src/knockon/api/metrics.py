"""The route that Prometheus scrapes."""

from collections.abc import Awaitable, Callable
from functools import cache
from typing import TYPE_CHECKING

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse

from knockon.api.access import needs
from knockon.exports.exports import Exports
from knockon.history.fleet.fleet import Fleet
from knockon.runtime.runtime import Runtime
from knockon.threads import in_thread

if TYPE_CHECKING:
    from knockon.exports.prometheus import Metrics


def add_metrics_route(app: FastAPI, runtime: Runtime, exports: Exports) -> None:
    since = runtime.state.log.last_seq

    @cache
    def metrics() -> "Metrics":
        from knockon.exports.prometheus import Metrics  # Most daemons are never scraped.

        return Metrics(runtime, since)

    _add(app, lambda: metrics().scrape(exports.states()))


def add_fleet_metrics_route(app: FastAPI, fleet: Fleet) -> None:
    from knockon.exports.prometheus import of_fleet

    _add(app, lambda: in_thread(lambda: of_fleet(fleet)))


def _add(app: FastAPI, scrape: Callable[[], Awaitable[bytes]]) -> None:
    @app.get("/metrics", response_class=PlainTextResponse, **needs("read"))
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(await scrape(), media_type="text/plain; version=0.0.4; charset=utf-8")
