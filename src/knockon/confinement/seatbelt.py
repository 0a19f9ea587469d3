"""The `seatbelt` level, for macOS. It has never been run; the self-test decides if it is used."""

from collections.abc import Collection, Sequence
from pathlib import Path

from knockon.confinement.permits import Permits

PROGRAM = "/usr/bin/sandbox-exec"
_DEVICES = r'(regex #"^/dev/(null|zero|u?random|dtracehelper|ptmx|ttys[0-9]+|fd/[0-9]+|std.*)$")'


def command(
    permits: Permits, guarded: Sequence[Path], hidden: Sequence[Path], taken: Collection[int]
) -> list[str]:
    """What to put before a command. The last rule that matches counts, so deeper paths go later.

    A profile cannot name a range of ports, or a host other than localhost. So loopback is allowed
    apart from the `taken` ports. Paths go in as parameters, and so need no quoting.
    """
    rules = [
        "(version 1)",
        "(allow default)",
        "(deny file-write* network-outbound appleevent-send lsopen signal)",
        "(allow signal (target same-sandbox))",
        f"(allow file-write* {_DEVICES})",
    ]
    if permits.has_network or not all(service.is_local for service in permits.services):
        rules.append('(allow network-outbound (literal "/private/var/run/mDNSResponder"))')
    if permits.has_network:
        rules.append('(allow network-outbound (remote ip "*:*"))')
    else:
        rules.append('(allow network-outbound (remote ip "localhost:*"))')
        rules += (f'(deny network-outbound (remote ip "localhost:{p}"))' for p in sorted(taken))
        for service in permits.services:
            host = "localhost" if service.is_local else "*"
            rules.append(f'(allow network-outbound (remote ip "{host}:{service.port}"))')
    paths_by_rule = {
        "deny file-write* network-outbound": guarded,
        "deny file-read-data file-write* network-outbound": hidden,
        "allow file-read-data": permits.paths("read"),
        "allow file-read-data file-write* network-outbound": permits.paths("write"),
    }
    pairs = [(path, rule) for rule, paths in paths_by_rule.items() for path in paths]
    argv = [PROGRAM]
    for number, (path, rule) in enumerate(sorted(pairs, key=lambda each: len(each[0].parts))):
        argv += ["-D", f"P{number}={path}"]
        rules.append(f'({rule} (subpath (param "P{number}")))')
    return [*argv, "-p", "\n".join(rules)]
