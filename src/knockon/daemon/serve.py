"""One workspace's daemon, from taking the lock to a clean end, and its worktrees' within it."""

import asyncio
import contextlib
import json
import os
import signal
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import structlog

from knockon.api.app import create_app
from knockon.api.parts import Parts
from knockon.client import wire
from knockon.client.connection import Connection, read_answer
from knockon.client.format_version import refuse_newer
from knockon.client.state_folder import is_running, last_daemon, split_password, state_folder
from knockon.confinement.outside import Outside
from knockon.daemon.build import build, running
from knockon.daemon.cleanup_process import cleanup_process
from knockon.daemon.heap import keep_heap_small
from knockon.daemon.kept_settings import keep_settings, kept_settings, lacking_secrets
from knockon.daemon.listeners import Network, Server, role_sockets
from knockon.daemon.lock import locked
from knockon.daemon.logs import start_logging
from knockon.errors import KnockonError
from knockon.files import replace_file
from knockon.processes.lifetime import Lifetime
from knockon.runtime.state import State
from knockon.schemas.events import revive
from knockon.schemas.settings.loading import load_config
from knockon.schemas.settings.root import Config
from knockon.threads import in_thread, take_short_turns
from knockon.workspace.blobs.sharing import share_content
from knockon.workspace.trash import discard
from knockon.worktrees.trees import WorkingTree

_RESTART = "Secrets in settings are not kept on disk. Run `knockon stop`, then `knockon start`."
_HANDOVER_S = 15

logger = structlog.get_logger()


def serve(
    workspace: Path,
    folder: Path,
    *,
    mode: str | None = None,
    flags: Mapping[str, str] | None = None,
    holder: int | None = None,
    new_baseline: bool = False,
    last_config: bool = False,
    outside: Mapping[str, object] | None = None,
    on_ready: Callable[[], None] = lambda: None,
) -> bool:
    """Run until stopped. Returns False at once if another daemon has the workspace.

    With `last_config` it takes the settings of the daemon before it, if they were kept.
    """
    refuse_newer(folder)
    keep_heap_small()
    take_short_turns()

    def load_current() -> Config:
        return load_config(workspace, os.environ, {"mode": mode, **(flags or {})})

    config = (kept_settings(folder, load_current) if last_config else None) or load_current()
    with locked(folder) as is_ours:
        if not is_ours:
            return False
        keep_settings(folder, config)

        async def main() -> None:
            with contextlib.closing(State(workspace, folder, config)) as state:
                start_logging(folder, state.redactor)
                if lacking := lacking_secrets(config):
                    logger.warning("secrets_lacking", settings=lacking, remedy=_RESTART)
                seen_outside = revive(Outside, outside or {})
                await _supervise(state, seen_outside, holder, new_baseline, on_ready, flags or {})

        try:
            with cleanup_process(workspace, folder):
                asyncio.run(main())
        except* KnockonError as errors:
            raise errors.exceptions[0] from None
        return True


async def _supervise(
    state: State,
    outside: Outside,
    holder: int | None,
    new_baseline: bool,
    on_ready: Callable[[], None],
    flags: Mapping[str, str],
) -> None:
    folder = state.folder
    earlier = last_daemon(folder)

    def note(*, stopped: bool = False) -> None:
        facts: dict[str, object] = {"pid": os.getpid(), "mode": state.config.mode}
        facts["holder"] = lifetime.holder
        facts |= {"stopped": stopped, "flags": flags}
        # A look at the history after a crash must not keep the next hook from restarting it.
        was_a_look = stopped and not (lifetime.was_stopped or new_baseline)
        if was_a_look and earlier and not (earlier.get("stopped") or earlier.get("holder")):
            facts = earlier
        kept = facts.get("flags")
        if isinstance(kept, dict) and "mqtt" in kept:
            facts["flags"] = kept | {"mqtt": split_password(kept["mqtt"])[0]}
        replace_file(folder / "daemon.json", json.dumps(facts).encode())

    lifetime = Lifetime(holder, on_pin=note)
    for signum in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(signum, lifetime.stop)
    try:
        note()
        # One that is only there for a look or an undo needs no port, and no export must stop it.
        is_for_work = holder is None or new_baseline
        async with build(
            state, new_baseline=new_baseline, strict_exports=is_for_work, outside=outside
        ) as parts:
            if holder is None:
                parts.runtime.scheduler.activate()
            async with contextlib.AsyncExitStack() as stack:
                if outside == Outside():  # A mission's sandbox shows only its own copy.
                    await stack.enter_async_context(
                        parts.worktrees.serving(partial(_serve_worktree, parts.tree, lifetime))
                    )
                await _listen(parts, lifetime, on_ready, is_for_work=is_for_work)
            note(stopped=True)
            logger.info("stopped")
    except KnockonError as error:
        logger.error("failed", error=str(error))
        raise
    except Exception:
        logger.exception("failed")
        raise


async def _serve_worktree(
    main: WorkingTree,
    main_lifetime: Lifetime,
    path: Path,
    lifetime: Lifetime,
    on_ready: Callable[[WorkingTree], None],
    *,
    new_baseline: bool,
) -> None:
    """Be the daemon of another worktree too, with its own state and sockets, and our settings."""
    home = main.runtime.state
    folder = home.folder.with_name(state_folder(path).name)
    config = home.config.offline().model_copy(update={"name": None})
    refuse_newer(folder)
    was_pinned = is_running(folder) and await in_thread(lambda: _take_over(folder, config))
    if was_pinned:
        lifetime.hold(None)

    def note(*, stopped: bool) -> None:
        facts = {"pid": os.getpid(), "mode": config.mode, "holder": os.getpid(), "stopped": stopped}
        replace_file(folder / "daemon.json", json.dumps(facts).encode())

    with contextlib.ExitStack() as stack:
        if not stack.enter_context(locked(folder)):
            raise KnockonError(f"another Knockon is running there. Run `knockon -C {path} stop`.")
        keep_settings(folder, config)
        stack.enter_context(cleanup_process(path, folder))
        state = stack.enter_context(contextlib.closing(State(path, folder, config, home.redactor)))
        note(stopped=False)
        stack.callback(note, stopped=True)
        async with build(state, new_baseline=new_baseline, main=main) as parts:
            await _listen(parts, lifetime, lambda: on_ready(parts.tree), is_for_work=False)
        if not path.exists():  # Each subagent leaves one of these behind.
            await in_thread(lambda: share_content(state.blobs.folder, home.blobs.folder))
            await in_thread(lambda: discard(folder / "scratch", folder))
    if was_pinned and main_lifetime.is_ending and path.is_dir():
        Connection(path, folder).launch()  # The operator started it, and it is we who stop.


def _take_over(folder: Path, config: Config) -> bool:
    """Ask a worktree's own daemon to end. Says whether it was meant to run until stopped."""
    body = json.dumps({"mode": config.mode}).encode()
    connection = Connection(folder, folder)
    was_pinned = False
    with contextlib.suppress(wire.NoAnswerError):  # It may be ending anyway.
        answer = wire.request(str(folder), "operator", "POST", "/v1/handover", body, timeout_s=10)
        was_pinned = read_answer(*answer)["was_pinned"]
    connection.await_end(_HANDOVER_S)
    return was_pinned


async def _listen(
    parts: Parts, lifetime: Lifetime, on_ready: Callable[[], None], *, is_for_work: bool
) -> None:
    """Answer requests and work in the background, until the lifetime is over."""
    state = parts.runtime.state
    with role_sockets(state.folder) as sockets:
        async with asyncio.TaskGroup() as tasks:
            network = Network(state, tasks)
            app = create_app(parts, lifetime, network)
            async with running(parts, tasks):
                if state.config.http.address and is_for_work:
                    network.open(app)
                server = Server(app)
                tasks.create_task(server.serve(sockets), name="http")
                logger.info("started", workspace=str(state.workspace), pid=os.getpid())
                on_ready()
                await lifetime.over()
                server.stop()
                network.close()
