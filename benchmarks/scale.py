"""Twenty clients fill two workspaces' histories, which are then measured by turns."""

import argparse
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import psutil

import knockon
from benchmarks.support.checkouts import run
from benchmarks.support.command import (
    percentile,
    positive,
    print_table,
    progress,
    throwaway_state,
    timed,
)
from knockon.client.connection import Connection
from knockon.client.state_folder import last_daemon

SESSION_LENGTH = 250
TEST = """import importlib


def test_every_part_has_a_value():
    for number in range({clients}):
        assert importlib.import_module(f"part{{number}}").value() >= 0
"""


def module(value: int) -> str:
    return f"def value() -> int:\n    return {value}\n"


class Workspace:
    """Each client has a module of its own. Every other call rewrites it, and the rest read it."""

    def __init__(self, root: Path, clients: int) -> None:
        self.root, self.clients = root, clients
        self.connection = Connection(root)
        self.acknowledged: list[tuple[str | None, str, list[str]]] = []
        self._numbers = count(1)
        root.mkdir()
        for client in range(clients):
            (root / f"part{client}.py").write_text(module(0))
        (root / "test_parts.py").write_text(TEST.format(clients=clients))
        (root / "pyproject.toml").write_text("[tool.pytest.ini_options]\n")

    def knockon(self, command: str) -> None:
        run(sys.executable, "-m", "knockon", "-C", self.root, command)

    def work(self, actions: int) -> list[float]:
        """The time that each call took, from its begin to its end."""
        with ThreadPoolExecutor(self.clients) as pool:
            shares = [len(range(client, actions, self.clients)) for client in range(self.clients)]
            return [each for times in pool.map(self._client, count(), shares) for each in times]

    def _client(self, client: int, actions: int) -> list[float]:
        times, file = [], self.root / f"part{client}.py"
        for start in range(0, actions, SESSION_LENGTH):
            with knockon.connect(self.root) as sidecar:
                for turn in range(start, min(start + SESSION_LENGTH, actions)):
                    number, paths = next(self._numbers), [file.name] * (turn % 2)
                    tool, intent = "edit" if paths else "read", f"call {number}"
                    began = time.perf_counter()
                    with sidecar.action(tool, intent=intent, paths=paths, wait_s=0) as action:
                        if paths:
                            with file.open("r+") as text:  # Never empty, and so never broken.
                                text.write(module(number))
                        else:
                            file.read_text()
                    times.append(time.perf_counter() - began)
                    self.acknowledged.append((action.id, intent, paths))
        return times

    def rss_mb(self) -> float:
        return psutil.Process(last_daemon(self.connection.state)["pid"]).memory_info().rss / 1e6

    def restart_s(self) -> float:
        """Until a call has been recorded again."""
        self.knockon("stop")
        return timed(self.work, 1)

    def collect(self) -> str:
        """Prunes all that is not in use, while one client goes on."""
        with ThreadPoolExecutor(1) as pool:
            began, times = time.perf_counter(), []
            collection = pool.submit(self.connection.post, "/v1/gc", keep_days=0)
            while not collection.done():
                times += self._client(0, 20)
        return (
            f"gc removed {collection.result()['blobs']} contents in "
            f"{time.perf_counter() - began:.1f} s; the slowest of {len(times)} calls meanwhile "
            f"took {max(times):.2f} s, and the daemon then had {self.rss_mb():.0f} MB"
        )

    def audit(self) -> str:
        stored: Counter[tuple[str | None, str, tuple[str, ...]]] = Counter()
        after: int | None = 0
        while after is not None:
            page = self.connection.get("/v1/actions", after=after, limit=1000)
            ended = (row for row in page["items"] if row["result"] == "ok")
            stored.update((row["id"], row["intent"], tuple(row["changed"])) for row in ended)
            after = page["next"]
        told = Counter((name, intent, tuple(paths)) for name, intent, paths in self.acknowledged)
        size = (self.connection.state / "log.sqlite").stat().st_size
        return (
            f"{told.total()} acknowledged, {(told & stored).total()} stored with their own change, "
            f"{(stored - told).total()} others stored; the log has {size / 1e6:.0f} MB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actions", type=positive, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--clients", type=positive, default=20)
    parser.add_argument("--rounds", type=positive, default=5)
    options = parser.parse_args()
    with ExitStack() as stack:
        stack.enter_context(throwaway_state(f"Scale, with {options.clients} clients"))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pair = [Workspace(scratch / f"shop{size}", options.clients) for size in options.actions]
        for each, size in zip(pair, options.actions, strict=True):
            stack.callback(each.knockon, "stop")
            for start in range(0, size, 10_000):
                median = statistics.median(each.work(min(10_000, size - start)))
                done = len(each.acknowledged)
                progress(f"{done} actions: {median * 1000:.0f} ms, {each.rss_mb():.0f} MB")
            each.connection.post("/v1/wait")
        rows = _compare(pair, options.rounds)
        print_table(["", *map(str, options.actions), "Ratio"], rows)
        for each in pair:
            print(each.audit(), flush=True)
        print(pair[1].collect())


def _compare(pair: list[Workspace], rounds: int) -> list[list[object]]:
    memory = [each.rss_mb() for each in pair]
    crowded: list[list[float]] = [[], []]
    restarts: list[list[float]] = [[], []]
    for _ in range(rounds):
        for each, times in zip(pair, crowded, strict=True):
            times += each.work(20 * each.clients)
    for _ in range(rounds):
        for each, times in zip(pair, restarts, strict=True):
            times.append(each.restart_s())
    figures = {
        "Median call, ms": [statistics.median(times) * 1000 for times in crowded],
        "99th percentile, ms": [percentile(times, 0.99) * 1000 for times in crowded],
        "Memory, MB": memory,
        "Restart, s": [statistics.median(times) for times in restarts],
    }
    return [[name, small, large, large / small] for name, (small, large) in figures.items()]


if __name__ == "__main__":
    main()
