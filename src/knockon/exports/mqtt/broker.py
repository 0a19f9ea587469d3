"""One connection to an MQTT broker, and what to tell the user when there is none."""

import asyncio
import contextlib
import logging
import random
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import aiomqtt

from knockon.client.state_folder import MQTT_PASSWORD_VARIABLE as PASSWORD_VARIABLE
from knockon.errors import KnockonError
from knockon.schemas.settings.features import MqttSettings
from knockon.threads import in_thread

TOPIC_ROOT = "knockon/v1"
CONNECT_S = 5.0
ANSWER_S = 30.0
_KEEPALIVE_S = 20
_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 15
_BAD_LOGIN = (134, 135)
_REFUSED_SUBSCRIPTION = 128


class BrokerError(KnockonError):
    """The broker cannot be used just now. The text never holds the password."""


class LostError(BrokerError):
    """The connection ended while it was in use."""

    def __init__(self) -> None:
        super().__init__(
            "The connection to the broker was lost. If that goes on, look in the broker's log."
        )


def pause_s(failures: int) -> float:
    """The wait before the next try, jittered so that a fleet does not come back all at once."""
    longest = min(_LONGEST_PAUSE_S, _FIRST_PAUSE_S * 2.0 ** min(failures, 16))
    return random.uniform(longest / 2, longest)


class Link(aiomqtt.Client):
    """An MQTT client for one connection. The broker keeps a message until it is `acknowledge`d.

    aiomqtt offers neither that nor a way to hang up, so this reaches its paho client.
    """

    def __init__(self, host: str, port: int, **options: Any) -> None:
        quiet = logging.Logger(__name__, logging.ERROR)
        no_delay = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
        super().__init__(host, port, logger=quiet, socket_options=no_delay, **options)
        self.pending_calls_threshold = sys.maxsize
        self._client.manual_ack_set(True)

    async def send(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        """Returns once the broker has acknowledged it. Calls go out in the order they began."""
        async with asyncio.timeout(ANSWER_S):
            await self.publish(topic, payload, qos=1, retain=retain)

    async def listen(self, topic: str, *, qos: int = 1) -> bool:
        """Whether the broker allows it."""
        async with asyncio.timeout(ANSWER_S):
            granted = (await self.subscribe(topic, qos))[0]
        return int(getattr(granted, "value", granted)) < _REFUSED_SUBSCRIPTION  # type: ignore[arg-type]

    def acknowledge(self, message: aiomqtt.Message) -> None:
        self._client.ack(message.mid, message.qos)

    def is_open(self) -> bool:
        return self._client.socket() is not None

    def hang_up(self) -> None:
        """Close the socket with no DISCONNECT, so that the broker publishes the will."""
        self._client.on_disconnect = None  # Not ours.
        connection = self._client.socket()
        if isinstance(connection, socket.socket):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for outcome in (self._connected, self._disconnected):
            if outcome.done() and not outcome.cancelled():
                outcome.exception()  # Else asyncio logs it as overlooked.


class Broker:
    """A broker's address and login. `folder` is where the settings' relative paths begin."""

    def __init__(self, settings: MqttSettings, folder: Path, environ: Mapping[str, str]) -> None:
        url = urlsplit(settings.url or "")
        self._settings, self._folder = settings, folder
        self._is_tls = url.scheme == "mqtts"
        self._host = url.hostname or ""
        self._port = url.port or (8883 if self._is_tls else 1883)
        self._user = unquote(url.username or "") or None
        self._password = unquote(url.password or "") or environ.get(PASSWORD_VARIABLE) or None
        self.secrets = {"mqtt_password": self._password or "", "url_password": url.password or ""}
        host = f"[{self._host}]" if ":" in self._host else self._host
        self.target = f"{url.scheme}://{host}:{self._port}"

    @contextlib.asynccontextmanager
    async def connect(
        self,
        *,
        session: str | None = None,
        will: aiomqtt.Will | None = None,
        timeout_s: float = CONNECT_S,
    ) -> AsyncIterator[Link]:
        """A fresh client each time. Raises `BrokerError` for a failure before or in the block.

        The broker keeps a named `session` while we are away. Only a block that ends without an
        exception says goodbye.
        """
        link = Link(
            self._host,
            self._port,
            username=self._user,
            password=self._password,
            tls_context=await in_thread(self._tls) if self._is_tls else None,
            identifier=session,
            clean_session=session is None,
            will=will,
            keepalive=_KEEPALIVE_S,
            timeout=timeout_s,
            max_inflight_messages=0,
        )
        try:
            try:
                await link.__aenter__()
            except (aiomqtt.MqttError, UnicodeError) as error:
                raise BrokerError(self._explain(error, link)) from None
            finally:
                # aiomqtt's timeouts use `wait_for`, which on 3.11 can swallow a cancellation.
                link.timeout = float("inf")  # Not ours.
                task = asyncio.current_task()
                if task and task.cancelling():
                    raise asyncio.CancelledError
            yield link
            async with asyncio.timeout(1):
                await link.__aexit__(None, None, None)
        except aiomqtt.MqttError:
            raise LostError from None
        except TimeoutError:
            raise BrokerError(
                "The broker has stopped answering. Check its load and the network."
            ) from None
        finally:
            link.hang_up()

    def _tls(self) -> ssl.SSLContext:
        """Read anew for each connection, so that a renewed certificate needs no restart."""
        settings = self._settings
        ca, cert, key = (
            self._folder / Path(name).expanduser() if name else None
            for name in (settings.ca_file, settings.cert_file, settings.key_file)
        )
        try:
            context = ssl.create_default_context(cafile=ca)
        except OSError as error:
            raise BrokerError(
                f"Cannot load {ca}: {error.strerror}. Point mqtt.ca_file at a PEM certificate."
            ) from None
        if cert:
            try:
                # With no password at all, OpenSSL would ask the terminal for one.
                context.load_cert_chain(cert, key, password="")
            except OSError as error:
                raise BrokerError(
                    f"Cannot load {cert} and its key: {error.strerror}. Point mqtt.cert_file "
                    "and mqtt.key_file at a PEM certificate and its unencrypted key."
                ) from None
        return context

    def _explain(self, error: Exception, link: Link) -> str:
        if isinstance(error, aiomqtt.MqttCodeError):
            is_login = getattr(error.rc, "value", None) in _BAD_LOGIN
            if is_login and self._user and not self._password:
                return (
                    "The broker refused the login, for which Knockon has no password. It keeps "
                    "none on disk, so a restart after a crash loses it. Run `knockon stop`, then "
                    f"start again with the password in the URL or in {PASSWORD_VARIABLE}."
                )
            if is_login:
                return (
                    "The broker refused the login. Check the user in the URL, and the password "
                    f"there or in {PASSWORD_VARIABLE}."
                )
            return f"The broker refused the connection: {error.rc}. Look in the broker's log."
        cause = error.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"The broker's certificate is not trusted: {cause.verify_message.rstrip('.')}. "
                "Set mqtt.ca_file to its CA, and use a host name that the certificate has."
            )
        if isinstance(cause, ssl.SSLError | ConnectionResetError) and self._is_tls:
            return (
                "The TLS handshake failed. Check that the port is for TLS, and whether the broker "
                "wants mqtt.cert_file."
            )
        # A `TimeoutError` that asyncio raised has no text, and one from a socket has.
        if isinstance(cause, TimeoutError) and not str(cause):
            if link.is_open():
                return "The port is open, but nothing answers. Check that it is an MQTT broker's."
            wanted = "mqtt.cert_file" if self._is_tls else "mqtts://"
            return f"The broker hung up before the login. Check whether it wants {wanted}."
        reason = getattr(cause, "strerror", None) or error
        return f"Cannot reach the broker: {reason}. Check that it is running, and the URL."
