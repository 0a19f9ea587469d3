"""One HTTP request over a Unix socket, without the import time of `http.client` or `socket`."""

import _socket
import os
import time

REVISION_HEADER = (b"knockon-revision", b"3")
"""Raise the number whenever a client cannot work with the daemon of the release before."""
_MAX_SOCKET_PATH = 100
_MAX_HEAD_BYTES = 1 << 16
_PATIENCE_S = 3


class NoAnswerError(Exception):
    """The daemon is not there, is frozen, or did not speak HTTP."""

    def __init__(self, cause: str, *, listening: bool) -> None:
        super().__init__(cause)
        self.listening = listening


class BarredError(NoAnswerError):
    """This process may not use the socket. Neither waiting nor another daemon would help."""

    def __init__(self) -> None:
        cause = "this process is not allowed to connect to it, as happens in a sandbox"
        super().__init__(cause, listening=True)


def address(folder: str, role: str) -> tuple[str, int | None]:
    """Where `role`'s socket is, and a descriptor to keep open while that path is in use."""
    path = os.path.join(folder, f"{role}.sock")
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH or not os.path.isdir("/proc/self/fd"):
        return path, None
    descriptor = os.open(folder, os.O_RDONLY)
    return f"/proc/self/fd/{descriptor}/{role}.sock", descriptor


def request(
    folder: str, role: str, method: str, target: str, body: bytes = b"", *, timeout_s: float
) -> tuple[int, bytes]:
    """The status and the body. A slow answer is awaited only while the daemon shows life."""
    deadline = time.monotonic() + timeout_s
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    listening = False
    try:
        connection.settimeout(min(timeout_s, 2 * _PATIENCE_S))
        path, descriptor = address(folder, role)
        try:
            connection.connect(path)
        finally:
            if descriptor is not None:
                os.close(descriptor)
        listening = True
        connection.sendall(build_request(method, target, body))
        response = bytearray()
        while True:
            left_s = deadline - time.monotonic()
            if left_s <= 0:
                raise TimeoutError
            connection.settimeout(min(left_s, _PATIENCE_S))
            try:
                part = connection.recv(1 << 16)
            except TimeoutError:
                if target == "/healthz":
                    raise
                try:
                    request(folder, role, "GET", "/healthz", timeout_s=_PATIENCE_S)
                except NoAnswerError as error:
                    if error.listening:  # One that is stopping will still answer, or hang up.
                        raise
                continue
            response += part
            # The daemon hangs up only after it has seen to whatever else the request set off.
            if not part or _is_whole(response):
                return parse_response(bytes(response), target)
            if not b"HTTP/".startswith(response[:5]):
                raise NoAnswerError("its answer was garbled", listening=True)
    except (TimeoutError, BlockingIOError):
        raise NoAnswerError("it did not answer in time", listening=True) from None
    except PermissionError:
        raise BarredError from None
    except OSError as error:
        cause = f"the connection broke ({error.strerror})" if listening else "it is not running"
        raise NoAnswerError(cause, listening=False) from None
    finally:
        connection.close()


def _is_whole(response: bytes | bytearray) -> bool:
    end = response.find(b"\r\n\r\n", 0, _MAX_HEAD_BYTES)
    length = b"\r\ncontent-length: %d\r\n" % (len(response) - end - 4)
    return end > 0 and length in response[: end + 2].lower()


def build_request(method: str, target: str, body: bytes) -> bytes:
    head = (
        f"{method} {target} HTTP/1.1\r\nHost: knockon\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


def parse_response(response: bytes, target: str) -> tuple[int, bytes]:
    """The status and the body. A daemon of another version may only be pinged or stopped."""
    if not response:
        raise NoAnswerError("it stopped before it answered", listening=False)
    head, _, body = response.partition(b"\r\n\r\n")
    fields = head.lower() + b"\r\n"
    if not (head.startswith(b"HTTP/1.1 ") and head[9:12].isdigit() and _is_whole(response)):
        raise NoAnswerError("its answer was garbled", listening=True)
    status = int(head[9:12])
    # The answer to a crash is sent from outside the part that adds the header.
    is_exempt = status == 500 or target in ("/healthz", "/v1/stop")
    fits = is_exempt or b"%s: %s\r\n" % REVISION_HEADER in fields
    if not fits and body[:1] in (b"", b"{"):  # Anything else is no daemon's answer at all.
        raise NoAnswerError("the daemon that is running is of another version", listening=True)
    return status, body
