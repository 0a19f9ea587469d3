"""Where the daemon listens, and where it sends its log."""

from urllib.parse import urlsplit

from pydantic import Field, field_validator

from knockon.schemas.settings.table import Table

LOOPBACK = "127.0.0.1"


def split_address(address: str) -> tuple[str, int]:
    """`8750`, `:8750` and `host:8750`. With no host it is loopback; port 0 is any free one."""
    host, _, port = address.removeprefix("http://").rstrip("/").rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16):
        raise ValueError("give a port, or HOST:PORT, such as 127.0.0.1:8750")
    return host.strip("[]") or LOOPBACK, int(port)


class HttpSettings(Table):
    address: str | None = None
    hosts: tuple[str, ...] = ()
    """Names by which it may be reached, besides `localhost` and IP addresses."""

    @field_validator("address")
    @classmethod
    def _is_address(cls, address: str | None) -> str | None:
        if address is not None:
            split_address(address)
        return address


class MqttSettings(Table):
    url: str | None = None
    """`mqtt://` or `mqtts://`, perhaps with a user and a password."""
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    resend: int = Field(default=10_000, ge=0)
    """The most events that are sent again to a broker that has forgotten them."""

    @field_validator("url")
    @classmethod
    def _is_url(cls, url: str | None) -> str | None:
        if url is not None:
            try:
                parts = urlsplit(url)
                is_whole = parts.hostname and parts.port != 0
                rest = parts.path.strip("/") + parts.query + parts.fragment
                is_good = parts.scheme in ("mqtt", "mqtts") and is_whole and not rest
            except ValueError:  # Its text may quote a part of the password.
                is_good = False
            if not is_good:
                raise ValueError(
                    "give mqtt://HOST:PORT or mqtts://HOST:PORT, with any password percent-encoded"
                )
        return url


class FdbSettings(Table):
    cluster_file: str | None = None
    timeout_s: float = Field(default=10, gt=0)


class OtlpSettings(Table):
    endpoint: str | None = None
    """The collector's base URL, for OTLP over HTTP."""
