"""Whether the files and symbols that a plan names are there, and are its to change."""

import re
from collections.abc import Collection, Sequence

from knockon.adaptation.plans.decide.ordering_precedence import Precedence
from knockon.adaptation.plans.file.faults import Remarks, Spot, quoted
from knockon.adaptation.plans.file.workspace_facts import Inventory
from knockon.adaptation.plans.scope import breach, breaches, covers, is_pattern, overlap
from knockon.schemas.plans import Contract, Step

MAX_WILDCARDS = 6
"""Matching takes time by the power of their number."""


def is_sound(spot: Spot, remarks: Remarks) -> bool:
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


class Claims:
    def __init__(
        self,
        contract: Contract,
        steps: Sequence[Step],
        inventory: Inventory,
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
                self._remarks.warn(Spot("", "off_limits", entry), message)

    def check(self, step: Step) -> None:
        for entry in step.touches:
            spot = Spot(step.id, "creates" if entry in step.creates else "touches", entry)
            if why := self._trespass(entry):
                self._remarks.fault(spot, f"{why}. Drop it from the step, or change the contract.")
            if step.id not in self._finished and not self._is_settled(entry):
                self._file(step, spot)
        for symbol in () if step.id in self._finished else step.symbols:
            if not self._is_settled(symbol.partition("::")[0]):
                self._symbol(step, Spot(step.id, "symbols", symbol))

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
                    Spot(step.id, "run"),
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

    def _trespass(self, entry: str) -> str:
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

    def _file(self, step: Step, spot: Spot) -> None:
        entry, inventory = spot.entry, self._inventory
        if not inventory.exists(entry):
            if not self._awaited(step, spot, entry):
                self._missing(spot, entry)
        elif entry in step.creates and not is_pattern(entry):
            self._remarks.warn(spot, f"{quoted(entry)} exists already. The step may be obsolete.")

    def _symbol(self, step: Step, spot: Spot) -> None:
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

    def _missing(self, spot: Spot, path: str) -> None:
        if is_pattern(path):
            what = f"{quoted(path)} matches no file."
        else:
            near = self._remarks.suggest(path, self._inventory.neighbours(path))
            what = f"{quoted(path)} does not exist.{near}"
        self._remarks.fault(spot, f"{what} If it is new, list it under `creates`.")

    def _awaited(self, step: Step, spot: Spot, entry: str) -> bool:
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
