"""Starts one agent process in a sandbox, and brings back its document."""

import asyncio
import contextlib
import os
import re
import shlex
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType

from knockon.confinement.permits import Mount
from knockon.errors import KnockonError
from knockon.hosts.install import one_run_gemini_extension
from knockon.hosts.install.agent_command import find_host
from knockon.hosts.install.codex_flags import with_hook_flags
from knockon.hosts.install.settings import for_one_run, hook_command
from knockon.missions.agents.launch_answers import read_answer
from knockon.missions.agents.launch_headless import Terms, gemini_policy, headless
from knockon.missions.agents.login_state import folder_of, state_mounts
from knockon.missions.sandbox.inner_daemon import InnerDaemon, save
from knockon.missions.sandbox.sandbox import PRIVATE, Sandbox
from knockon.processes.runner import Finished
from knockon.schemas.missions import AgentStage
from knockon.schemas.settings.features_mission_settings import Profile
from knockon.threads import in_thread

MAX_OUTPUT_MB = 64
MAX_DOCUMENT_CHARS = 1_000_000
MAX_TRANSCRIPT_CHARS = 4_000_000
_SHOWN = PRIVATE / "shown"
_QUOTED = re.compile(r"""'[^']*'|\\.|"(?:[^"\\$`]|\\.)*\"""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[|&;<>()$`\n]")


@dataclass(frozen=True, slots=True)
class Launched:
    text: str
    """The stage's document."""
    fault: str
    """A sentence, if it crashed, ran out of time, could not start or printed too much."""
    duration_s: float
    tokens: int | None = None
    read: tuple[str, ...] | None = None


@dataclass(slots=True)
class _Command:
    argv: list[str]
    env: dict[str, str]
    mounts: list[Mount] = field(default_factory=list)


def host_of(profile: Profile) -> str:
    """The host that the profile starts, or "" for a plain command."""
    found = find_host(_words(profile.command))
    return found[0] if found else ""


def require_program(profile: Profile, path: str) -> None:
    """Refuse a misspelt name before a mission begins. A path is looked up in the sandbox."""
    program = next(iter(_words(profile.command)), "")
    if "/" not in program and not shutil.which(program, path=path):
        raise KnockonError(
            f"Cannot run the agent {program[:200]!r}: there is no such program. Name claude, "
            "codex, gemini, a profile under [[missions.agents]], or a command on your PATH."
        )


async def launch(
    sandbox: Sandbox,
    profile: Profile,
    stage: AgentStage,
    prompt: str,
    *,
    timeout_s: float,
    transcript: Path,
    sidecar: InnerDaemon | None = None,
    env: Mapping[str, str] = MappingProxyType({}),
) -> Launched:
    """Run the agent to its end. What it printed is in `transcript` even after a cancellation."""
    began, host = time.monotonic(), host_of(profile)
    command = _Command(_words(profile.command), {**sandbox.environ(), **env})
    command.env |= {"KNOCKON_STAGE": stage, "KNOCKON_SIDECAR": ""}
    out, err = bytearray(), bytearray()
    code, fault = None, ""
    try:
        async with contextlib.AsyncExitStack() as stack:
            scratch = await stack.enter_async_context(sandbox.scratch())
            intent = f"{profile.name}: {stage}"
            run = await stack.enter_async_context(sidecar.running(intent)) if sidecar else ""
            preparation = _Preparation(sandbox, profile, command, scratch, stack)
            await in_thread(lambda: preparation.complete(sidecar, run))
            if sidecar and not host:
                action = await stack.enter_async_context(sidecar.acting("agent", intent, run=run))
                command.env["KNOCKON_ACTION"] = f"{sidecar.state.name}/{action}"
            (scratch / "prompt").write_text(prompt, encoding="utf-8", errors="replace")
            code = await _run(sandbox, command, scratch / "prompt", out, err, timeout_s)
    except (KnockonError, OSError) as error:
        fault = f"could not {'be followed' if code is not None else 'start'}: {error}"
    finally:
        duration_s = time.monotonic() - began
        await in_thread(lambda: _transcribe(sandbox, transcript, out, err))
    done = Finished(code=code, stdout=_text(out), stderr=_text(err))
    text, tokens, read = done.stdout, None, None
    if len(out) + len(err) > MAX_OUTPUT_MB * 2**20:
        fault = f"printed more than {MAX_OUTPUT_MB} MB, and was stopped"
    elif code is None:
        fault = fault or f"did not finish within {timeout_s:g} s (missions.timeout_s)"
    if host:
        answer = await in_thread(lambda: read_answer(host, done.stdout))
        text, tokens = answer.text or "", answer.tokens
        read = answer.files(sandbox.view, sandbox.root)
        if answer.error or (answer.text is None and not code):
            fault = (
                fault or f"failed: {answer.error[:500] or done.excerpt() or 'it gave no answer'}"
            )
    if code:
        fault = fault or ": ".join(filter(None, [f"exited with {code}", done.excerpt()]))
    if len(text) > MAX_DOCUMENT_CHARS:
        text, fault = "", fault or f"gave an answer of over {MAX_DOCUMENT_CHARS:,} characters"
    if fault:
        fault = sandbox.runtime.state.redactor.text(f"{profile.name} {fault.rstrip('.')}.")
    return Launched(text, fault, duration_s, tokens, read)


class _Preparation:
    """Turns a profile's command line into what is really started. It blocks."""

    def __init__(
        self,
        sandbox: Sandbox,
        profile: Profile,
        command: _Command,
        scratch: Path,
        stack: contextlib.AsyncExitStack,
    ) -> None:
        self._sandbox, self._profile, self._command = sandbox, profile, command
        self._scratch, self._stack = scratch, stack
        self._shown = scratch / "shown"
        """Files for the host to read."""

    def complete(self, sidecar: InnerDaemon | None, run: str) -> None:
        sandbox, command = self._sandbox, self._command
        self._shown.mkdir()
        self._find_program()
        host, position = find_host(command.argv) or ("", 0)
        # They may say where the host keeps its state.
        assigned = (word for word in command.argv[:position] if re.match(r"\w+=", word))
        command.env.update(word.partition("=")[::2] for word in assigned)
        if sandbox.confined:
            guarded = [sandbox.workspace, *sandbox.state_homes]
            command.mounts += state_mounts(self._profile, host, command.env, self._scratch, guarded)
        if host:
            words = headless(host, command.argv[position + 1 :], self._terms(host))
            command.argv[position + 1 :] = words
        if sidecar:
            command.env |= {"KNOCKON_RUN": run, "KNOCKON_SIDECAR": str(sidecar.state)}
            command.env["KNOCKON_HOME"] = str(sidecar.state.parent)
            command.mounts += [
                Mount("read", sidecar.state / each.name, each) for each in sidecar.door.iterdir()
            ]
            self._hook(host, position, sidecar.state, run)
        if sandbox.confined:
            command.mounts.append(Mount("read", _SHOWN, self._shown))
            command.argv = [word.replace(str(self._shown), str(_SHOWN)) for word in command.argv]

    def _find_program(self) -> None:
        sandbox, argv = self._sandbox, self._command.argv
        if not argv:
            raise KnockonError("its command is empty.")
        for position, word in enumerate(argv):
            if word.startswith("~/"):
                argv[position] = self._command.env.get("HOME", "~") + word[1:]
            elif word.startswith("../") and os.path.isfile(sandbox.workspace / word):
                argv[position] = os.path.normpath(sandbox.workspace / word)
        if "/" in argv[0]:
            is_there = shutil.which(sandbox.workspace / argv[0]) is not None
        else:
            is_there = shutil.which(argv[0], path=self._command.env["PATH"]) is not None
        if not is_there:
            raise KnockonError(
                f"there is no program {argv[0]} to run. Install it, or correct the command."
            )

    def _terms(self, host: str) -> Terms:
        sandbox, policies = self._sandbox, []
        if host == "gemini" and self._profile.deny:
            (file := self._shown / "deny.toml").write_text(gemini_policy(self._profile.deny))
            # Naming any policy makes it pass over the user's own.
            own = folder_of(host, self._command.env) / "policies"
            policies = [place for place in (own, file) if place.exists()]
        return Terms(
            profile=self._profile,
            confined=sandbox.confined,
            writable=sandbox.writable,
            readable=sandbox.readable,
            policies=policies,
        )

    def _hook(self, host: str, position: int, state: Path, run: str) -> None:
        """As `one_run.hooked` does, but with its files where the sandbox can see them."""
        sandbox, argv, env = self._sandbox, self._command.argv, self._command.env
        hook = hook_command(sandbox.view, state, host, run=run)
        words = argv[position + 1 :]
        if host == "claude":
            flagged = for_one_run(
                argv, sandbox.view, state, cwd=sandbox.workspace, scratch=self._shown
            )
            argv[:] = flagged or argv
        elif host == "codex":
            argv[position + 1 :] = [words[0], *with_hook_flags(words[1:], hook)]
        elif host == "gemini":
            real = folder_of(host, env)
            home = (
                self._shown if sandbox.confined else Path(env.get("GEMINI_CLI_HOME") or env["HOME"])
            )
            name = self._stack.enter_context(one_run_gemini_extension.installed(hook, run, home))
            place = Path("extensions", name)
            self._command.mounts.append(Mount("read", real / place, home / ".gemini" / place))
            env[one_run_gemini_extension.RUN_VARIABLE] = run
            argv[position + 1 :] = one_run_gemini_extension.with_extension(words, name)


def _words(line: str) -> list[str]:
    """A line with operators or expansions is left to a shell."""
    if not _SHELL_SYNTAX.search(_QUOTED.sub("_", line)):
        with contextlib.suppress(ValueError):
            words = shlex.split(line)
            return ["env", *words] if re.match(r"\s*\w+=", line) else words
    return ["sh", "-c", line]


async def _run(
    sandbox: Sandbox,
    command: _Command,
    prompt: Path,
    out: bytearray,
    err: bytearray,
    timeout_s: float,
) -> int | None:
    """The exit code, or `None` if it was stopped."""

    async def collect(stream: asyncio.StreamReader | None, into: bytearray) -> None:
        while stream and (part := await stream.read(1 << 16)):
            into += part
            if len(out) + len(err) > MAX_OUTPUT_MB * 2**20:
                deadline.reschedule(0)
                return

    pipe = asyncio.subprocess.PIPE
    with open(prompt, "rb") as source, contextlib.suppress(TimeoutError):
        async with (
            sandbox.start(
                command.argv, command.env, command.mounts, stdin=source, stdout=pipe, stderr=pipe
            ) as process,
            asyncio.timeout(timeout_s) as deadline,
        ):
            await asyncio.gather(collect(process.stdout, out), collect(process.stderr, err))
            return await process.wait()
    return None


def _transcribe(sandbox: Sandbox, file: Path, out: bytearray, err: bytearray) -> None:
    text = _text(out) + (f"\n--- standard error ---\n{_text(err)}" if err else "")
    if len(text) > MAX_TRANSCRIPT_CHARS:
        half = MAX_TRANSCRIPT_CHARS // 2
        # Cut between lines, so that no half of a secret is left for the redactor to miss.
        head, tail = text[:half].rpartition("\n")[0], text[-half:].partition("\n")[2]
        text = f"{head}\n--- {len(text) - len(head) - len(tail):,} characters left out ---\n{tail}"
    save(file, sandbox.runtime.state.redactor.text(text))


def _text(content: bytearray) -> str:
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
