"""Starts one agent process in a sandbox, and brings back its document.

The flags with which each host works through one prompt and asks nobody anything.

Reads a host's JSON lines: its final answer, the tokens that it used and the files it read.
"""

import asyncio
import contextlib
import json
import os
import re
import shlex
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any

from knockon.confinement.permits import Mount
from knockon.errors import KnockonError
from knockon.hosts.install import one_run
from knockon.hosts.install.agent_command import find_host
from knockon.hosts.install.codex_flags import with_hook_flags
from knockon.hosts.install.settings import for_one_run, hook_command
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

_READERS = frozenset({"cat", "head", "tail", "sed", "nl", "less", "bat", "awk", "grep", "rg"})
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    profile: Profile
    confined: bool
    """If not, the host's own limits are all that there is."""
    writable: bool
    readable: Sequence[Path]
    policies: Sequence[Path] = ()
    """For Gemini CLI, which takes what is denied from files."""


def headless(host: str, words: Sequence[str], terms: Terms) -> list[str]:
    """The host's arguments, with the user's `words` among them. A mode that they choose stands."""
    return {"claude": _claude_flags, "codex": _codex_flags, "gemini": _gemini_flags}[host](
        list(words), terms
    )


def gemini_policy(denied: Sequence[str]) -> str:
    names = (json.dumps(name, ensure_ascii=False) for name in denied)
    return "".join(f'[[rule]]\ntoolName = {n}\ndecision = "deny"\npriority = 999\n' for n in names)


def _claude_flags(words: list[str], terms: Terms) -> list[str]:
    """Tools are allowed by name: root may not skip permissions, and MCP tools act outside."""
    may_act = terms.confined or terms.writable
    allowed = [*_CLAUDE_READS, *(name for name in terms.profile.allow if name.startswith("mcp__"))]
    allowed += ["Bash"] * may_act
    denied = [*terms.profile.deny, *_CLAUDE_EDITS * (not terms.writable)]
    flags = ["--output-format", "stream-json", "--verbose", f"--allowedTools={','.join(allowed)}"]
    if denied:
        flags.append(f"--disallowedTools={','.join(denied)}")
    if not _has(words, "--permission-mode", "--dangerously-skip-permissions"):
        flags += ["--permission-mode", "acceptEdits" if terms.writable else "dontAsk"]
    if not _has(words, "-p", "--print"):
        flags.append("-p")
    return [*flags, *_without(words, "--output-format")]


def _codex_flags(words: list[str], terms: Terms) -> list[str]:
    flags = [flag for flag in ("--json", "--skip-git-repo-check") if flag not in words]
    if not _has(words, *_CODEX_MODES):
        own = "workspace-write" if terms.writable else "read-only"
        # Its own sandbox cannot be set up inside ours.
        flags += ["--sandbox", "danger-full-access" if terms.confined else own]
    if "exec" in words:
        words.remove("exec")
    return ["exec", *flags, *words]


def _gemini_flags(words: list[str], terms: Terms) -> list[str]:
    flags = ["--output-format", "stream-json"]
    if not _has(words, "--approval-mode", "-y", "--yolo"):
        # Headless, the default mode has only the tools that read.
        flags += ["--approval-mode", "yolo" if terms.confined or terms.writable else "default"]
    if not _has(words, "--skip-trust"):
        flags.append("--skip-trust")
    flags += [f"--include-directories={folder}" for folder in terms.readable if folder.is_dir()]
    flags += [f"--policy={place}" for place in terms.policies]
    return [*_without(words, "-o", "--output-format"), *flags]


def _has(words: Sequence[str], *flags: str) -> bool:
    return any(word.partition("=")[0] in flags for word in words)


def _without(words: Sequence[str], *flags: str) -> list[str]:
    """Less these flags and their values."""
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if before not in flags and not _has([word], *flags)]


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
            name = self._stack.enter_context(one_run.installed(hook, run, home))
            place = Path("extensions", name)
            self._command.mounts.append(Mount("read", real / place, home / ".gemini" / place))
            env[one_run.RUN_VARIABLE] = run
            argv[position + 1 :] = one_run.with_extension(words, name)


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
    return as_text(content).replace("\r\n", "\n")


@dataclass(slots=True)
class Answer:
    text: str | None = None
    """`None` unless the host came to an end."""
    error: str = ""
    tokens: int | None = None
    """Without those read from a cache, as a plan's budget counts them."""
    opened: list[str] = field(default_factory=list)
    """As the model wrote them. Those out of shell commands may be no paths at all."""
    said: str = ""

    def files(self, view: Path, root: Path) -> tuple[str, ...]:
        """Those of `opened` that are files of the copy, in the order of their first reading."""
        places = (Path(os.path.normpath(view / name)) for name in self.opened)
        inside = (p.relative_to(view).as_posix() for p in places if p.is_relative_to(view))
        return tuple(path for path in dict.fromkeys(inside) if os.path.isfile(root / path))


def read_answer(host: str, output: str) -> Answer:
    answer, take = (
        Answer(),
        {"claude": _read_claude, "codex": _read_codex, "gemini": _read_gemini}[host],
    )
    for line in output.split("\n"):
        # Hosts print notices between their events, and add kinds of event with each release.
        with contextlib.suppress(*_UNREADABLE):
            take(json.loads(line), answer)
    return answer


def _read_claude(event: Any, answer: Answer) -> None:
    if event["type"] == "assistant":
        for block in event["message"]["content"]:
            if block["type"] == "tool_use":
                _note_call(block["name"], block["input"], answer)
    elif event["type"] == "result":
        answer.text = str(event.get("result") or "")
        answer.error = (answer.text or str(event["subtype"])) if event.get("is_error") else ""
        counts = ("inputTokens", "outputTokens", "cacheCreationInputTokens")
        models = event["modelUsage"].values()
        answer.tokens = sum(int(model.get(name, 0)) for model in models for name in counts)


def _read_codex(event: Any, answer: Answer) -> None:
    if event["type"] == "item.completed":
        item = event["item"]
        if item["type"] == "agent_message":
            answer.said = str(item["text"])
        elif item["type"] == "command_execution":
            answer.opened += _shell_reads(item["command"])
    elif event["type"] == "turn.failed":
        answer.error = str(event["error"]["message"])
    elif event["type"] == "turn.completed":
        answer.text, usage = answer.said, event["usage"]
        fresh = usage["input_tokens"] - usage.get("cached_input_tokens", 0)
        answer.tokens = int(fresh + usage["output_tokens"])


def _read_gemini(event: Any, answer: Answer) -> None:
    if event["type"] == "message" and event["role"] == "assistant":
        answer.said += event["content"]
    elif event["type"] == "tool_use":
        answer.said = ""
        _note_call(event["tool_name"], event["parameters"], answer)
    elif event["type"] == "result":
        answer.text = answer.said
        if event["status"] != "success":
            answer.error = str(event.get("error", {}).get("message") or event["status"])
        stats = event["stats"]
        answer.tokens = int(stats["input_tokens"] - stats.get("cached", 0) + stats["output_tokens"])


def _note_call(tool: str, given: Any, answer: Answer) -> None:
    if tool in ("Read", "read_file"):
        answer.opened.append(str(given["file_path"]))
    elif tool in ("Bash", "run_shell_command"):
        answer.opened += _shell_reads(given["command"])


def _shell_reads(command: str) -> list[str]:
    """The arguments of the commands that show files."""
    lexer = shlex.shlex(command.replace("\n", ";"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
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
