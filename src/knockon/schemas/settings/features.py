"""The tables for plans and missions, and for where the daemon listens and sends its log."""

from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from knockon.schemas.missions import AGENT_STAGES, AgentStage
from knockon.schemas.observations import Severity
from knockon.schemas.plans import Fixer, Policy
from knockon.schemas.settings.table import Table

_DEFAULT = Policy()

LOOPBACK = "127.0.0.1"


class FixerSettings(Table):
    """`[[adaptation.fixers]]`: a command that mends one observer's findings."""

    observer: str = Field(min_length=1)
    rule: str | None = None
    run: str = Field(min_length=1)
    """A shell command. The files with findings are its arguments, `"$@"`."""


class AdaptationSettings(Table):
    """`[adaptation]`: limits on what plans and sessions may do."""

    undo_at: Severity = _DEFAULT.undo_at
    retries: int = Field(default=_DEFAULT.retries, ge=0)
    revisions: int = Field(default=_DEFAULT.revisions, ge=0)
    rollbacks: int = Field(default=_DEFAULT.rollbacks, ge=0)
    parallel: int = Field(default=_DEFAULT.parallel, ge=1, le=16)
    clean_steps: int = Field(default=_DEFAULT.clean_steps, ge=1)
    trend: int = Field(default=_DEFAULT.trend, ge=2, le=20)
    loop_warn: int = Field(default=_DEFAULT.loop_warn, ge=2, le=50)
    loop_pause: int = Field(default=_DEFAULT.loop_pause, ge=3, le=50)
    poll_s: float = Field(default=_DEFAULT.poll_s, gt=0)
    timeout_s: float = Field(default=1800, gt=0)
    """For one step's command, or one check."""
    quick_s: float = Field(default=2, ge=0)
    """An acceptance command that takes longer than this is run only at the end."""
    fixers: tuple[FixerSettings, ...] = ()

    def policy(self, mode: Literal["observe", "advise", "enforce"]) -> Policy:
        limits = self.model_dump(exclude={"timeout_s", "quick_s", "fixers"})
        fixers = tuple(Fixer(**each.model_dump()) for each in self.fixers)
        return Policy(mode=mode, fixers=fixers, **limits)


class Profile(Table):
    """`[[missions.agents]]`: an agent that missions may give work to."""

    name: str = Field(min_length=1)
    command: str = Field(min_length=1)
    """A host's name with any flags, or any command line."""
    strength: int = Field(default=2, ge=1, le=3)
    stages: tuple[AgentStage, ...] = AGENT_STAGES
    allow: tuple[str, ...] = ("*",)
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    """Patterns for the tools that steps name. `deny` comes first, then `ask`."""
    cpus: float = Field(default=0, ge=0)
    memory_mb: float = Field(default=0, ge=0)
    vram_mb: float = Field(default=0, ge=0)
    """What has to be free for it to be chosen."""
    writable: tuple[str, ...] = ()
    """Its own state, besides what is known of the hosts."""


class MissionSettings(Table):
    """`[missions]`: their isolation, limits and agents."""

    isolation: Literal["auto", "bubblewrap", "copy"] = "auto"
    timeout_s: float = Field(default=1800, gt=0)
    """For one agent process."""
    returns: int = Field(default=3, ge=0)
    """How often research or a plan may be sent back, in all."""
    corrections: int = Field(default=2, ge=0)
    agents: tuple[Profile, ...] = ()


def split_address(address: str) -> tuple[str, int]:
    """`8750`, `:8750` and `host:8750`. With no host it is loopback; port 0 is any free one."""
    host, _, port = address.removeprefix("http://").rstrip("/").rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16):
        raise ValueError("give a port, or HOST:PORT, such as 127.0.0.1:8750")
    return host.strip("[]") or LOOPBACK, int(port)


class HttpSettings(Table):
    """`[http]`: the TCP listener."""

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
    """`[mqtt]`: the broker that events go to."""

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
    """`[fdb]`: the FoundationDB cluster that the log is copied to."""

    cluster_file: str | None = None
    timeout_s: float = Field(default=10, gt=0)


class OtlpSettings(Table):
    """`[otlp]`: the collector that traces go to."""

    endpoint: str | None = None
    """The collector's base URL, for OTLP over HTTP."""
