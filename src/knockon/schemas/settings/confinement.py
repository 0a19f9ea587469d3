"""What checks may reach: the `[confinement]` table, whose keys an observer's table has too."""

import re
from collections.abc import Iterable
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, StringConstraints

from knockon.schemas.settings.table import Table

_SERVICE = re.compile(r"(?P<host>[A-Za-z0-9_][A-Za-z0-9_.-]*|\[::1\]):(?P<port>[0-9]{1,5})")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Service(NamedTuple):
    """An address that checks may connect to."""

    host: str
    port: int

    @property
    def is_local(self) -> bool:
        return self.host in _LOOPBACK


def _service(text: object) -> Service:
    found = _SERVICE.fullmatch(text) if isinstance(text, str) else None
    if not found or not 0 < int(found["port"]) < 2**16:
        raise ValueError('write each service as "HOST:PORT", such as "localhost:5432"')
    return Service(found["host"].strip("[]").lower(), int(found["port"]))


def _checked_network(value: object) -> object:
    if isinstance(value, list | tuple):
        for text in value:
            _service(text)
    elif not isinstance(value, bool):
        raise ValueError('give a list of services, such as ["localhost:5432"], or true')
    return value


class Allowances(Table):
    """What checks may reach outside their copy."""

    network: Annotated[bool | tuple[str, ...], BeforeValidator(_checked_network)] = False
    """The services that checks may connect to, or `True` for the whole network."""
    writable: tuple[Annotated[str, StringConstraints(pattern=r"^[^\x00]+$")], ...] = ()
    """Real folders, files and Unix sockets that checks may use and change."""
    variables: tuple[str, ...] = ()
    """The names of credentials in the environment that checks get."""
    off: bool = False

    def services(self) -> tuple[Service, ...]:
        if isinstance(self.network, bool):
            return ()
        return tuple(dict.fromkeys(map(_service, self.network)))


def combined(tables: Iterable[Allowances]) -> Allowances:
    """Whatever any of them allows."""
    tables = list(tables)
    lists = (table.network for table in tables if not isinstance(table.network, bool))
    services = tuple(service for listed in lists for service in listed)
    return Allowances(
        network=any(table.network is True for table in tables) or services,
        writable=tuple(path for table in tables for path in table.writable),
        variables=tuple(name for table in tables for name in table.variables),
        off=any(table.off for table in tables),
    )
