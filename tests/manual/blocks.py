"""What becomes of each fenced block, by its page and its first words.

TOML needs no entry: `test_documents.py` reads all of it.
"""

SESSIONS = (
    *("agents: from pathlib", "api: curl", "attribution: knockon observe"),
    *("blame: knockon blame", "blame: knockon observe", "blame: knockon import"),
    *("fleet: knockon export", "fleet: knockon serve", "history: curl", "hosts: $ knockon attach"),
    *("mqtt: knockon start", "mqtt: mosquitto_pub", "operating: knockon start", "page: knockon ui"),
    *("plans: knockon plan check", "plans: knockon plan load", "predictions: $ knockon predict"),
    "undo: knockon undo",
)
"""Run in the sample project by `test_sessions.py`. Each command has to succeed."""

COMPARED = (
    *("README: Knockon: 1 failing", "integrity: Knockon: 1 new", "api: // log --json"),
    *('fleet: {"format"', 'mqtt: {"specversion"', 'mcp: { "mcpServers"', "mqtt: persistence true"),
    "CONTRIBUTING: from functools",
)
"""Each is put to use, or set against the real thing, by a test of its own."""

_LOGIN = "It needs a real agent's login. tests/end_to_end runs the real agents on a scripted model."
_CLUSTER = "It needs a FoundationDB server."

NOT_RUN = {
    "README: make demo": "It would run these tests again.",
    "CONTRIBUTING: make interface": "It writes into the checkout.",
    "README: pipx install": _LOGIN,
    "agents: knockon run --report": _LOGIN,
    "missions: knockon mission": _LOGIN,
    "fleet: pip install": _CLUSTER,
    "fleet: FDB_CLUSTER_FILE": _CLUSTER,
    "operating: export KNOCKON_TOKEN": "It needs Docker.",
    "mcp: pip install langgraph": "It installs a package. test_examples.py runs the example.",
    "confinement: sudo apt": "It changes the machine, and is for Ubuntu.",
    "architecture: hook, exec": "It is a diagram.",
}
"""Their `knockon` commands still have to parse, and their `make` targets to exist."""
