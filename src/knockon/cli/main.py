"""The `knockon` command."""

import sys


def main() -> None:
    arguments = sys.argv[1:]
    folder = arguments[1] if arguments[:1] == ["-C"] and len(arguments) > 1 else None
    rest = arguments[2:] if folder else arguments
    # A usage error would exit with 2, which a host reads as "block this call".
    if rest[:1] == ["hook"] and len(rest) > 1 and "--help" not in rest:
        from knockon.cli.hook import answer_hook

        answer_hook(rest[1], rest[rest.index("-C") + 1] if "-C" in rest[:-1] else folder)
        return
    if rest[:1] == ["mcp"]:
        from knockon.mcp.launch import launch_if_plain

        if (code := launch_if_plain(rest[1:], folder)) is not None:
            sys.exit(code)
    if quick := _quick_command(arguments):
        _run_quickly(*quick)
        return

    from knockon.cli.app import run_app

    run_app()


def _quick_command(arguments: list[str]) -> tuple[str, str, bool] | None:
    """The command, folder and `--json` of a `status` or `log` that has no need of Typer."""
    names, folder, as_json = [], ".", False
    words = iter(arguments)
    for word in words:
        if word == "-C" and (given := next(words, None)):
            folder = given
        elif word == "--json":
            as_json = True
        else:
            names.append(word)
    return (names[0], folder, as_json) if names in (["status"], ["log"]) else None


def _run_quickly(name: str, folder: str, as_json: bool) -> None:
    from knockon.cli import status, terminal
    from knockon.client.connection import Connection
    from knockon.client.state_folder import find_history
    from knockon.errors import KnockonError

    command = status.status if name == "status" else status.log
    try:
        command(Connection(find_history(folder)), as_json=as_json)
    except BrokenPipeError:
        terminal.leave_broken_pipe()
    except KeyboardInterrupt:
        sys.exit(130)
    except (KnockonError, OSError) as error:
        terminal.fail(error, as_json=as_json)
