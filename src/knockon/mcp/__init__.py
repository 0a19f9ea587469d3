"""MCP over standard input and output: a proxy that records a server's tool calls, and our tools.

Read `launch.py` first, which starts either `proxy.py` or `server.py`. The proxy follows each call
in `tool_calls.py`. A client waits for the handshake, so all this needs only the standard library.
"""
