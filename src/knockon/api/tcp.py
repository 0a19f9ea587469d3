"""What stands between the network and the routes: tokens, and checks of Host and Origin."""

import hmac
import ipaddress
import os
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from knockon.api.access import ROLES
from knockon.api.replies import refuse_body, reply
from knockon.client.answers import Role
from knockon.client.state_folder import TOKEN_VARIABLES
from knockon.errors import KnockonError

MAX_BODY_BYTES = 8 * 2**20
_SECURITY_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
        b"frame-ancestors 'none'",
    ),
]


def load_tokens(folder: Path, environ: Mapping[str, str]) -> dict[Role, str]:
    """From the environment, or else from `ROLE.token` in `folder`, which is made if need be."""
    tokens = {role: environ.get(TOKEN_VARIABLES[role], "").strip() for role in ROLES}
    for role in ROLES:
        tokens[role] = tokens[role] or _stored_token(folder / f"{role}.token")
    if len(set(tokens.values())) < len(tokens):
        names = ", ".join(TOKEN_VARIABLES.values())
        raise KnockonError(f"Two roles have the same token. Give {names} different values.")
    return tokens


def _stored_token(file: Path) -> str:
    token = file.read_text(errors="replace").strip() if file.exists() else ""
    if token and token.isprintable() and "\ufffd" not in token:  # Else it is damaged.
        return token
    token = secrets.token_urlsafe(32)
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as out:
        out.write(f"{token}\n")
    return token


class Guarded:
    """The app as TCP serves it: a request gets its token's role. The page's files need none."""

    def __init__(self, app: ASGIApp, tokens: Mapping[Role, str], hosts: Sequence[str]) -> None:
        self._app = app
        self._tokens = tokens
        self._hosts = {"localhost", *(host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def secure_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        headers = Headers(scope=scope)
        role = self._role(headers.get("authorization", ""))
        handler = self._refusal(scope, headers, role) or self._app
        await handler({**scope, "role": role or "anonymous"}, receive, secure_and_send)

    def _role(self, authorization: str) -> Role | None:
        scheme, _, given = authorization.partition(" ")
        offered = given.strip().encode("latin-1")
        fits = [r for r, own in self._tokens.items() if hmac.compare_digest(own.encode(), offered)]
        return fits[0] if fits and scheme.lower() == "bearer" else None

    def _refusal(self, scope: Scope, headers: Headers, role: Role | None) -> Response | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if not self._is_own(host):
            text = "This server is not known by that Host. Add the name to http.hosts."
            return reply({"error": text}, 403)
        if origin is not None and origin.lower().partition("://")[2] != host.lower():
            return reply({"error": "Requests from other sites' pages are refused."}, 403)
        is_page = scope["path"] == "/" or scope["path"].startswith("/ui/")
        if role is None and not (is_page and scope["method"] in ("GET", "HEAD")):
            refusal = reply({"error": "Send a valid token as `Authorization: Bearer TOKEN`."}, 401)
            refusal.headers["www-authenticate"] = "Bearer"
            return refusal
        return refuse_body(headers, MAX_BODY_BYTES)

    def _is_own(self, host: str) -> bool:
        """DNS rebinding needs a name, so any address is safe."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._hosts or bool(ipaddress.ip_address(name))
        except ValueError:
            return False
