"""Says where a call acts, so that it can be recorded in the working tree that it changes."""

from collections.abc import Iterator

from knockon.gate.effects import Effects
from knockon.gate.gate import read_commands
from knockon.gate.ruling import GateContext
from knockon.gate.targets import resolve
from knockon.gate.tools import folder_of, shell_text, tool_effects
from knockon.schemas.calls import Proposal
from knockon.shell.limits import MAX_PATHS
from knockon.shell.model import locate
from knockon.shell.options import read_options
from knockon.shell.reader import ShellReader


def places_of(proposal: Proposal, context: GateContext) -> list[str]:
    """The real paths that it plainly writes, and the folders in which it runs what may write.

    A call that only reads acts in the folder that it is made from.
    """
    text, cwd = shell_text(proposal), folder_of(proposal, context.workspace)
    parts = [tool_effects(proposal, cwd, runs_shell=bool(text))]
    if text:
        parts += read_commands(ShellReader(context.workspace, context.environ), text, cwd, context)
    named = dict.fromkeys(place for part in parts for place in _named_by(part))
    places = [resolve(folder, path, follow=True) for folder, path in list(named)[:MAX_PATHS]]
    known = [target.base for target in places if target]
    own = resolve("/", cwd, follow=True)
    if own and (not known or None in places):
        known.append(own.base)
    return known


def _named_by(part: Effects) -> Iterator[tuple[str, str]]:
    """Each path, with the folder that it is relative to."""
    call = part.call
    if call.elsewhere:
        return
    for path in (*(touch.path for touch in part.touches), *part.named):
        yield call.cwd, path
    if call.program == "knockon":
        yield locate(call.cwd, read_options(call.argv[1:], "-C").value("-C")), "."
    elif part.opaque or part.program == "git commit":
        yield call.cwd, "."
