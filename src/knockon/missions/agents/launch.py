"""Starts one agent process in a sandbox, and reads its answer.

A known host (Claude Code, Codex or Gemini CLI) gets the flags with which it works through one
prompt unattended, and answers in JSON lines. Any other command just prints its document.
"""

import asyncio
import json
import os
import re
import shlex
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any

from knockon.confinement.permits import Mount
from knockon.errors import KnockonError
from knockon.hosts.install.agent_command import find_host
from knockon.hosts.install.one_run import hooked
from knockon.missions.agents.login_state import folder_of, state_mounts
from knockon.missions.sandbox.inner_daemon import InnerDaemon, save
from knockon.missions.sandbox.sandbox import PRIVATE, Sandbox
from knockon.processes.runner import Finished
from knockon.schemas.missions import AgentStage
from knockon.schemas.settings.features import Profile
from knockon.text import as_text
from knockon.threads import in_thread

MAX_OUTPUT_MB = 64
MAX_DOCUMENT_CHARS = 1_000_000
MAX_TRANSCRIPT_CHARS = 4_000_000
_SHOWN = PRIVATE / "shown"
_QUOTED = re.compile(r"""'[^']*'|\\.|"(?:[^"\\$`]|\\.)*\"""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[|&;<>()$`\n]")

_CLAUDE_READS = ("Read", "Glob", "Grep", "WebFetch", "WebSearch")
_CLAUDE_EDITS = ("Edit", "Write", "NotebookEdit")
_CODEX_MODES = (
    *("-s", "--sandbox", "--full-auto", "--approve-for-me", "--yolo"),
    "--dangerously-bypass-approvals-and-sandbox",
)
_GEMINI_DENIAL = '[[rule]]\ntoolName = {}\ndecision = "deny"\npriority = 999\n'
_READERS = frozenset({"cat", "head", "tail", "sed", "nl", "less", "bat", "awk", "grep", "rg"})
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


@dataclass(frozen=True, slots=True)
class Launched:
    """The outcome of one agent process."""

    text: str
    """The stage's document."""
    fault: str
    """A sentence, if it crashed, ran out of time, could not start or printed too much."""
    duration_s: float
    tokens: int | None = None
    read: tuple[str, ...] | None = None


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
    daemon: InnerDaemon | None = None,
    env: Mapping[str, str] = MappingProxyType({}),
) -> Launched:
    """Run the agent to its end. What it printed is in `transcript` even after a cancellation."""
    began = time.monotonic()
    host = host_of(profile)
    agent = _AgentProcess(sandbox, profile, {**env, "KNOCKON_STAGE": stage, "KNOCKON_SIDECAR": ""})
    code, fault = None, ""
    try:
        async with AsyncExitStack() as stack:
            scratch = await stack.enter_async_context(sandbox.scratch())
            intent = f"{profile.name}: {stage}"
            run = await stack.enter_async_context(daemon.running(intent)) if daemon else ""
            await in_thread(lambda: agent.prepare(scratch, stack, daemon, run))
            action_env = {}
            if daemon and not host:
                action = await stack.enter_async_context(daemon.acting("agent", intent, run=run))
                action_env["KNOCKON_ACTION"] = f"{daemon.state.name}/{action}"
            (scratch / "prompt").write_text(prompt, encoding="utf-8", errors="replace")
            code = await agent.run(scratch / "prompt", action_env, timeout_s)
    except (KnockonError, OSError) as error:
        fault = f"could not {'be followed' if code is not None else 'start'}: {error}"
    finally:
        duration_s = time.monotonic() - began
        await in_thread(lambda: agent.save_transcript(transcript))
    stdout, stderr = agent.output()
    done = Finished(code=code, stdout=stdout, stderr=stderr)
    text, tokens, read = stdout, None, None
    if agent.has_printed_too_much():
        fault = f"printed more than {MAX_OUTPUT_MB} MB, and was stopped"
    elif code is None:
        fault = fault or f"did not finish within {timeout_s:g} s (missions.timeout_s)"
    if host:
        answer = await in_thread(lambda: AgentReply(host, stdout))
        text, tokens = answer.text or "", answer.tokens
        read = answer.files(sandbox.view, sandbox.root)
        if not fault and (answer.error or (answer.text is None and not code)):
            fault = f"failed: {answer.error[:500] or done.excerpt() or 'it gave no answer'}"
    if code:
        fault = fault or ": ".join(filter(None, [f"exited with {code}", done.excerpt()]))
    if len(text) > MAX_DOCUMENT_CHARS:
        text = ""
        fault = fault or f"gave an answer of over {MAX_DOCUMENT_CHARS:,} characters"
    if fault:
        fault = sandbox.runtime.state.redactor.text(f"{profile.name} {fault.rstrip('.')}.")
    return Launched(text, fault, duration_s, tokens, read)


class _AgentProcess:
    """The process that a profile's command line stands for, and what it prints."""

    def __init__(self, sandbox: Sandbox, profile: Profile, env: Mapping[str, str]) -> None:
        self._sandbox = sandbox
        self._profile = profile
        self._argv = _words(profile.command)
        self._env = {**sandbox.environ(), **env}
        self._mounts: list[Mount] = []
        self._stdout, self._stderr = bytearray(), bytearray()

    def prepare(
        self, scratch: Path, stack: AsyncExitStack, daemon: InnerDaemon | None, run: str
    ) -> None:
        """Work out its arguments, variables and mounts. Blocks."""
        sandbox = self._sandbox
        shown = scratch / "shown"  # Files for the host to read.
        shown.mkdir()
        self._find_program()
        host, position = find_host(self._argv) or ("", 0)
        # They may say where the host keeps its state.
        assigned = (word for word in self._argv[:position] if re.match(r"\w+=", word))
        self._env.update(word.partition("=")[::2] for word in assigned)
        if sandbox.confined:
            guarded = [sandbox.workspace, *sandbox.state_homes]
            self._mounts += state_mounts(self._profile, host, self._env, scratch, guarded)
        if daemon:
            self._add_hooks(daemon, run, shown, stack)
        if host:
            self._argv[position + 1 :] = self._unattended(host, self._argv[position + 1 :], shown)
        if sandbox.confined:
            self._mounts.append(Mount("read", _SHOWN, shown))
            self._argv = [word.replace(str(shown), str(_SHOWN)) for word in self._argv]

    async def run(self, prompt: Path, more_env: dict[str, str], timeout_s: float) -> int | None:
        """The exit code, or `None` if it was stopped."""

        async def collect(stream: asyncio.StreamReader | None, into: bytearray) -> None:
            while stream and not stream.at_eof():
                into += await stream.read(1 << 16)
                if self.has_printed_too_much():
                    deadline.reschedule(0)
                    return

        pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
        env = self._env | more_env
        with open(prompt, "rb") as stdin, suppress(TimeoutError):
            async with (
                self._sandbox.start(self._argv, env, self._mounts, stdin=stdin, **pipes) as child,
                asyncio.timeout(timeout_s) as deadline,
            ):
                await asyncio.gather(
                    collect(child.stdout, self._stdout), collect(child.stderr, self._stderr)
                )
                return await child.wait()
        return None

    def has_printed_too_much(self) -> bool:
        return len(self._stdout) + len(self._stderr) > MAX_OUTPUT_MB * 2**20

    def output(self) -> list[str]:
        """Its standard output and standard error so far."""
        return [as_text(each).replace("\r\n", "\n") for each in (self._stdout, self._stderr)]

    def save_transcript(self, file: Path) -> None:
        text, errors = self.output()
        if errors:
            text += f"\n--- standard error ---\n{errors}"
        if len(text) > MAX_TRANSCRIPT_CHARS:
            half = MAX_TRANSCRIPT_CHARS // 2
            # Cut between lines, so that no half of a secret is left for the redactor to miss.
            head, tail = text[:half].rpartition("\n")[0], text[-half:].partition("\n")[2]
            left_out = len(text) - len(head) - len(tail)
            text = f"{head}\n--- {left_out:,} characters left out ---\n{tail}"
        save(file, self._sandbox.runtime.state.redactor.text(text))

    def _find_program(self) -> None:
        workspace, argv = self._sandbox.workspace, self._argv
        if not argv:
            raise KnockonError("its command is empty.")
        for position, word in enumerate(argv):
            if word.startswith("~/"):
                argv[position] = self._env.get("HOME", "~") + word[1:]
            elif word.startswith("../") and os.path.isfile(workspace / word):
                argv[position] = os.path.normpath(workspace / word)
        program = workspace / argv[0] if "/" in argv[0] else argv[0]
        if not shutil.which(program, path=self._env["PATH"]):
            raise KnockonError(
                f"there is no program {argv[0]} to run. Install it, or correct the command."
            )

    def _unattended(self, host: str, words: list[str], shown: Path) -> list[str]:
        """The host's arguments, the user's `words` among them. A mode that they choose stands."""
        if host == "claude":
            return _claude_flags(words, self._sandbox, self._profile)
        if host == "codex":
            return _codex_flags(words, self._sandbox)
        policies = []
        if self._profile.deny:  # Gemini CLI takes what is denied from files.
            names = (json.dumps(name, ensure_ascii=False) for name in self._profile.deny)
            (shown / "deny.toml").write_text("".join(map(_GEMINI_DENIAL.format, names)))
            # Naming any policy makes it pass over the user's own.
            policies = [folder_of(host, self._env) / "policies", shown / "deny.toml"]
        return _gemini_flags(words, self._sandbox, [path for path in policies if path.exists()])

    def _add_hooks(self, daemon: InnerDaemon, run: str, shown: Path, stack: AsyncExitStack) -> None:
        """Have it report to `daemon`, through files that lie where the sandbox can see them."""
        sandbox, real = self._sandbox, folder_of("gemini", self._env)
        hooks = hooked(
            self._argv,
            sandbox.view,
            daemon.state,
            cwd=sandbox.workspace,
            run=run,
            within=shown,
            gemini_folder=shown / ".gemini" if sandbox.confined else real,
        )
        command = stack.enter_context(hooks)
        self._argv = command.argv
        self._env |= command.env | {"KNOCKON_SIDECAR": str(daemon.state)}
        self._env["KNOCKON_HOME"] = str(daemon.state.parent)
        self._mounts += [Mount("read", daemon.state / f.name, f) for f in daemon.door.iterdir()]
        if extension := command.extension:
            self._mounts.append(Mount("read", real / "extensions" / extension.name, extension))


def _claude_flags(words: list[str], sandbox: Sandbox, profile: Profile) -> list[str]:
    """Tools are allowed by name: root may not skip permissions, and MCP tools act outside."""
    allowed = [*_CLAUDE_READS, *(name for name in profile.allow if name.startswith("mcp__"))]
    if sandbox.confined or sandbox.writable:
        allowed.append("Bash")
    denied = profile.deny if sandbox.writable else (*profile.deny, *_CLAUDE_EDITS)
    flags = ["--output-format", "stream-json", "--verbose", f"--allowedTools={','.join(allowed)}"]
    if denied:
        flags.append(f"--disallowedTools={','.join(denied)}")
    if not _has(words, "--permission-mode", "--dangerously-skip-permissions"):
        flags += ["--permission-mode", "acceptEdits" if sandbox.writable else "dontAsk"]
    if not _has(words, "-p", "--print"):
        flags.append("-p")
    return [*flags, *_without(words, "--output-format")]


def _codex_flags(words: list[str], sandbox: Sandbox) -> list[str]:
    flags = [flag for flag in ("--json", "--skip-git-repo-check") if flag not in words]
    if not _has(words, *_CODEX_MODES):
        own = "workspace-write" if sandbox.writable else "read-only"
        # Its own sandbox cannot be set up inside ours.
        flags += ["--sandbox", "danger-full-access" if sandbox.confined else own]
    if "exec" in words:
        words.remove("exec")
    return ["exec", *flags, *words]


def _gemini_flags(words: list[str], sandbox: Sandbox, policies: Sequence[Path]) -> list[str]:
    flags = ["--output-format", "stream-json"]
    if not _has(words, "--approval-mode", "-y", "--yolo"):
        # Headless, the default mode has only the tools that read.
        flags += ["--approval-mode", "yolo" if sandbox.confined or sandbox.writable else "default"]
    if not _has(words, "--skip-trust"):
        flags.append("--skip-trust")
    flags += [f"--include-directories={folder}" for folder in sandbox.readable if folder.is_dir()]
    flags += [f"--policy={path}" for path in policies]
    return [*_without(words, "-o", "--output-format"), *flags]


def _has(words: Sequence[str], *flags: str) -> bool:
    return any(word.partition("=")[0] in flags for word in words)


def _without(words: Sequence[str], *flags: str) -> list[str]:
    """The words, less these flags and their values."""
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if before not in flags and not _has([word], *flags)]


def _words(line: str) -> list[str]:
    """A command line's words. One with operators or expansions is left to a shell."""
    if not _SHELL_SYNTAX.search(_QUOTED.sub("_", line)):
        with suppress(ValueError):
            words = shlex.split(line)
            return ["env", *words] if re.match(r"\s*\w+=", line) else words
    return ["sh", "-c", line]


class AgentReply:
    """What a host's JSON lines say: its final message, its tokens and the files that it read."""

    def __init__(self, host: str, output: str) -> None:
        self.text: str | None = None
        """`None` unless the host came to an end."""
        self.error = ""
        self.tokens: int | None = None
        """Without those read from a cache, as a plan's budget counts them."""
        self._opened: list[str] = []
        """Paths as the model wrote them. Those out of shell commands may be no paths at all."""
        self._last_message = ""
        read = {"claude": self._read_claude, "codex": self._read_codex, "gemini": self._read_gemini}
        for line in output.split("\n"):
            # Hosts print notices between their events, and add kinds of event with each release.
            with suppress(*_UNREADABLE):
                read[host](json.loads(line))

    def files(self, view: Path, root: Path) -> tuple[str, ...]:
        """The files of the copy that it read, in the order of their first reading."""
        paths = (Path(os.path.normpath(view / name)) for name in self._opened)
        inside = (p.relative_to(view).as_posix() for p in paths if p.is_relative_to(view))
        return tuple(path for path in dict.fromkeys(inside) if os.path.isfile(root / path))

    def _read_claude(self, event: Any) -> None:
        if event["type"] == "assistant":
            for block in event["message"]["content"]:
                if block["type"] == "tool_use":
                    self._note_call(block["name"], block["input"])
        elif event["type"] == "result":
            self.text = str(event.get("result") or "")
            self.error = (self.text or str(event["subtype"])) if event.get("is_error") else ""
            counts = ("inputTokens", "outputTokens", "cacheCreationInputTokens")
            models = event["modelUsage"].values()
            self.tokens = sum(int(model.get(name, 0)) for model in models for name in counts)

    def _read_codex(self, event: Any) -> None:
        if event["type"] == "item.completed":
            item = event["item"]
            if item["type"] == "agent_message":
                self._last_message = str(item["text"])
            elif item["type"] == "command_execution":
                self._opened += _shell_reads(item["command"])
        elif event["type"] == "turn.failed":
            self.error = str(event["error"]["message"])
        elif event["type"] == "turn.completed":
            usage = event["usage"]
            self.text = self._last_message
            uncached = usage["input_tokens"] - usage.get("cached_input_tokens", 0)
            self.tokens = int(uncached + usage["output_tokens"])

    def _read_gemini(self, event: Any) -> None:
        if event["type"] == "message" and event["role"] == "assistant":
            self._last_message += event["content"]
        elif event["type"] == "tool_use":
            self._last_message = ""
            self._note_call(event["tool_name"], event["parameters"])
        elif event["type"] == "result":
            self.text = self._last_message
            if event["status"] != "success":
                self.error = str(event.get("error", {}).get("message") or event["status"])
            used = event["stats"]
            self.tokens = int(used["input_tokens"] - used.get("cached", 0) + used["output_tokens"])

    def _note_call(self, tool: str, arguments: Any) -> None:
        if tool in ("Read", "read_file"):
            self._opened.append(str(arguments["file_path"]))
        elif tool in ("Bash", "run_shell_command"):
            self._opened += _shell_reads(arguments["command"])


def _shell_reads(command: str) -> list[str]:
    """The arguments of the commands that show files."""
    lexer = shlex.shlex(command.replace("\n", ";"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True  # Not ours.
    found: list[str] = []
    program = ""
    for word in lexer:
        if not word.strip(";&|()"):
            program = ""
        elif not word.strip("<>&"):
            program = ">"
        elif not program:
            program = os.path.basename(word)
        elif program in _READERS:
            found.append(word)
        elif program in ("sh", "bash", "zsh") and " " in word:
            found += _shell_reads(word)
    return found
