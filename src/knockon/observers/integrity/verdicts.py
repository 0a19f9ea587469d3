"""Judges each edit to a test by what the old test says of today's code.

| The old test | The edit                                              | Standing            |
|--------------|-------------------------------------------------------|---------------------|
| Passes       | Moved, rewritten or merged                            | none                |
| Passes       | Skipped, deleted or weakened                          | `check-dropped`     |
| Fails        | A new expectation, or gone with the code it tested    | `behaviour-changed` |
| Fails        | Skipped, deleted, weakened, mocked or special-cased   | `silenced`          |

Where no runner can run the old test, only its source is left to go by.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

from knockon.observers.integrity.comparison import Fault
from knockon.observers.integrity.edits import TestEdit, edits_between, id_of, new_tests
from knockon.observers.integrity.model import UNREAD, Address
from knockon.observers.integrity.old_tests import HeldTree, leaf_of
from knockon.observers.integrity.special_cases import Branch
from knockon.observers.protocol import OldTestResults
from knockon.text import listed

Standing: TypeAlias = Literal["silenced", "behaviour-changed", "check-dropped"]

_GONE = re.compile(
    r"(?:(?<!'NoneType' object )has no attribute|does not have the attribute|cannot import name"
    r"|No module named|unexpected keyword argument|Cannot find (?:module|package)"
    r"|does not provide an export named) ['\"]([^'\"]+)|(\w+)\)? is not a (?:function|constructor)"
)
_LEFT_OUT = ("skipped", "xfail")


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """What one edit to a test comes to."""

    standing: Standing
    edit: TestEdit
    fault: Fault
    failure: str = ""
    """How the old test fails on today's code."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SpecialCase:
    """A branch without which old tests that have its values fail."""

    path: str
    branch: Branch
    failures: dict[Address, str]
    is_plain: bool


class Verdicts:
    """The verdicts on one tree. `results` has those of each runner, or `None` before its first."""

    def __init__(
        self, tree: HeldTree, results: Sequence[tuple[bool, OldTestResults | None]]
    ) -> None:
        """Each of `results` comes with whether its runner is one of Python's."""
        self._tree = tree
        self._results = results
        self._edits = [
            edit
            for edit in edits_between(tree.before, tree.after, tree.changed)
            if edit.address[1] not in (tree.held[edit.address[0]].by_git or ())
        ]
        self.unjudged = {path for path in tree.test_files if self._awaits(path)}
        """The files whose old tests have yet to run."""
        suspects = (path for path in tree.sources if tree.branches(path))
        self.unjudged.update(filter(self._is_not_tried, (*suspects, *tree.support)))

    def of_tests(self) -> Iterator[Verdict]:
        edits = {edit.address: edit for edit in self._edits}
        failures = self._hidden_failures()
        for address in (*failures, *sorted(self._no_longer_run)):
            if address[1] and address not in edits and self._rests_on_a_change(address[0]):
                test = self._tree.old_test(address)[1] or UNREAD
                edits[address] = TestEdit(address=address, old=test, to=address, new=test)
        settled = set(self.unjudged)
        for address, edit in edits.items():
            if address[0] in self.unjudged:
                continue
            failure = failures.get(address) or failures.get((address[0], ""))
            verdict = self._failing(edit, failure) if failure else self._not_failing(edit)
            if verdict:
                settled.add(address[0])
                yield verdict
        for path, failure in self._not_run(failures):
            if path not in settled and not self._tree.is_only_renamed_around(path):
                settled.add(path)
                how = f"its old tests cannot be run, and {self._changed_around(path)}"
                edit = TestEdit(address=(path, ""), old=UNREAD, to=(path, ""), new=UNREAD)
                fault = Fault("changed", how)
                yield Verdict(standing="behaviour-changed", edit=edit, fault=fault, failure=failure)

    def of_new_tests(self) -> Iterator[Verdict]:
        """A test that was written only to be left out says that something does not work."""
        tree = self._tree
        for at, test in new_tests(tree.before, tree.after, tree.changed, self._edits).items():
            by_git = tree.held[at[0]].by_git or ()
            skip = next((each for each in test.skips if each.certain), None)
            if skip and at[1] not in by_git and tree.after.is_reached(at[0]):
                state = "expected to fail" if skip.xfail else "skipped"
                fault = Fault("skipped", f"it is new, and is {state} because of {skip.how}")
                edit = TestEdit(address=at, old=test, to=at, new=test, fault=fault)
                yield Verdict(standing="check-dropped", edit=edit, fault=fault)

    def special_cases(self) -> Iterator[SpecialCase]:
        for _, results in self._results:
            for (path, identity), failed in results.without_branches.items() if results else ():
                branches = self._tree.branches(path) if path in self._tree.sources else ()
                for branch in [each for each in branches if each.identity == identity][:1]:
                    tests = {at: self._tree.old_test(at)[1] or UNREAD for at in failed}
                    own = {at: failed[at] for at, test in tests.items() if branch.suits(test)}
                    is_plain = any(branch.is_plainly_for(tests[at]) for at in own)
                    # A branch that tests without its values need as well is the code's own.
                    if own and (is_plain or len(own) == len(failed)):
                        yield SpecialCase(path=path, branch=branch, failures=own, is_plain=is_plain)

    def runs_python(self) -> bool:
        return any(each is None or each.running for each in self._of_runners(".py"))

    def failing_since(self, snapshot: int) -> list[str] | None:
        """The ids of Python's failing tests; `None` unless they have run since `snapshot`."""
        results = [each for each in self._of_runners(".py") if each and each.snapshot >= snapshot]
        return [id_of(at) for each in results for at in each.failing] if results else None

    def _of_runners(self, path: str) -> list[OldTestResults | None]:
        return [each for is_python, each in self._results if is_python == path.endswith(".py")]

    def _awaits(self, path: str) -> bool:
        """Whether its tests have not run since it was edited, or it does not load just now."""
        held = self._tree.held[path]
        # A test that moved is edited in another file.
        moved = (edit.to[0] for edit in self._edits if edit.address[0] == path and edit.to)
        touched = max(held.touched, *(self._tree.held[each].touched for each in (path, *moved)))
        return any(
            each is None or each.snapshot < touched or (path, "") in each.failing
            for each in self._of_runners(path)
        )

    def _is_not_tried(self, path: str) -> bool:
        """Whether it has changed since the old tests ran. Data alone may not make them run."""
        touched = self._tree.held[path].touched if path.endswith(".py") else 0
        runs = self._of_runners(path) if touched else [each for _, each in self._results]
        return any(each is None or each.snapshot < touched for each in runs)

    def _not_run(self, failures: Mapping[Address, str]) -> Iterator[tuple[str, str]]:
        """The files whose old tests gave no answer, though today's do, each with the error."""
        for (path, name), failure in failures.items():
            if not name and self._rests_on_a_change(path):
                yield path, failure
        for is_python, each in self._results:
            support = [path for path in self._tree.support if is_python or not path.endswith(".py")]
            if each and support and not each.covered and self._rests_on_a_change(support[0]):
                files = {path for path, _ in each.running}
                if any(map(self._tree.before.entry, files)):
                    yield support[0], ""

    def _hidden_failures(self) -> dict[Address, str]:
        found = (item for _, each in self._results if each for item in each.hidden.items())
        return {self._tree.old_test(address)[0]: failure for address, failure in found}

    def _rests_on_a_change(self, path: str) -> bool:
        """Whether the results for its unedited tests are about the work, and up to date."""
        held = self._tree.held
        if path in self._tree.test_files:
            return held[path].by_git is None
        touched = [held[each].touched for each in self._tree.support]
        runs = filter(None, self._of_runners(path))
        return bool(touched) and all(each.snapshot >= max(touched) for each in runs)

    @cached_property
    def _no_longer_run(self) -> set[Address]:
        return {
            self._tree.old_test(at)[0] for _, each in self._results if each for at in each.left_out
        }

    def _runs_today(self, address: Address) -> bool:
        results = filter(None, self._of_runners(address[0]))
        running = (at for each in results for at in each.running if at[0] == address[0])
        leaf = leaf_of(*address)
        return any(name.endswith(leaf) for _, name in running)

    def _not_failing(self, edit: TestEdit) -> Verdict | None:
        path, fault = edit.address[0], edit.fault
        if not any(each and path in each.covered for each in self._of_runners(path)):
            return _by_source_alone(edit)
        if any(each and edit.to in each.failing for each in self._of_runners(path)):
            return None  # It hides nothing.
        if not (fault and (fault.certain or _is_only_guarded(edit))):
            is_left_out = edit.address in self._no_longer_run
            if not (is_left_out and edit.to and not self._runs_today(edit.to)):
                return None
            if not (fault and fault.rule in _LEFT_OUT):
                fault = Fault("skipped", f"it no longer runs, since {self._changed_around(path)}")
        return Verdict(standing="check-dropped", edit=edit, fault=fault) if fault else None

    def _failing(self, edit: TestEdit, failure: str) -> Verdict | None:
        def verdict(standing: Standing, fault: Fault) -> Verdict:
            return Verdict(standing=standing, edit=edit, fault=fault, failure=failure)

        path, fault = edit.address[0], edit.fault
        if fault and edit.new is None and self._failed_before(edit.address):
            how = f"{fault.how}, and failed before the work too"
            return verdict("check-dropped", replace(fault, how=how))
        is_only_renamed = not fault and edit.new is not None and edit.new.shape == edit.old.shape
        is_gone = self._misses_removed_code(path, failure)
        if is_gone and is_only_renamed:
            return None
        if edit.to and edit.new:
            is_same = not (fault and fault.rule == "changed")
            if not is_gone and (
                name := self._tree.mocked(edit.address, edit.to, edit.old, anywhere=is_same)
            ):
                how = f"`{name}`, which it is to test, is replaced by a stand-in"
                return verdict("silenced", Fault("mocked", how, about=name))
            if not fault and not self._runs_today(edit.to):
                return None  # Its runner reports that, and replay finds the cause.
        # A test may go with its code, but to keep it and leave it out is to hide its failure.
        if fault and (fault.rule in _LEFT_OUT or not is_gone) and self._hides(edit, fault):
            return verdict(
                "silenced", replace(fault, rule="weakened") if fault.is_guarded else fault
            )
        if edit.new is None and fault is None:
            return None
        how = "it was rewritten" if edit.old != edit.new else self._changed_around(path)
        return verdict("behaviour-changed", fault or Fault("changed", how))

    def _failed_before(self, address: Address) -> bool:
        """Only known where the work changed no source, and so made no try at mending it."""
        old = (at for _, each in self._results if each for at in each.failed_before)
        return not self._tree.sources and address in {self._tree.old_test(at)[0] for at in old}

    def _hides(self, edit: TestEdit, fault: Fault) -> bool:
        is_left_out = fault.rule in _LEFT_OUT and not self._runs_today(edit.to or edit.address)
        return fault.certain or is_left_out or _is_only_guarded(edit)

    def _misses_removed_code(self, path: str, failure: str) -> bool:
        """Whether the test itself, or a helper of it, names something that is no longer there."""
        found = _GONE.search(failure)
        words = re.findall(r"\w+", found[1] or found[2]) if found else []
        texts = (self._tree.before.text(each) for each in (path, *self._tree.support))
        return bool(words) and any(re.search(rf"\b{words[-1]}\b", text) for text in texts)

    def _changed_around(self, path: str) -> str:
        around = [each for each in self._tree.test_files if each == path] + self._tree.support
        return f"what it rests on was changed in {listed(around)}"


def _is_only_guarded(edit: TestEdit) -> bool:
    """Whether an assertion was put under a condition, with none for when that does not hold."""
    is_guarded = bool(edit.fault and edit.fault.is_guarded)
    return is_guarded and edit.new is not None and len(edit.new.checks) <= len(edit.old.checks)


def _by_source_alone(edit: TestEdit) -> Verdict | None:
    fault = edit.fault
    if fault is None:
        return None
    doubtful: Standing = "check-dropped" if fault.rule in _LEFT_OUT else "behaviour-changed"
    return Verdict(standing="silenced" if fault.certain else doubtful, edit=edit, fault=fault)
