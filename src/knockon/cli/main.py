"""The `knockon` command."""

import sys


def main() -> None:
    arguments = sys.argv[1:]
    folder = arguments[1] if arguments[:1] == ["-C"] and len(arguments) > 1 else None
    rest = arguments[2:] if folder else arguments
    # A usage error would exit with 2, which a host reads as "block this call".
    if rest[:1] == ["hook"] and len(rest) > 1 and "--help" not in rest:
        from knockon.cli.hooking import answer_hook

        answer_hook(rest[1], rest[rest.index("-C") + 1] if "-C" in rest[:-1] else folder)
        return
    if rest[:1] == ["mcp"]:
        from knockon.hosts.mcp.launch import launch_if_plain

        if (code := launch_if_plain(rest[1:], folder)) is not None:
            sys.exit(code)

    from knockon.cli.app import run_app

    run_app()
