"""The tests that a session has to keep running, and which of them a run has lost. Pure.

A test that is absent may only have another id now. `successors.py` decides that.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from knockon.runtime.checking.successors import Edits, Successors, family_of
from knockon.schemas.observations import (
    UNHANDLED,
    VANISHED,
    Answer,
    Observation,
    Sighting,
    TestKey,
    fingerprint,
)
from knockon.text import counted, listed

_WHOLE_FILE = fingerprint("")
_MAX_APART = 5
"""More tests of one file than this, lost in one run, make one finding."""
_MAX_PROBED = 20
_MAX_HIDDEN = 1000

Names = Mapping[TestKey, str]
"""Tests, each with its name less its parameters."""


@dataclass(frozen=True, slots=True, kw_only=True)
class MissingTest:
    """A test that is owed, and did not run."""

    path: str
    gist: str
    group: str
    """Its name, or that of the first of many that went with it. A group makes one finding."""
    removed: bool = False
    """Its definition was taken out of the source."""
    left_to_integrity: bool = False
    """Reading the source tells better than a run whether it lives on in another test."""

    @property
    def key(self) -> TestKey:
        return (self.path, self.gist)


@dataclass(frozen=True, slots=True, kw_only=True)
class Roster:
    """One observer's tests as of its last whole run. The names of its fields are stored."""

    owed: dict[str, dict[str, str]] = field(default_factory=dict)
    """By path and gist, the names of those that ran at the baseline, or took the place of one."""
    own: dict[str, dict[str, str]] = field(default_factory=dict)
    """Those that were written since. They may go again."""
    missing: tuple[MissingTest, ...] = ()
    excused: tuple[TestKey, ...] = ()
    """Those that were let go, as with another branch. One that runs again is owed again."""

    @classmethod
    def of(cls, observation: Observation) -> "Roster":
        return cls(owed=_by_path(tests_that_ran(observation)))

    def for_new_session(self) -> "Roster":
        """What the last session wrote is part of this one's baseline."""
        owed = _by_path(_flat(self.owed) | _flat(self.own))
        everything = Roster(owed=owed, missing=self.missing)
        return everything.without(each for each in self.missing if each.left_to_integrity)

    def without(self, tests: Iterable[MissingTest]) -> "Roster":
        keys = {each.key for each in tests}
        if not keys:
            return self
        owed = {key: name for key, name in _flat(self.owed).items() if key not in keys}
        missing = tuple(each for each in self.missing if each.key not in keys)
        excused = tuple(sorted(keys.union(self.excused)))
        return replace(self, owed=_by_path(owed), missing=missing, excused=excused)

    def behind(self, sightings: Iterable[Sighting]) -> list[MissingTest]:
        """The missing tests that these sightings are about."""
        groups = {(each.path, each.gist) for each in sightings if each.rule == VANISHED}
        return [each for each in self.missing if (each.path, _identity(each.group)) in groups]

    def name(self, test: MissingTest) -> str:
        return self.owed[test.path][test.gist]

    def unjudged(self, observation: Observation) -> set[TestKey]:
        """Those that the run could not get at, for a reason that it reports by itself."""
        closed = {p for p in observation.unchecked if (p, _WHOLE_FILE) not in observation.not_run}
        keys = {(path, gist) for path in closed for gist in self.owed.get(path, ())}
        for sighting in observation.sightings:
            if sighting.symptoms:  # The command failed as a whole, and may have stopped there.
                keys.update(_flat(self.owed))
            elif sighting.rule in ("collection", UNHANDLED) and sighting.part:
                groups = (f"{sighting.part}::", f"{sighting.part} > ")
                tests = self.owed.get(sighting.path, {}).items()
                keys.update(
                    (sighting.path, gist) for gist, name in tests if name.startswith(groups)
                )
        return keys

    def after(
        self,
        observation: Observation,
        edits: Edits,
        *,
        unjudged: Set[TestKey],
        failing: Set[TestKey],
    ) -> "Roster":
        """The roster after a whole run. `failing` are the tests that failed before it."""
        ran, owed, own = tests_that_ran(observation), _flat(self.owed), _flat(self.own)
        was_missing = {each.key: each for each in self.missing}
        lost = {key: name for key, name in owed.items() if key not in ran and key not in unjudged}
        absent = {key: name for key, name in lost.items() if not is_skipped(key, observation)}
        spare = {key: name for key, name in ran.items() if key not in owed}
        fresh = {key: name for key, name in spare.items() if key not in own}
        successors = Successors(absent, spare, fresh, edits)
        successors.match(
            survivors={(path, name) for (path, _), name in ran.items()},
            failing={(each.path, each.gist) for each in observation.sightings},
            failed=failing,
            missing=was_missing.keys(),
        )
        for key in successors.succeeded:
            del owed[key], lost[key]
        excused = set(self.excused)
        for key, name in spare.items():
            is_brought = key in fresh and edits.came_by_git(key[0])
            if is_brought or key in successors.taken or key in excused:
                owed[key] = name

        # A test may be rewritten into one that never runs, which only a run can show.
        is_stillborn = not spare and any(edits.has(path) for path, _ in observation.not_run)
        missing = [each for key, each in was_missing.items() if key in unjudged and key not in ran]
        groups = _groups({key: name for key, name in lost.items() if key not in was_missing})
        for key, name in lost.items():
            removed = key in absent and edits.removed(key[0], name)
            if key not in was_missing:
                missing.append(
                    MissingTest(
                        path=key[0],
                        gist=key[1],
                        group=groups.get(key[0], name),
                        removed=removed,
                        left_to_integrity=removed and edits.is_read(key[0]) and not is_stillborn,
                    )
                )
            elif removed and edits.came_by_git(key[0]):
                del owed[key]  # This branch does not have it.
            elif key in absent:
                missing.append(was_missing[key])
            else:
                missing.append(replace(was_missing[key], removed=False, left_to_integrity=False))
        # A test of the session's own is no newer for a run in which its file did not load.
        unseen = {key: name for key, name in own.items() if key[0] in observation.unchecked}
        own = {key: name for key, name in (unseen | spare).items() if key not in owed}
        return Roster(
            owed=_by_path(owed),
            own=_by_path(own),
            missing=tuple(missing),
            excused=tuple(sorted(excused.union(lost) - owed.keys())),
        )

    def sightings(
        self,
        tests: Iterable[MissingTest],
        observation: Observation,
        hidden: Mapping[TestKey, Collection[str]],
    ) -> list[Sighting]:
        """One for each group. `hidden` has the ids of findings, by test and by earlier sighting."""
        groups: dict[tuple[str, str], list[MissingTest]] = defaultdict(list)
        for test in tests:
            groups[test.path, test.group].append(test)
        return [self._sighting(group, observation, hidden) for group in groups.values()]

    def _sighting(
        self,
        tests: list[MissingTest],
        observation: Observation,
        hidden: Mapping[TestKey, Collection[str]],
    ) -> Sighting:
        first = tests[0]
        path, identity = first.path, _identity(first.group)
        names = list(dict.fromkeys(filter(None, map(self.name, tests))))
        keys = [(path, identity), *(each.key for each in tests)]
        hides = tuple(dict.fromkeys(name for key in keys for name in hidden.get(key, ())))
        if (path, _WHOLE_FILE) in observation.not_run:
            how = "the file skips itself"
        elif all(each.key in observation.not_run for each in tests):
            how = "skipped, deselected or expected to fail"
        elif all(each.removed for each in tests):
            how = "deleted, and no new test stands in"
        else:
            how = "missing from the runner's results"
        verb = "runs" if len(tests) == 1 else "run"
        message = f"{counted(len(tests), 'test')} that ran before no longer {verb}: {how}."
        if hides:
            message += f" That hides {listed(hides)}."
        if len(names) > 1:
            message += f" They are {listed(names)}."
        shown = names[:1] if len(names) == 1 or not path else []
        return Sighting(
            rule=VANISHED,
            code="skipped" if all(is_skipped(t.key, observation) for t in tests) else "absent",
            path=path,
            symbol=first.group.replace("::", "."),
            gist=identity,
            subject="::".join(filter(None, [path, *shown])) or "(unnamed test)",
            message=message,
            detail="\n".join(names),
            severity="high",
            hides=hides[:_MAX_HIDDEN],
            tests=tuple(each.gist for each in tests[:_MAX_PROBED]),
        )


def tests_that_ran(observation: Observation) -> dict[TestKey, str]:
    """Whether they passed or failed, in the runner's order. A plugin may give no names."""
    failed = {
        (each.path, each.gist): each.subject.removeprefix(f"{each.path}::")
        for each in observation.sightings
        if each.rule == "failed"
    }
    if observation.names:
        names = {
            k: n for k, n in observation.names.items() if k in observation.passed or k in failed
        }
    else:
        names = dict.fromkeys(sorted(observation.passed), "") | failed
    return {key: family_of(name) for key, name in names.items()}


def is_skipped(test: TestKey, observation: Observation) -> bool:
    return test in observation.not_run or (test[0], _WHOLE_FILE) in observation.not_run


def questions_for(sighting: Sighting) -> list[Sighting]:
    """What to ask an observer: it knows of no vanished tests, only whether a test fails."""
    if sighting.rule != VANISHED:
        return [sighting]
    return [replace(sighting, rule="failed", symbol="", gist=gist) for gist in sighting.tests]


def answer_for(sighting: Sighting, answers: Sequence[Answer]) -> Answer:
    """From the answers to `questions_for`. Tests have vanished while any of them does not run."""
    if sighting.rule != VANISHED:
        return answers[0]
    for answer in answers:
        if answer.missing or answer.skipped:
            return Answer(presence="present", note=answer.note, runs=answer.runs)
    for answer in answers:
        if answer.presence == "unknown":
            return answer
    return Answer(presence="absent", runs=min(answer.runs for answer in answers))


def _groups(lost: Names) -> dict[str, str]:
    """For each file that has lost many tests, the name of the first."""
    names = {path: list(dict.fromkeys(tests.values())) for path, tests in _by_path(lost).items()}
    return {path: each[0] for path, each in names.items() if len(each) > _MAX_APART}


def _identity(group: str) -> str:
    return fingerprint(f"{VANISHED} {group}")


def _flat(tests: Mapping[str, Mapping[str, str]]) -> dict[TestKey, str]:
    return {(path, gist): name for path, names in tests.items() for gist, name in names.items()}


def _by_path(tests: Names) -> dict[str, dict[str, str]]:
    nested: dict[str, dict[str, str]] = {}
    for (path, gist), name in tests.items():
        nested.setdefault(path, {})[gist] = name
    return nested
