"""Keeps pytest loaded, and forks a watched process for each run.

Each line on standard input is a request, as JSON. The answer is the run's events, a line each,
and then `ended`. An empty line cancels the run, and `!` says that it takes too much memory. When
the input closes, the worker leaves.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import importlib.util
import json
import os
import select
import shutil
import signal
import sys
import time
from typing import Any, NoReturn

DUMP_SIGNAL = getattr(signal, "SIGRTMAX", signal.SIGUSR2)
MAX_CAPTURED_BYTES = 2**29
_PARTS = (
    "channel",
    "plugin",
    "call_tracer",
    "reach",
    "repeats",
    "lazy_collection",
    "bytecode",
    "baseline_selection",
    "line_tracer",
    "connections",
)
_KEPT_OUTPUT_BYTES = 8000
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


class _LoadsProject(BaseException):
    """Loading pytest would load the project. No `except Exception` may swallow this."""


def _is_own(path: str) -> bool:
    return bool(sys.modules["_knockon_redirect"].active.is_own(path))


class _ProjectBlocker:
    """While it is the first finder, nothing can be imported from the project."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        for finder in sys.meta_path:
            spec = None if finder is self else finder.find_spec(name, path, target)
            if spec:
                paths = [spec.origin or "", *(spec.submodule_search_locations or ())]
                if any(map(_is_own, paths)):
                    raise _LoadsProject
                return spec
        return None


def _sibling(name: str) -> Any:
    path = os.path.join(os.path.dirname(__file__), name + ".py")
    spec: Any = importlib.util.spec_from_file_location("_knockon_" + name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _preload() -> bool:
    """Import pytest with its built-in plugins. Others must wait, for it rewrites their asserts."""
    blocker = _ProjectBlocker()
    sys.meta_path.insert(0, blocker)
    settings = sys.pycache_prefix, sys.dont_write_bytecode
    try:
        spec: Any = importlib.util.find_spec("_pytest")
        if os.path.isdir(os.path.join(os.path.dirname(spec.origin), "__pycache__")):
            # Reading the bytecode that is installed saves seconds on the first start.
            sys.pycache_prefix, sys.dont_write_bytecode = None, True  # Not ours.
        importlib.import_module("pytest")
        for name in importlib.import_module("_pytest.config").default_plugins:
            importlib.import_module("_pytest." + name)
        # pytest imports these only once a run has begun.
        for name in ("pdb", "tomllib"):
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
    except (_LoadsProject, Exception):  # noqa: BLE001 - A fresh process meets it again, and reports it.
        return False
    finally:
        sys.meta_path.remove(blocker)
        sys.pycache_prefix, sys.dont_write_bytecode = settings  # Not ours.
    return True


class Worker:
    """The process that has pytest loaded, and that forks and watches each run."""

    def __init__(self, mirror: str) -> None:
        self._mirror = mirror
        self._requests = b""
        self._is_too_large = False
        self._untouched: list[int] | None = None
        self._prctl: Any = lambda *arguments: None
        with contextlib.suppress(ImportError, AttributeError, OSError):
            self._prctl = importlib.import_module("ctypes").CDLL(None).prctl
        names = _PARTS if _preload() else ()
        self._parts = {name: _sibling(name) for name in names}
        self._preloader = _sibling("preload").Preloader() if names else None
        self._loaded = {name.partition(".")[0] for name in sys.modules} - {"__main__"}
        # Whatever a test leaves running becomes our child, however it detaches itself.
        self._prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        # Done once here, each run has only its own imports left to check.
        sys.modules["_knockon_redirect"].active.note_leaks()
        gc.freeze()

    def serve(self) -> None:
        while True:
            line, newline, rest = self._requests.partition(b"\n")
            if newline:
                self._requests = rest
                if request := line.lstrip(b"!"):
                    self._run(json.loads(request))
            elif chunk := os.read(0, 2**20):
                self._requests += chunk
            else:
                return

    def _run(self, request: dict[str, Any]) -> None:
        self._is_too_large = False
        if self._untouched is None:
            self._untouched = _files_in(request["layers"])
        folder = request["folder"]
        os.mkdir(folder, 0o700)
        if self._preloader:
            self._preloader.prepare(request["args"], _working_folder(self._mirror, request))
            gc.freeze()
        events, events_end = os.pipe()
        output, output_end = os.pipe()
        pid = os.fork()
        if pid == 0:
            try:
                for descriptor in (events, output):
                    os.close(descriptor)
                self._become_run(request, events_end, output_end)
            except BaseException:  # noqa: BLE001 - The child must never return into the worker.
                sys.__excepthook__(*sys.exc_info())
            finally:
                os._exit(1)
        os.close(events_end)
        os.close(output_end)
        patterns = b""
        try:
            ending = self._watch(pid, events, output, request["patience_s"])
            with contextlib.suppress(OSError), open(folder + "/stack", errors="replace") as stack:
                ending["stack"] = stack.read(2**16)
            with contextlib.suppress(OSError), open(folder + "/patterns", "rb") as noted:
                patterns = noted.read()
        finally:
            os.close(events)
            os.close(output)
            _end_children(pid)
            for leftover in (folder, f"{sys.pycache_prefix}{folder}"):
                shutil.rmtree(leftover, ignore_errors=True)
        ending["wrote_to_layers"] = _files_in(request["layers"]) != self._untouched
        _send(json.dumps(ending).encode() + b"\n")
        if self._preloader:
            self._preloader.compile_patterns(patterns)

    def _become_run(self, request: dict[str, Any], events: int, output: int) -> None:
        os.setsid()
        self._prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # A daemon that was started in the background inherits an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        nothing = os.open(os.devnull, os.O_RDONLY)
        for source, target in ((nothing, 0), (output, 1), (output, 2)):
            os.dup2(source, target)
        for descriptor in (nothing, output, self._woken, self._wake):
            os.close(descriptor)
        cwd = _working_folder(self._mirror, request)
        os.chdir(cwd)
        if request["cwd"]:
            os.environ["PWD"] = cwd
        if self._preloader and not self._is_shadowed(cwd):
            self._preloader.hand_over()
            _run_pytest(self._mirror, request, events, self._parts)
        saved = request["folder"] + "/request"
        with open(saved, "w") as file:
            json.dump(request, file)
        os.set_inheritable(events, True)
        os.execv(sys.executable, [sys.executable, __file__, self._mirror, saved, str(events)])

    def _is_shadowed(self, cwd: str) -> bool:
        """Whether this tree has a module that `python -m pytest` would load in place of ours."""
        folders = [entry for entry in sys.path if _is_own(entry + os.sep)]
        for folder in filter(os.path.isdir, [cwd, *folders]):
            for name in os.listdir(folder):
                stem, extension = os.path.splitext(name)
                if stem in self._loaded and (
                    extension == ".py" or os.path.exists(f"{folder}/{name}/__init__.py")
                ):
                    return True
        return False

    def _watch(self, pid: int, events: int, output: int, limit_s: float) -> dict[str, Any]:
        """Pass on the run's events until it ends. Each says how long to wait for the next."""
        sources = [0, self._woken, events, output]
        deadline = time.monotonic() + limit_s
        pending = printed = b""
        stopped = ""
        code = None
        while True:
            wait_s = min(max(deadline - time.monotonic(), 0), 0.5) if code is None else 0
            ready = select.select(sources, [], [], wait_s)[0]
            for source in ready:
                chunk = os.read(source, 2**16)
                if source == 0 and chunk and not chunk.strip(b"!"):
                    self._is_too_large = True
                elif source == 0:
                    self._requests += chunk
                    return {"event": "ended"}
                elif not chunk:
                    sources.remove(source)
                elif source == output:
                    printed = (printed + chunk)[-_KEPT_OUTPUT_BYTES:]
                elif source == events and not stopped:
                    *lines, pending = (pending + chunk).split(b"\n")
                    if lines:
                        deadline = time.monotonic() + float(lines[-1].partition(b" ")[0])
                        _send(b"".join(line.partition(b" ")[2] + b"\n" for line in lines))
            if code is not None:
                if events not in ready:
                    text = printed.decode(errors="replace")
                    return {"event": "ended", "code": code, "stopped": stopped, "output": text}
                continue
            code = _reap(pid)
            if code is None:
                late = time.monotonic() >= deadline
                if stopped and late:
                    os.kill(pid, signal.SIGKILL)
                    deadline = time.monotonic() + 1
                elif not stopped and (late or self._is_too_large or _is_flooding(pid)):
                    stopped = "hung" if late else "flooded"
                    if self._is_too_large:
                        stopped = "memory"
                    # The run writes down its stack and dies, unless it has blocked the signal.
                    os.kill(pid, DUMP_SIGNAL)
                    deadline = time.monotonic() + 0.5


def _working_folder(mirror: str, request: dict[str, Any]) -> str:
    return os.path.normpath(os.path.join(mirror, request["cwd"]))


def _files_in(layers: list[str]) -> list[int]:
    """A throwaway layer is a file system of its own, so any write to it moves this count."""
    counts = []
    for layer in layers:
        with contextlib.suppress(OSError):
            usage = os.statvfs(layer)
            counts.append(usage.f_files - usage.f_ffree)
    return counts


def _is_flooding(pid: int) -> bool:
    """pytest captures output in a file, which a printing loop would grow until the disk is full."""
    try:
        return any(os.stat(f"/proc/{pid}/fd/{n}").st_size > MAX_CAPTURED_BYTES for n in (1, 2))
    except OSError:
        return False


def _reap(pid: int) -> int | None:
    """Collect every child that has ended, and give the exit code of `pid` if it is among them."""
    code = None
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                code = os.waitstatus_to_exitcode(ended[1])
    return code


def _end_children(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    deadline = time.monotonic() + 2
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
                with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as status:
                    if int(status.read().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(name), signal.SIGKILL)
            time.sleep(0.002)


def _send(data: bytes) -> None:
    while data:
        data = data[os.write(1, data) :]


def _run_pytest(mirror: str, request: dict[str, Any], events: int, parts: Any) -> NoReturn:
    sys.path.insert(0, _working_folder(mirror, request))
    for entry in list(sys.path_importer_cache):
        if _is_own(entry + os.sep):
            del sys.path_importer_cache[entry]
    os.set_inheritable(events, False)
    channel = parts["channel"].Channel(events, mirror, request, DUMP_SIGNAL)
    code = 1
    try:
        parts = {name: parts.get(name) or _sibling(name) for name in _PARTS}
        code = parts["plugin"].run(mirror, request, channel, parts)
    except BaseException as error:  # noqa: BLE001 - The project may be a part of pytest itself.
        channel.fault(error)
    channel.finish()
    # Threads that tests left running would hold up an ordinary exit.
    os._exit(code)


def main() -> None:
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    mirror, *once = sys.argv[1:]
    if once:
        with open(once[0]) as file:
            request = json.load(file)
        _run_pytest(mirror, request, int(once[1]), {"channel": _sibling("channel")})
    with contextlib.suppress(BrokenPipeError):
        Worker(mirror).serve()


if __name__ == "__main__":
    main()
