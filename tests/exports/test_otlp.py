"""Traces, as a collector receives them."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from knockon.runtime.recording.actions import Call, Outcome

SECRET = "ghp_" + "a1B2" * 9


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if server.status == 200 and self.path == "/v1/traces":
                for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
                    server.spans += [span for scope in batch.scope_spans for span in scope.spans]
            self.send_response(server.status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def project(watch, collector):
    config = f'[otlp]\nendpoint = "http://127.0.0.1:{collector.server_port}"\n'
    return watch({"a.py": "A = 1\n"}, only=["syntax"], config=config)


def flush(project):
    async def send():
        exports = project.parts.exports
        task = asyncio.create_task(exports.run())
        try:
            return await exports.flush(60, patient=False), exports.states()[0]["fault"]
        finally:
            task.cancel()
            await asyncio.wait([task])

    return project.run(send())


def texts(span):
    return {each.key: each.value.string_value for each in span.attributes}


def test_a_finding_is_linked_to_the_tool_call_that_caused_it(project, collector):
    project.session = project.run(project.runtime.sessions.join("claude", "chat"))
    project.edit({"b.py": "B = 1\n"})
    project.edit({"a.py": "A = (\n"})
    project.wait()
    project.run(project.runtime.sessions.end(project.session))

    assert flush(project) == (True, "")

    harmless, guilty, finding, session = collector.spans
    assert (guilty.name, session.name) == ("execute_tool edit", "invoke_agent claude")
    assert texts(guilty)["gen_ai.operation.name"] == "execute_tool"
    assert texts(guilty)["gen_ai.tool.call.id"] == f"{project.runtime.state.log.uuid}:a2"
    assert harmless.parent_span_id == guilty.parent_span_id == session.span_id
    assert [(k.trace_id, k.span_id) for k in finding.links] == [(guilty.trace_id, guilty.span_id)]
    assert (finding.parent_span_id, texts(finding)["knockon.verdict"]) == (
        guilty.span_id,
        "confirmed",
    )


def test_spans_wait_in_the_log_while_the_collector_refuses_and_hold_no_secret(project, collector):
    actions = project.runtime.actions
    action = project.run(
        actions.begin(project.session, Call(tool=f"\udcff {SECRET}", input=SECRET))
    )
    project.run(actions.end(action.id, Outcome(result="failed", output=SECRET)))
    collector.status = 401
    flushed, fault = flush(project)
    assert (flushed, fault.startswith("The collector does not take")) == (False, True)

    collector.status = 200
    project.restart()
    assert flush(project) == flush(project) == (True, "")

    (span,) = collector.spans
    assert texts(span)["error.type"] == "failed"
    assert SECRET not in str(span)
