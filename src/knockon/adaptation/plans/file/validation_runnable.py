"""Whether the programs and scripts that a plan's commands name are there."""

import glob
import os
import posixpath
import sys
from collections.abc import Sequence

from knockon.adaptation.plans.file.commands import Shape, is_prose, shape_of
from knockon.adaptation.plans.file.faults import Remarks, Spot, quoted
from knockon.adaptation.plans.file.workspace_facts import Inventory
from knockon.adaptation.plans.scope import covers
from knockon.shell.model import Argv
from knockon.shell.options import read_options
from knockon.shell.wrappers import plain_name

_BUILTINS = frozenset(
    """. : [ alias bg break builtin cd command continue declare echo eval exec exit export false
    fg getopts hash jobs kill let local mapfile popd printf pushd pwd read readonly return set shift
    shopt source test time times trap true type ulimit umask unalias unset wait
    """.split()  # noqa: SIM905
)
_INTERPRETERS = frozenset({"python", "node", "ruby", "perl", "sh", "bash"})
_REMEDY = "Give a shell command that exits with 0 when it holds."


class Runnable:
    def __init__(
        self,
        inventory: Inventory,
        remarks: Remarks,
        *,
        path: str,
        made: Sequence[str],
        installs: bool,
    ) -> None:
        """`made` is what the plan's steps write; `installs`, whether one installs packages."""
        self._inventory, self._remarks = inventory, remarks
        self._folders = path.split(os.pathsep)
        self._made, self._installs = tuple(made), installs

    def check(self, spot: Spot, text: str) -> bool:
        """Vet a command whose exit status is a verdict. False if it is no command at all."""
        if is_prose(text):
            self._remarks.fault(spot, f"{quoted(text)} is not a measurable command. {_REMEDY}")
            return False
        shape = self._parsed(spot, text)
        for argv in shape.calls:
            lack = self._lack(argv[0], shape)
            if not lack:
                self._operands(spot, argv, shape)
            elif shape.doubtful or (self._installs and _may_be_installed(argv)):
                self._remarks.warn(spot, f"It may not run: {lack}.")
            else:
                self._remarks.fault(
                    spot, f"{quoted(text)} is not a measurable command: {lack}. {_REMEDY}"
                )
        if shape.toothless:
            self._remarks.warn(spot, f"{quoted(text)} cannot fail, so it measures nothing.")
        return not shape.flaw

    def run(self, spot: Spot, text: str, *, finished: bool) -> bool:
        """Vet a step's own command. False if it is no command at all."""
        shape = self._parsed(spot, text)
        for argv in () if finished else shape.calls:
            if lack := self._lack(argv[0], shape):
                self._remarks.warn(spot, f"It may not run: {lack}.")
            else:
                self._operands(spot, argv, shape)
        return not shape.flaw

    def _parsed(self, spot: Spot, text: str) -> Shape:
        shape = shape_of(text)
        if shape.flaw:
            self._remarks.fault(spot, f"{quoted(text)} does not parse as shell: {shape.flaw}.")
        return shape

    def _lack(self, program: str, shape: Shape) -> str:
        if program in _BUILTINS:
            return ""
        if "/" not in program:
            return "" if self._which(program) else f"there is no program {quoted(program)} on PATH"
        if (shape.moves and program[0] != "/") or self._is_there(program):
            return ""
        return f"there is no file {quoted(program)}, and no step creates it"

    def _which(self, program: str) -> str:
        # A relative folder on PATH is read from where the command runs, not from the daemon's.
        for folder in [""] if "/" in program else self._folders:
            found = os.path.join(self._inventory.workspace, folder, program)
            if os.path.isfile(found) and os.access(found, os.X_OK):
                return found
        return ""

    def _is_there(self, typed: str) -> bool:
        inventory = self._inventory
        path = inventory.spelled(posixpath.normpath(typed).removeprefix(f"{inventory.workspace}/"))
        on_disk = os.path.exists(os.path.join(inventory.workspace, path))
        return path in inventory.tree or on_disk or covers(self._made, path)

    def _operands(self, spot: Spot, argv: Argv, shape: Shape) -> None:
        name, path = plain_name(argv)[0], posixpath.normpath(argv[0])
        entry = self._inventory.tree.get(path) if "/" in argv[0] and not shape.moves else None
        if entry and entry.kind == "file" and not (entry.mode & 0o111 or covers(self._made, path)):
            self._remarks.warn(spot, f"It may not run: {quoted(argv[0])} is not executable.")
        if name not in _INTERPRETERS or shape.moves:
            return
        options = read_options(argv[1:], "-c -e -m -W -X -o -r", stop=True)
        first = next((given for given in options.given if given[0] in ("-c", "-e", "-m")), None)
        if first is None:
            script = next(iter(options.operands), "-")
            if "." in script and not options.has("-p -E --eval") and not self._is_there(script):
                self._remarks.warn(spot, f"It may not run: there is no file {quoted(script)}.")
        elif name == "python" and first[0] == "-m" and not (shape.doubtful or self._installs):
            module = first[1].partition(".")[0]
            if module and not self._importable(module, self._which(argv[0])):
                lack = f"{quoted(argv[0])} seems to have no module {quoted(module)}"
                self._remarks.warn(spot, f"It may not run: {lack}.")

    def _importable(self, module: str, python: str) -> bool:
        """True also outside a virtual environment, where only running it would tell."""
        prefix = os.path.dirname(os.path.dirname(python))
        if module in sys.stdlib_module_names or not os.path.isfile(f"{prefix}/pyvenv.cfg"):
            return True
        if glob.glob(f"{glob.escape(prefix)}/lib*/*/site-packages/{glob.escape(module)}*"):
            return True
        paths = (*self._inventory.files, *self._made)
        return any(f"/{module}/" in f"/{path.removesuffix('.py')}/" for path in paths)


def _may_be_installed(argv: Argv) -> bool:
    return "/" in argv[0] or argv[0].islower()
