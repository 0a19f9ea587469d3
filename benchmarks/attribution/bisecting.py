"""The baseline `git bisect run`, over one commit for each edit of a session."""

import re
import shlex
import time
from dataclasses import dataclass

from benchmarks.attribution.sessions import Session
from benchmarks.support.checkouts import Checkout
from benchmarks.support.plain import run_limited, run_pytest

_LIMIT_S = 600
# Bytecode is matched by size and whole seconds, so that of a file just checked out can be stale.
_SCRIPT = """\
git diff --name-only "$(tail -n 1 ../visited)" HEAD -- '*.py' | while read -r path; do
    path=./${{path%.py}}
    rm -f "${{path%/*}}/__pycache__/${{path##*/}}".*.pyc
done
git rev-parse HEAD >> ../visited
.venv/bin/python -m pytest -q -x --tb=no -p no:cacheprovider {tests} > /dev/null 2>&1
code=$?
[ $code -le 1 ] && exit $code
exit 125
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Bisection:
    named: frozenset[int] | None
    """The positions in the first bad commit; `None` if skipped commits hid it."""
    runs: int = 0
    wall_s: float = 0


def bisections(checkout: Checkout, session: Session) -> list[Bisection]:
    """One for each target. They are kept for later runs, so their times are not to be used."""

    def measure() -> object:
        checkout.reset()
        history = History(checkout, session)
        found = map(history.bisect, session.plot.targets)
        return [(None if each.named is None else sorted(each.named), each.runs) for each in found]

    kept = checkout.release.cached(f"bisect-{session.digest}", measure)
    return [
        Bisection(named=None if named is None else frozenset(named), runs=runs)
        for named, runs in kept
    ]


class History:
    """The session as commits. Make it once the daemon has stopped."""

    def __init__(self, checkout: Checkout, session: Session) -> None:
        self._checkout = checkout
        self._session = session
        self._steps = session.steps()
        if session.plot.delivery == "declared-overlap":
            self._steps = [(n,) for step in self._steps for n in step]
        stream: list[bytes] = []
        before: dict[str, bytes] = {}
        for count in (0, *(step[-1] + 1 for step in self._steps)):
            stream.append(b"commit refs/heads/session\ncommitter B <b@example.invalid> 0 +0000\n")
            stream.append(b"data 0\n" + (b"" if count else b"from pristine^0\n"))
            tree = session.tree(checkout.pristine, count)
            for path, content in tree.items() - before.items():
                header = f"M 100644 inline {path}\ndata {len(content)}\n"
                stream.append(header.encode() + content + b"\n")
            before = tree
        checkout.git("fast-import", "--quiet", "--force", stdin=b"".join(stream))
        self._commits = checkout.git("rev-list", "--reverse", "pristine..session").split()

    def bisect(self, test: str) -> Bisection:
        """The good and the bad end are given, and neither they nor the commits are timed."""
        checkout, session = self._checkout, self._session
        good, bad = self._commits[0], self._commits[-1]
        # Someone who saw the test pass by itself would bisect with the tests before it.
        tests = session.args if session.plot.needs_order else [test]
        session.load_dice("bisect")
        if not session.plot.culprits:
            self._visit(good)
            if run_pytest(checkout, tests).failed:
                return Bisection(named=frozenset())
        self._visit(bad)
        run_pytest(checkout, tests)  # Warms the bytecode.
        script, visited = checkout.folder / "bisect.sh", checkout.folder / "visited"
        script.write_text(_SCRIPT.format(tests=shlex.join(tests)))
        visited.write_text(f"{bad}\n")
        checkout.git("bisect", "start", bad, good)
        started = time.perf_counter()
        code, output = run_limited(("git", "bisect", "run", "sh", script), checkout.root, _LIMIT_S)
        wall_s = time.perf_counter() - started
        checkout.git("bisect", "reset")
        runs = len(visited.read_text().split()) - 1
        if found := re.search(r"^(\w{40,}) is the first '?bad'? commit", output, re.MULTILINE):
            named = frozenset(self._steps[self._commits.index(found[1]) - 1])
            return Bisection(named=named, runs=runs, wall_s=wall_s)
        if "only 'skip'ped commits left" not in output:
            raise RuntimeError(f"git bisect ended with {code}:\n{output[-2000:]}")
        return Bisection(named=None, runs=runs, wall_s=wall_s)

    def _visit(self, commit: str) -> None:
        self._checkout.git("checkout", "-qf", "--detach", commit)
        self._checkout.git("clean", "-fdxq", "-e", "/.venv")
