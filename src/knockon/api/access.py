"""Roles. A request has the role of the socket that it came in on, or of its token."""

import os
from typing import Any

from fastapi import Depends, HTTPException, Request

from knockon.client.answers import Role

ROLES: tuple[Role, ...] = ("read", "agent", "operator")


def role_of(request: Request) -> str:
    listener: str = os.path.basename((request.scope.get("server") or ("",))[0])
    return request.scope.get("role") or listener.removesuffix(".sock")


def require(request: Request, role: Role) -> None:
    has = role_of(request)
    if has not in ROLES[ROLES.index(role) :]:
        raise HTTPException(
            403,
            f"This needs the {role} role, and the caller has the {has} role. "
            "Ask the operator to do it from their own terminal.",
        )


def needs(role: Role) -> dict[str, Any]:
    """A route's options that make it ask for `role` or a higher one."""

    async def check(request: Request) -> None:
        require(request, role)

    return {"dependencies": [Depends(check)], "openapi_extra": {"x-role": role}}
