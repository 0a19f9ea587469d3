"""Has a second process analyse files, when there are many of them.

Parsing holds the interpreter lock, so a large project's first analysis would hold up every tool
call. Its syntax trees would also leave the daemon's heap in pieces.
"""

import contextlib
import io
import pickle
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple, cast

from knockon.threads import give_way

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_IDLE_S = 3


class Offloader:
    """Runs functions here until they have taken `after_s`, and then in a second process.

    Any thread may use it. The process ends once it is idle, or when we do.
    """

    def __init__(self, after_s: float = 0.3) -> None:
        self._after_s = after_s
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._spent_s = self._last_call = 0.0

    def run(self, function: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """`function` is pure, and at a module's top level. If it fails there, it runs here."""
        if time.monotonic() - self._last_call > _IDLE_S:
            self._spent_s = 0
        try:
            # The loop's own thread must not queue behind another's large file.
            is_loop = threading.current_thread() is threading.main_thread()
            if self._spent_s >= self._after_s and not is_loop:
                answer = self._ask((function, arguments))
                give_way()
                if answer:
                    return cast(T, answer[0])
            began_s = time.thread_time()
            result = function(*arguments)
            self._spent_s += time.thread_time() - began_s
            return result
        finally:
            self._last_call = time.monotonic()

    def _ask(self, call: object) -> tuple[object, ...]:
        with self._lock:
            try:
                if self._process is None or self._process.returncode is not None:
                    self._process = self._start()
                assert self._process.stdin
                assert self._process.stdout
                pickle.dump(call, self._process.stdin)
                self._process.stdin.flush()
                return tuple(pickle.load(self._process.stdout))
            except (OSError, EOFError, ValueError, pickle.PickleError):
                if self._process:
                    self._process.kill()
                self._process = None
                self._spent_s = 0
                return ()

    def _start(self) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
        )

        def reap() -> None:
            process.wait()
            with self._lock, contextlib.suppress(OSError), process:
                pass

        threading.Thread(target=reap, name="knockon-offloader", daemon=True).start()
        return process


def _serve() -> None:
    calls, answers = io.BufferedReader(io.FileIO(0)), sys.stdout.buffer
    while select.select([calls], [], [], _IDLE_S)[0] and calls.peek(1):
        function, arguments = pickle.load(calls)
        try:
            answer = pickle.dumps((function(*arguments),))
        except Exception:  # noqa: BLE001 - the caller meets it again, with its traceback
            answer = pickle.dumps(())
        answers.write(answer)
        answers.flush()


if __name__ == "__main__":
    _serve()
