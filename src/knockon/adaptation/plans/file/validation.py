"""Checks a plan's files, symbols and commands against the workspace, without running any."""

import glob
import os
import posixpath
import re
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from knockon.adaptation.plans.decide.ordering import Order, Precedence, better_order
from knockon.adaptation.plans.file.commands import (
    Shape,
    calls_in,
    installs,
    is_prose,
    outlives_copy,
    shape_of,
)
from knockon.adaptation.plans.file.faults import Fault, PlanKey, Remarks, quoted
from knockon.adaptation.plans.file.reading import Written, read_into
from knockon.adaptation.plans.file.workspace_facts import MissedDependent, PlanImpact, TreeIndex
from knockon.adaptation.plans.scope import breach, breaches, covers, is_pattern, overlap
from knockon.codemap.imports import Dependents
from knockon.gate.gate import rule_on
from knockon.gate.ruling import GateContext, Ruling
from knockon.schemas.calls import Proposal
from knockon.schemas.plans import Contract, Footing, Step
from knockon.shell.model import Argv
from knockon.shell.options import read_options
from knockon.shell.wrappers import plain_name

MAX_WILDCARDS = 6
"""Matching takes time by the power of their number."""

_BUILTINS = frozenset(
    """. : [ alias bg break builtin cd command continue declare echo eval exec exit export false
    fg getopts hash jobs kill let local mapfile popd printf pushd pwd read readonly return set shift
    shopt source test time times trap true type ulimit umask unalias unset wait
    """.split()  # noqa: SIM905
)
_INTERPRETERS = frozenset({"python", "node", "ruby", "perl", "sh", "bash"})
_REMEDY = "Give a shell command that exits with 0 when it holds."


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkspaceView:
    """The workspace as it is. None of it may change during `vet`."""

    dependents: Dependents
    """Caught up with its tree, which is the workspace's."""
    read: Callable[[str], bytes]
    """By blob."""
    context: GateContext
    path: str
    """The PATH that commands get."""
    risk: Callable[[str, Sequence[str]], float]
    """The chance that a command which writes these paths causes a finding."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Vetted:
    """What validation made of a plan."""

    written: Written | None = None
    """`None` if there is any fault. Its steps have their footing, and respect `after`."""
    faults: tuple[Fault, ...] = ()
    warnings: tuple[Fault, ...] = ()
    forgotten: tuple[MissedDependent, ...] = ()
    order: Order | None = None
    """A proposal, which `written` does not follow."""


def vet(
    text: str,
    site: WorkspaceView,
    *,
    driver: Literal["run", "agent"],
    finished: Collection[str] = (),
) -> Vetted:
    """Finds every fault at once. Runs no command, and may be called from any thread.

    `finished` names steps that an earlier run carried out, so that their files may have gone.
    """
    remarks = Remarks()
    written = read_into(text, remarks)
    if written is None:
        return Vetted(faults=tuple(remarks.faults))
    inventory = TreeIndex(site.dependents.tree, site.context, site.dependents.outline, site.read)

    def sound(key: str, patterns: Sequence[str]) -> tuple[str, ...]:
        return tuple(each for each in patterns if is_sound(PlanKey("", key, each), remarks))

    contract = replace(written.contract, scope=sound("scope", written.contract.scope))
    contract = replace(contract, off_limits=sound("off_limits", contract.off_limits))
    steps = [_respelled(step, inventory, remarks) for step in written.steps]
    created = [path for step in steps for path in step.touches if path not in inventory.tree]
    impact = PlanImpact(inventory, site.dependents, created)
    rulings = {step.id: _ruling(step.run, site) for step in steps if step.run}
    changes = {name: _lasting(ruling, inventory) for name, ruling in rulings.items()}
    steps = [
        _with_footing(step, rulings.get(step.id), changes.get(step.id, ()), site, inventory, impact)
        for step in steps
    ]
    made = [path for step in steps for path in (*step.touches, *changes.get(step.id, ()))]

    precedence = Precedence(steps, remarks)
    paths = PathChecker(contract, steps, inventory, precedence, remarks, finished=finished)
    adds = any(installs(c) for s in steps if s.in_place for c in calls_in(s.run, site.context))
    commands = CommandChecker(inventory, remarks, path=site.path, made=made, installs=adds)
    paths.check_off_limits()
    for spot, command in _checks(contract, steps):
        ruling = _ruling(command, site) if commands.check(spot, command) else None
        if ruling and ruling.decision != "allow":
            remarks.fault(spot, f"A check runs unasked, so it must be harmless. {ruling.reason}")
    for step in steps:
        paths.check(step)
        spot = PlanKey(step.id, "run")
        if step.run and commands.run(spot, step.run, finished=step.id in finished):
            removed = {d.path for d in rulings[step.id].drafts if d.delete or d.moved_to}
            paths.check_writes(step, changes[step.id], removed)
            _note_ruling(spot, rulings[step.id], remarks, finished=step.id in finished)
        elif not step.run and driver == "run" and spot not in remarks.unread:
            remarks.fault(
                spot,
                "It is missing, so the step is an agent's. Give it a command, or use "
                "`knockon plan load` to govern an attached agent.",
            )

    ordered = () if remarks.faults else tuple(precedence.in_order())
    return Vetted(
        written=Written(contract, ordered) if ordered else None,
        faults=tuple(remarks.faults),
        warnings=tuple(remarks.warnings),
        forgotten=impact.forgotten([s for s in steps if s.id not in finished], tuple(made)),
        order=better_order([replace(s, state="done") if s.id in finished else s for s in ordered]),
    )


def _respelled(step: Step, inventory: TreeIndex, remarks: Remarks) -> Step:
    """With paths as the tree spells them, and without patterns that cannot be matched."""

    def usable(key: str, entries: Sequence[str]) -> tuple[str, ...]:
        kept: dict[str, None] = {}
        for entry in entries:
            spot = PlanKey(step.id, "creates" if entry in step.creates else key, entry)
            spelled = inventory.spelled(entry)
            remarks.lines.setdefault(spot._replace(entry=spelled), remarks.lines.get(spot))
            if is_sound(spot, remarks):
                kept[spelled] = None
        return tuple(kept)

    return replace(
        step,
        creates=usable("creates", step.creates),
        touches=usable("touches", step.touches),
        symbols=usable("symbols", step.symbols),
    )


def _checks(contract: Contract, steps: Sequence[Step]) -> list[tuple[PlanKey, str]]:
    return [
        *((PlanKey("", "acceptance", command), command) for command in contract.acceptance),
        *((PlanKey("", "invariants", command), command) for command in contract.invariants),
        *((PlanKey(step.id, "done_when"), step.done_when) for step in steps if step.done_when),
    ]


def _ruling(command: str, site: WorkspaceView) -> Ruling:
    return rule_on(Proposal(tool="exec", command=command), site.context)


def _note_ruling(spot: PlanKey, ruling: Ruling, remarks: Remarks, *, finished: bool) -> None:
    if ruling.decision == "deny":
        remarks.fault(spot, f"The gate denies it. {ruling.reason} Change the command.")
    elif ruling.decision == "ask" and not finished:
        remarks.warn(spot, f"The plan will pause here for approval. {ruling.reason}")


def _lasting(ruling: Ruling, inventory: TreeIndex) -> tuple[str, ...]:
    """What a command plainly changes, but for files that it only makes in passing."""
    gone: set[str] = set()
    for draft in ruling.drafts:
        gone -= {draft.path, draft.moved_to}
        if (draft.delete or draft.moved_to) and not inventory.exists(draft.path):
            gone.add(draft.path)
    return tuple(path for path in ruling.writes if path not in gone)


def _with_footing(
    step: Step,
    ruling: Ruling | None,
    changes: tuple[str, ...],
    site: WorkspaceView,
    inventory: TreeIndex,
    impact: PlanImpact,
) -> Step:
    writes = step.touches or changes
    footing = Footing(
        writes=writes,
        opaque=not step.touches and (ruling is None or ruling.opaque),
        uses=impact.uses(writes),
        reach=impact.reach(writes),
        risk=site.risk(step.run, writes),
        hazard=ruling.reason if ruling and ruling.decision == "ask" else "",
    )
    unseen = any(map(inventory.unprotected, (*step.touches, *changes)))
    lost_in_copy = ruling is not None and (unseen or outlives_copy(step.run, site.context))
    return replace(step, footing=footing, in_place=step.in_place or lost_in_copy)


def is_sound(spot: PlanKey, remarks: Remarks) -> bool:
    """Whether the path or pattern there can be matched. If not, that is a fault."""
    path = spot.entry.partition("::")[0]
    if flaw := _flaw(path):
        remarks.fault(spot, f"{quoted(path)} is a bad pattern: {flaw}.")
    return not flaw


def _flaw(entry: str) -> str:
    if entry.startswith("!"):
        return "`!` does not exclude here, so list exceptions under `off_limits`"
    if re.search(r"\{[^{},]*,[^{}]*\}", entry):
        return "braces are not expanded, so list each alternative"
    if re.search(r"\\(?![\[\]*?\\])", entry) and "/" not in entry:
        return "separate folders with `/`"
    if len(re.findall(r"\*+", entry)) > MAX_WILDCARDS:
        return f"it has more than {MAX_WILDCARDS} wildcards, so use fewer"
    try:
        covers((entry,), "")
    except (ValueError, re.error):
        return "check its brackets and backslashes"
    return ""


class PathChecker:
    """The check that the files and symbols which a step names exist, and are in scope."""

    def __init__(
        self,
        contract: Contract,
        steps: Sequence[Step],
        inventory: TreeIndex,
        precedence: Precedence,
        remarks: Remarks,
        *,
        finished: Collection[str],
    ) -> None:
        self._contract, self._inventory = contract, inventory
        self._precedence, self._remarks, self._finished = precedence, remarks, finished
        self._makers = [step for step in steps if step.creates]
        self._settled = [
            path for step in steps if step.id in finished for path in step.footing.writes
        ]

    def check_off_limits(self) -> None:
        """A misspelt entry protects nothing."""
        for entry in self._contract.off_limits:
            stem = re.split(r"/?[^/]*[*?\[]", entry)[0]
            if not stem or self._inventory.exists(self._inventory.spelled(stem)):
                continue
            if near := self._remarks.suggest(stem, self._inventory.neighbours(stem)):
                message = f"{quoted(entry)} matches nothing.{near}"
                self._remarks.warn(PlanKey("", "off_limits", entry), message)

    def check(self, step: Step) -> None:
        for entry in step.touches:
            spot = PlanKey(step.id, "creates" if entry in step.creates else "touches", entry)
            if why := self._why_out_of_scope(entry):
                self._remarks.fault(spot, f"{why}. Drop it from the step, or change the contract.")
            if step.id not in self._finished and not self._is_settled(entry):
                self._file(step, spot)
        for symbol in () if step.id in self._finished else step.symbols:
            if not self._is_settled(symbol.partition("::")[0]):
                self._symbol(step, PlanKey(step.id, "symbols", symbol))

    def check_writes(self, step: Step, paths: Sequence[str], removed: Collection[str]) -> None:
        """For what its command plainly changes, and those of them that it deletes or moves."""
        contract, inventory = self._contract, self._inventory
        for path in paths if contract.scope else ():
            files = inventory.matching(path)
            if path in step.touches:
                continue
            if files and (path in removed or files == [path]):
                wrong = breaches(contract, files)[:1]
            elif inventory.unprotected(path) or self._partly_in_scope(path):
                wrong = [each for each in (path, f"{path}/*") if covers(contract.off_limits, each)]
            else:
                wrong = breaches(contract, [path])
            if wrong:
                self._remarks.fault(
                    PlanKey(step.id, "run"),
                    f"It changes {quoted(wrong[0])}, which {breach(contract, wrong[0])}. "
                    "Change the command or the contract.",
                )

    def _partly_in_scope(self, folder: str) -> bool:
        scope = self._contract.scope
        if any(entry.startswith(f"{folder}/") for entry in scope):
            return True
        if "." not in folder.rpartition("/")[2] and overlap(scope, [f"{folder}/**"]):
            return True
        return any(covers(scope, path) for path in self._inventory.matching(folder))

    def _why_out_of_scope(self, entry: str) -> str:
        contract, files = self._contract, self._inventory.matching(entry)
        if not contract.scope:
            return ""
        if not files and not covers(contract.off_limits, f"{entry}/*"):
            if covers(contract.scope, f"{entry}/*"):
                return ""
            if is_pattern(entry) and overlap(contract.scope, [entry]):
                return ""
        wrong = breaches(contract, files or [entry])
        if not wrong:
            return ""
        why = breach(contract, wrong[0])
        if wrong == [entry]:
            return f"{quoted(entry)} {why}"
        more = f" (and {len(wrong) - 1} more)" if wrong[1:] else ""
        return f"{quoted(entry)} takes in {quoted(wrong[0])}{more}, which {why}"

    def _is_settled(self, entry: str) -> bool:
        return bool(self._settled) and overlap(self._settled, [entry])

    def _file(self, step: Step, spot: PlanKey) -> None:
        entry, inventory = spot.entry, self._inventory
        if not inventory.exists(entry):
            if not self._awaited(step, spot, entry):
                self._missing(spot, entry)
        elif entry in step.creates and not is_pattern(entry):
            self._remarks.warn(spot, f"{quoted(entry)} exists already. The step may be obsolete.")

    def _symbol(self, step: Step, spot: PlanKey) -> None:
        inventory = self._inventory
        path, _, name = spot.entry.partition("::")
        there = inventory.exists(path)
        if (there and inventory.defines(path, name)) or self._awaited(step, spot, spot.entry):
            return
        if not there:
            self._missing(spot, path)
            return
        near = self._remarks.suggest(name, inventory.names(path))
        self._remarks.fault(
            spot,
            f"{quoted(path)} has no {quoted(name)}.{near} If it is new, list "
            f"{quoted(spot.entry)} under `creates` of the step that adds it.",
        )

    def _missing(self, spot: PlanKey, path: str) -> None:
        if is_pattern(path):
            what = f"{quoted(path)} matches no file."
        else:
            near = self._remarks.suggest(path, self._inventory.neighbours(path))
            what = f"{quoted(path)} does not exist.{near}"
        self._remarks.fault(spot, f"{what} If it is new, list it under `creates`.")

    def _awaited(self, step: Step, spot: PlanKey, entry: str) -> bool:
        """Whether some step creates it. It is a warning if this one does not wait for that."""
        if _creates(step, entry):
            return True
        makers = [maker.id for maker in self._makers if _creates(maker, entry)]
        if makers and not any(self._precedence.follows(step.id, maker) for maker in makers):
            self._remarks.warn(
                spot,
                f"{quoted(entry)} is created by step {quoted(makers[0])}. Add that to `after`.",
            )
        return bool(makers)


def _creates(step: Step, entry: str) -> bool:
    path, _, name = entry.partition("::")
    if entry in step.creates or covers(step.creates, path):
        return True
    if name:
        return any(entry.startswith(f"{new}.") for new in step.creates if "::" in new)
    files = (new.partition("::")[0] for new in step.creates)
    if is_pattern(path):
        return any(covers((path,), new) for new in files)
    return any(f"{new}/".startswith(f"{path}/") for new in files)


class CommandChecker:
    """The check that a command parses, and that its programs and scripts exist."""

    def __init__(
        self,
        inventory: TreeIndex,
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

    def check(self, spot: PlanKey, text: str) -> bool:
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
        if shape.cannot_fail:
            warning = f"{quoted(text)} cannot fail, so it measures nothing."
            self._remarks.warn(spot, warning, "cannot-fail")
        return not shape.flaw

    def run(self, spot: PlanKey, text: str, *, finished: bool) -> bool:
        """Vet a step's own command. False if it is no command at all."""
        shape = self._parsed(spot, text)
        for argv in () if finished else shape.calls:
            if lack := self._lack(argv[0], shape):
                self._remarks.warn(spot, f"It may not run: {lack}.")
            else:
                self._operands(spot, argv, shape)
        return not shape.flaw

    def _parsed(self, spot: PlanKey, text: str) -> Shape:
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

    def _operands(self, spot: PlanKey, argv: Argv, shape: Shape) -> None:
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
