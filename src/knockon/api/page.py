"""Serves the web page. Its files hold no data, so they need no token."""

from pathlib import Path

from fastapi import FastAPI, Response

from knockon.errors import NotFoundError

_FOLDER = Path(__file__).with_name("ui")
# Not `mimetypes`: it asks the system, and a browser refuses a module of the wrong type.
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}


def add_page_routes(app: FastAPI) -> None:
    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    def page() -> Response:
        return asset("index.html")

    @app.api_route("/ui/{name}", methods=["GET", "HEAD"], include_in_schema=False)
    def asset(name: str) -> Response:
        file = next((each for each in _FOLDER.iterdir() if each.name == name), None)
        if file is None or file.suffix not in _TYPES:
            raise NotFoundError("The page has no such file. Reload it.")
        return Response(file.read_bytes(), media_type=_TYPES[file.suffix])
