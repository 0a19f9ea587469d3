"""Every hook that starts a daemon waits for its imports."""

import subprocess
import sys


def test_the_daemon_loads_no_large_library_before_it_needs_it():
    code = "import sys, knockon.daemon.serve; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)

    loaded = set(done.stdout.split())
    assert "knockon.daemon.serve" in loaded
    assert not loaded & {"networkx", "aiomqtt", "prometheus_client", "fdb"}
