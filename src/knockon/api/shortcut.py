"""A shorter way through FastAPI for the two routes that every tool call waits on."""

import json
from collections.abc import Callable, Coroutine
from typing import Any, get_type_hints

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute

from knockon.api.access import Role, needs, require


def add_shortcut(app: FastAPI, path: str, role: Role) -> Callable[[Callable[..., Any]], None]:
    """In place of `app.post(path, **needs(role))`."""
    options = {"methods": ["POST"], "route_class_override": _Shortcut, **needs(role)}
    return lambda endpoint: app.router.add_api_route(path, endpoint, **options)


class _Shortcut(APIRoute):
    """For an endpoint that takes a `body`, text from its path and perhaps the `request`.

    Whatever is not plainly in order takes the usual way, which explains what is wrong.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        usual, hints = super().get_route_handler(), get_type_hints(self.endpoint)
        role = (self.openapi_extra or {})["x-role"]

        async def handle(request: Request) -> Response:
            if request.headers.get("content-type") != "application/json":
                return await usual(request)
            require(request, role)
            try:
                body = hints["body"].model_validate(json.loads(await request.body()))
            except (ValueError, RecursionError):
                return await usual(request)
            extra = {"request": request} if "request" in hints else {}
            response: Response = await self.endpoint(body=body, **request.path_params, **extra)
            return response

        return handle
