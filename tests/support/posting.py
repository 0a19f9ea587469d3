"""The agents' routes, served in this process for a watched project."""

import asyncio
import json

from fastapi import FastAPI

from knockon.api.calls import add_call_routes
from knockon.api.checkpoints import add_checkpoint_routes
from knockon.api.hooks import add_hook_routes
from knockon.api.replies import explain_errors


class Routes:
    def __init__(self, project):
        self.project = project
        self._app = FastAPI()
        explain_errors(self._app)
        for add in (add_call_routes, add_checkpoint_routes, add_hook_routes):
            add(self._app, project.parts)

    def post(self, path, body):
        """The status and the document, if any. What would be a 500 is raised."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        unread, sent = [{"type": "http.request", "body": content}], []
        scope = {"type": "http", "method": "POST", "path": path, "query_string": b""}
        scope |= {"headers": [(b"content-type", b"application/json")], "role": "agent"}

        async def receive():
            return unread.pop() if unread else await asyncio.Future()

        async def send(message):
            sent.append(message)

        self.project.run(self._app(scope, receive, send))
        return sent[0]["status"], json.loads(sent[1]["body"] or "null")
