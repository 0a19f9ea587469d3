"""JSON replies, pages of records, and errors in one shape: `{"error": "cause and remedy"}`."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Annotated, Any

import pydantic_core
import structlog
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from knockon.errors import KnockonError, NotFoundError, UnavailableError
from knockon.schemas.events import to_json
from knockon.schemas.records import number

Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[int, Query(ge=0, lt=2**62)]
Wait = Annotated[float, Query(ge=0, le=60)]

STOPPED = "Knockon was stopped before it could answer. `knockon start` starts it."

logger = structlog.get_logger()


def reply(document: object, status: int = 200) -> Response:
    try:
        content = pydantic_core.to_json(document, ensure_ascii=True)
    except (pydantic_core.PydanticSerializationError, UnicodeError):  # A lone surrogate.
        content = to_json(document)
    return Response(content, status, media_type="application/json")


def page(records: Iterable[Any], limit: int, view: Callable[[Any], object]) -> dict[str, Any]:
    """The views of the first records, and the cursor of the `next` page if there are more."""
    found = list(islice(records, limit + 1))
    following = number(found[limit - 1].id) if len(found) > limit else None
    return {"items": [view(record) for record in found[:limit]], "next": following}


def refuse_body(headers: Headers, limit_bytes: int) -> Response | None:
    """The reply to a request whose body is too large, or of a size that is not given."""
    if "transfer-encoding" in headers:
        return reply({"error": "Send the body with a Content-Length."}, 411)
    if int(headers.get("content-length", 0)) > limit_bytes:
        return reply({"error": f"The body is over {limit_bytes >> 20} MB."}, 413)
    return None


def explain_errors(app: FastAPI) -> None:
    async def explain(request: Request, error: Exception) -> Response:
        match error:
            case NotFoundError():
                status, text = 404, str(error)
            case UnavailableError():
                status, text = 503, str(error)
            case KnockonError():
                status, text = 400, str(error)
            case _ if isinstance(error.__cause__ or error, RecursionError):
                # JSON that the parser only just got through can be too deep for what comes next.
                logger.warning("request_too_deep", path=request.url.path)
                status, text = 400, "The request is nested too deeply to be read. Flatten it."
            case HTTPException():
                status, text = error.status_code, error.detail
            case RequestValidationError():
                faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
                status, text = 422, f"Bad request. {'; '.join(faults)}."
            case OSError():
                status, text = 503, f"{error}. Check the disk's free space and permissions."
            case _:
                logger.error("request_failed", path=request.url.path, exc_info=error)
                status, text = 500, f"Knockon failed with {error!r}; its log has the traceback."
        return reply({"error": text}, status)

    expected = (KnockonError, HTTPException, RequestValidationError, OSError, RecursionError)
    for kind in (*expected, Exception):
        app.add_exception_handler(kind, explain)
