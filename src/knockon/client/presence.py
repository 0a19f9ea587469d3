"""Whether the host that runs this hook can put a question to a person."""

import os

_SHELLS = (b"sh", b"bash", b"dash", b"zsh")
_MAX_SHELLS = 4


def host_asks(host: str) -> bool:
    """Claude Code turns a question into a denial when nobody is there, so asking is safe.

    Gemini CLI would quit, so a person has to be proved. Codex runs the call instead of asking.
    """
    if host == "claude":
        return os.environ.get("CLAUDE_CODE_SESSION_ATTENDED") != "0"
    try:
        return host == "gemini" and _is_interactive_gemini(_caller())
    except (OSError, ValueError, IndexError):  # Only Linux has these files.
        return False


def _caller() -> int:
    """The nearest ancestor that is no shell."""
    pid = os.getppid()
    for _ in range(_MAX_SHELLS):
        if os.path.basename(_read(pid, "cmdline")[0]) not in _SHELLS:
            break
        pid = int(_read(pid, "stat")[0].rpartition(b")")[2].split()[1])
    return pid


def _is_interactive_gemini(pid: int) -> bool:
    """Gemini CLI's own test for being headless, made from outside."""
    words = _read(pid, "cmdline")
    program = next((word for word in words[1:] if not word.startswith(b"-")), b"")
    streams = (os.readlink(f"/proc/{pid}/fd/{number}") for number in (0, 1))
    return (
        any(os.path.basename(word).startswith(b"gemini") for word in (words[0], program))
        and not any(map(_is_headless_flag, words))
        and all(stream.startswith(("/dev/pts/", "/dev/tty")) for stream in streams)
        and {b"CI=true", b"GITHUB_ACTIONS=true"}.isdisjoint(_read(pid, "environ"))
    )


def _is_headless_flag(word: bytes) -> bool:
    flag = word.partition(b"=")[0]
    if flag.startswith(b"--"):
        return flag in (b"--prompt", b"--acp", b"--experimental-acp")
    return flag.startswith(b"-") and b"p" in flag  # Short flags can be joined, as in `-yp`.


def _read(pid: int, name: str) -> list[bytes]:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read().split(b"\0")
