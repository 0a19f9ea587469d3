"""The server's process, and all that it starts."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from knockon.mcp.transport import Outlet

# Clients kill a server 2 s after they asked it to end, and the session has yet to be ended.
_KILL_AFTER_S = 1
_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def catch_signals() -> int:
    """A descriptor that gives one byte, its number, for each signal that asks us to end.

    Any thread may get a signal, and a handler would run only when the main thread next wakes.
    """
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    signal.set_wakeup_fd(sink)
    for signum in _PASSED_ON:
        if signal.getsignal(signum) != signal.SIG_IGN:
            signal.signal(signum, lambda received, frame: None)
    return source


class Child:
    """It has a process group of its own, since launchers such as `npx` pass no signal on."""

    def __init__(self, argv: Sequence[str], cwd: Path) -> None:
        theirs, ours = os.pipe()
        try:
            self._process = subprocess.Popen(
                argv, cwd=cwd, stdin=theirs, stdout=subprocess.PIPE, start_new_session=True
            )
        except OSError:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        self.input = Outlet(ours)
        self._ended = threading.Event()

    def output(self) -> Iterator[bytes]:
        yield from self._process.stdout or ()

    def stop(self, signum: int = signal.SIGTERM, *, after_s: float = 0) -> None:
        """Return at once. Signal the server unless it ends first, and kill it if that fails."""

        def escalate() -> None:
            for wait_s, each in ((after_s, signum), (_KILL_AFTER_S, signal.SIGKILL)):
                if not self._ended.wait(wait_s):
                    self._signal(each)

        threading.Thread(target=escalate, name="stop-server", daemon=True).start()

    def wait(self) -> int:
        """Its exit code as a shell gives it. Nothing in its group outlives this call."""
        code = self._process.wait()
        self._ended.set()
        self._signal(signal.SIGKILL)
        return code if code >= 0 else 128 - code

    def _signal(self, signum: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signum)
