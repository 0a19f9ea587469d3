"""The baseline `pytest --testmon-forceselect -x`, in an environment of its own."""

import time
from collections.abc import Mapping, Sequence

from benchmarks.support.checkouts import Checkout
from benchmarks.support.plain import run_limited

_LIMIT_S = 1800
# testmon crashes on code from a file with no extension, which this test loads as a template.
_CRASHING = {
    "jinja2": ["tests/test_loader.py::TestLoaders::test_filesystem_loader_overlapping_names"],
}


class Testmon:
    def __init__(self, checkout: Checkout, already_failing: Sequence[str]) -> None:
        """Run the whole suite, which fills testmon's database and warms the bytecode."""
        self._checkout = checkout
        # With -x it would stop at these, and never come to the fault.
        left_out = (*already_failing, *_CRASHING.get(checkout.release.name, ()))
        self._deselect = [f"--deselect={test}" for test in left_out]
        for options in (["--testmon-noselect"], ["--testmon-forceselect"]):
            code, output = self._pytest(*options)
            if code not in (0, 5):
                raise RuntimeError(f"The suite fails under testmon:\n{output[-2000:]}")
        self._database = {path: path.read_bytes() for path in checkout.root.glob(".testmondata*")}

    def time(self, files: Mapping[str, bytes]) -> tuple[float, bool]:
        """The command's wall time once `files` are written, and whether a test failed."""
        checkout = self._checkout
        started = time.perf_counter()
        checkout.write(files)
        code, output = self._pytest("--testmon-forceselect", "-x")
        wall_s = time.perf_counter() - started
        checkout.write({path: checkout.pristine(path) for path in files})
        self._rewarm(list(files))
        if code not in (0, 1, 5):
            raise RuntimeError(f"pytest with testmon ended with {code}:\n{output[-2000:]}")
        return wall_s, code == 1

    def _rewarm(self, paths: Sequence[str]) -> None:
        root = self._checkout.root
        run_limited((self._checkout.python, "-m", "py_compile", *paths), root, _LIMIT_S)
        for path in root.glob(".testmondata*"):
            path.unlink()
        for path, content in self._database.items():
            path.write_bytes(content)

    def _pytest(self, *options: str) -> tuple[int | None, str]:
        argv = (str(self._checkout.python), "-m", "pytest", "-q", "--tb=no")
        return run_limited((*argv, *self._deselect, *options), self._checkout.root, _LIMIT_S)
