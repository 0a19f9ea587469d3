"""JSON replies, and errors in one shape: `{"error": "cause and remedy"}`."""

import pydantic_core
import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from knockon.errors import KnockonError, NotFoundError, UnavailableError
from knockon.schemas.events import to_json

STOPPED = "Knockon was stopped before it could answer. `knockon start` starts it."

logger = structlog.get_logger()


def reply(document: object, status: int = 200) -> Response:
    try:
        content = pydantic_core.to_json(document, ensure_ascii=True)
    except (pydantic_core.PydanticSerializationError, UnicodeError):  # A lone surrogate.
        content = to_json(document)
    return Response(content, status, media_type="application/json")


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
