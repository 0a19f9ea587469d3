"""Reads the file edits out of a mini-swe-agent trajectory, and runs none of its commands."""

import hashlib
import re
import shlex
import subprocess
from collections.abc import Iterator
from typing import Any

from benchmarks.feedback.calls import Call, Read, final_writes

_COMMAND = re.compile(r"```bash\s*\n(.*?)\n```", re.DOTALL)
_RESULT = re.compile(r"<returncode>(-?\d+)</returncode>\s*(?:<output>\n(.*)</output>)?", re.DOTALL)
_HEREDOC = re.compile(r"cat <<'EOF' (>>?) (\S+)\n(.*?)^EOF$", re.DOTALL | re.MULTILINE)
_SUBMITTED = re.compile(r"^diff --git a/(\S+).*\n(?:new file.*\n)?index \w+\.\.(\w+)", re.MULTILINE)
_SEPARATORS = "&;|\n"


def read_calls(trajectory: dict[str, Any], read: Read) -> list[Call]:
    """A call for each command, with its recorded result. They have to add up to the run's patch."""
    messages = trajectory["messages"]
    calls: list[Call] = []
    for message, answer in zip(messages, [*messages[1:], {"content": ""}], strict=True):
        commands = _COMMAND.findall(message["content"] or "")
        # The agent's harness refuses a message with any other number of commands.
        if message["role"] != "assistant" or len(commands) != 1:
            continue
        files = _Files(dict(final_writes(calls)), read)
        command = commands[0].strip()
        files.follow(command)
        result = _RESULT.match(answer["content"] or "")
        calls.append(
            Call(
                tool="Bash",
                input={"command": command},
                writes=files.written,
                exit_code=int(result[1]) if result else 0,
                output=(result[2] or "") if result else "",
            )
        )
    _require_patch(calls, trajectory["info"]["submission"], read)
    return calls


class _Files:
    """Works out in memory what `cat` with a here-document, `sed -i`, `rm` and `git checkout` do."""

    def __init__(self, earlier: dict[str, str | None], original: Read) -> None:
        self._earlier = earlier
        self._original = original
        self.written: dict[str, str | None] = {}

    def follow(self, command: str) -> None:
        for redirection, path, text in _HEREDOC.findall(command):
            kept = self._read(path) if redirection == ">>" else ""
            self._write(path, (kept or "") + text)
        for words in _simple_commands(_HEREDOC.sub("", command)):
            match words:
                case ["sed", "-i", script, path]:
                    self._filter(path, script)
                case ["git", "checkout", path]:
                    self._write(path, self._original(path))
                case ["rm", *paths]:
                    for path in paths:
                        self._write(path, None)

    def _filter(self, path: str, script: str) -> None:
        """In its sandbox, sed can neither run a program nor open a file."""
        text = self._read(path)
        if text is not None:
            argv = ("sed", "--sandbox", "-e", script)
            done = subprocess.run(argv, input=text.encode(), capture_output=True)
            if done.returncode == 0:
                self._write(path, done.stdout.decode())

    def _read(self, path: str) -> str | None:
        known = self._earlier | self.written
        return known[path] if path in known else self._original(path)

    def _write(self, path: str, text: str | None) -> None:
        if not path.startswith(("/", "..", "-")) and text != self._read(path):
            self.written[path] = text


def _simple_commands(command: str) -> Iterator[list[str]]:
    joined = command.replace("\\\nsed", "sed")  # The lexer keeps a continued line's break.
    lexer = shlex.shlex(joined, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    words: list[str] = []
    for word in lexer:
        if word and set(word) <= set(_SEPARATORS):
            yield words
            words = []
        else:
            words.append(word)
    yield words


def _require_patch(calls: list[Call], patch: str, read: Read) -> None:
    submitted = dict(_SUBMITTED.findall(patch))
    blobs = {}
    for path, text in final_writes(calls).items():
        if text != read(path):
            content = (text or "").encode()
            blobs[path] = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
    is_same = blobs.keys() == submitted.keys() and all(
        blobs[path].startswith(blob) for path, blob in submitted.items()
    )
    if not is_same:
        raise ValueError(f"The run submitted {submitted}, but the edits read from it give {blobs}.")
