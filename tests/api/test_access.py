import json
import re

from knockon.api.access import ROLES
from knockon.client import wire


def test_every_route_has_a_role_and_lower_sockets_are_refused(make_project):
    project = make_project({}).start()

    def ask(role, method, path, body=b"{}"):
        state = str(project.connection.state)
        status, content = wire.request(state, role, method, path, body, timeout_s=60)
        return status, content if path == "/metrics" else json.loads(content or "{}")

    routes = {
        (method.upper(), re.sub(r"\{\w+\}", "x", path)): operation["x-role"]
        for path, operations in project.connection.get("/openapi.json")["paths"].items()
        for method, operation in operations.items()
    }
    assert routes["POST", "/v1/stop"] == routes["POST", "/v1/acceptances"] == "operator"
    for (method, path), needed in routes.items():
        assert method == "GET" or needed != "read"
        for role in ROLES:
            allowed = ROLES.index(role) >= ROLES.index(needed)
            if not (allowed and path == "/v1/stop"):
                # A stream has no end, so it is given a cursor that is refused after the role.
                status, _ = ask(role, method, path + "?after=x" * path.endswith("/stream"))
                assert (status != 403, status < 500) == (allowed, True), (role, path)

    assert ask("agent", "POST", "/v1/stop")[1]["error"] == (
        "This needs the operator role, and the caller has the agent role. "
        "Ask the operator to do it from their own terminal."
    )
    for body in (b"{", b"[]", b"\xff", b'{"tool": 1}'):
        status, answer = ask("agent", "POST", "/v1/actions", body)
        assert (status in (400, 422), list(answer)) == (True, ["error"])
    assert project.log() == []
