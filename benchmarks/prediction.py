"""The Brier score of predicted risks on the attribution sessions, beside the base rate's."""

import asyncio
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import mean

from benchmarks.attribution.__main__ import Ticket, schedule
from benchmarks.attribution.cases import UNINSTALL
from benchmarks.attribution.sessions import Session, generate
from benchmarks.support.checkouts import REMOVABLE, Checkout, borrow
from benchmarks.support.command import make_parser, positive, prepared, print_table, progress
from knockon.codemap.codemap import CodeMap
from knockon.codemap.imports import Dependents
from knockon.gate.gate import rule_on
from knockon.gate.ruling import GateContext
from knockon.prediction.model import Model
from knockon.prediction.prediction import predict, study, unstudied
from knockon.project.installed import Installed
from knockon.project.project import Project
from knockon.schemas.calls import Draft, Proposal
from knockon.schemas.records import Review
from knockon.schemas.settings.root import Config
from knockon.schemas.tree import Change, Entry
from knockon.workspace.blobs.encoding import digest

_PARTS = 3
_METHOD = """\
Each package is one workspace, and its sessions follow one another. Every edit is given to the
predictor as a whole-file write. The model hears the outcomes only at a session's end, from the
planted truth. The base rate is that of the very edits being scored, so it has hindsight."""


@dataclass(frozen=True, slots=True)
class Example:
    features: tuple[str, ...]
    harmed: bool


@dataclass(frozen=True, slots=True)
class Guess:
    part: int
    harmed: bool
    learnt: float
    untaught: float


class Workspace:
    """One session's tree, in memory."""

    def __init__(self, checkout: Checkout, files: Mapping[str, bytes]) -> None:
        project = Project(checkout.root, Config(), checkout.folder / "scratch")
        interpreter = asyncio.run(project.interpreter())
        self._contents: dict[str, bytes] = {}
        self._codemap = CodeMap(self._contents.__getitem__)
        self._installed = Installed(interpreter, checkout.root)
        tree = {path: self._entry(content) for path, content in files.items()}
        for path in files:
            while path := path.rpartition("/")[0]:
                tree[path] = Entry(kind="folder")
        roots = project.roots_of(interpreter, tree)
        self._dependents = Dependents(tree, roots, self._codemap.outline)
        self._context = GateContext(
            workspace=str(checkout.root),
            home="/home/user",
            state_home="/home/user/state",
        )

    def features(self, proposal: Proposal) -> tuple[str, ...]:
        ruling, codemap = rule_on(proposal, self._context), self._codemap
        self._dependents.catch_up()
        found = (
            study(ruling, self._dependents, codemap.read, self._installed)
            if ruling.writes
            else unstudied(ruling)
        )
        return predict(proposal.tool, ruling, found, Model()).features

    def write(self, files: Mapping[str, bytes]) -> None:
        tree = self._dependents.tree
        self._dependents.advance(
            [Change(path=p, before=tree.get(p), after=self._entry(c)) for p, c in files.items()]
        )

    def _entry(self, content: bytes) -> Entry:
        self._contents[digest(content)] = content
        return Entry(kind="file", blob=digest(content), mode=0o644, size=len(content))


def describe(checkout: Checkout, session: Session) -> Iterator[Example]:
    released = {path: checkout.pristine(path) for path in checkout.files()}
    workspace = Workspace(checkout, released | session.tree(checkout.pristine, 0))
    for position, edit in enumerate(session.edits):
        tree = session.tree(checkout.pristine, position + 1)
        files = {path: tree[path] for path in edit.paths}
        drafts = tuple(Draft(path=path, content=text.decode()) for path, text in files.items())
        proposal = Proposal(tool="edit", drafts=drafts, paths=tuple(files))
        if edit is UNINSTALL:
            proposal = Proposal(tool="shell", command=f"pip uninstall -y {REMOVABLE}")
        is_culprit = position in session.plot.culprits
        if not (is_culprit and session.plot.delivery == "external"):
            yield Example(
                workspace.features(proposal), edit.kind in ("fault", "break") or is_culprit
            )
        workspace.write(files)


def gather(ticket: Ticket, seed: int) -> list[Example]:
    with borrow(ticket.release) as checkout:
        session = generate(checkout, ticket.case, ticket.key(seed), ticket.variant)
        progress(str(ticket))
        return list(describe(checkout, session))


def guesses(sessions: Sequence[Sequence[Example]]) -> Iterator[Guess]:
    model, untaught = Model(), Model()
    for position, examples in enumerate(sessions):
        part = position * _PARTS // len(sessions)
        chances = [model.chance(each.features) for each in examples]
        for each, chance in zip(examples, chances, strict=True):
            yield Guess(part, each.harmed, chance, untaught.chance(each.features))
            model.learn(
                Review(id="", action="", chance=chance, harmed=each.harmed, features=each.features)
            )


def _row(name: str, scored: Sequence[Guess]) -> tuple[object, ...]:
    rate = mean(each.harmed for each in scored)
    base = rate * (1 - rate)
    learnt = mean((each.learnt - each.harmed) ** 2 for each in scored)
    untaught = mean((each.untaught - each.harmed) ** 2 for each in scored)
    scores = (f"{score:.4f}" for score in (base, untaught, learnt))
    harmful = sum(each.harmed for each in scored)
    return (name, len(scored), harmful, *scores, learnt / base if base else "", learnt / untaught)


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--sessions", type=positive, default=120)
    parser.add_argument("--jobs", type=positive, default=1)
    options = parser.parse_args()
    with prepared("Prediction", options) as releases:
        print(_METHOD)
        tickets = schedule(options.sessions, (), releases)
        with ThreadPoolExecutor(options.jobs) as pool:
            sessions = list(pool.map(lambda ticket: gather(ticket, options.seed), tickets))
    groups: dict[str, list[Guess]] = {}
    for release in releases:
        own = [s for ticket, s in zip(tickets, sessions, strict=True) if ticket.release == release]
        groups[release.name] = list(guesses(own))
    everything = [guess for each in groups.values() for guess in each]
    for part in range(_PARTS):
        groups[f"part {part + 1} of {_PARTS}"] = [g for g in everything if g.part == part]
    scores = ("base rate", "untaught", "learning", "over base rate", "over untaught")
    rows = (_row(name, each) for name, each in (groups | {"all": everything}).items() if each)
    print_table(("", "edits", "harmful", *scores), rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
