"""The MCP proxy and Knockon's own MCP tools. They load only the standard library and the client."""
