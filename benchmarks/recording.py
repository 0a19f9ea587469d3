"""What recording costs on Django's source, and on ten copies of it, against a shadow repository."""

import argparse
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from watchdog.events import FileOpenedEvent, FileSystemEventHandler
from watchdog.observers import Observer

import knockon
from benchmarks.support.checkouts import Release, run, unpack
from benchmarks.support.command import (
    percentile,
    positive,
    print_table,
    progress,
    throwaway_state,
    timed,
)
from knockon.client.connection import Connection

DJANGO = Release("django==5.2.20")
OBSERVERS = ("none", "settled", "starting")
"""The last two have the default observers, after and during their first checks."""
CHANGED = 3


@dataclass
class Timing:
    observers: str
    files: int
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)


@dataclass
class Tree:
    root: Path
    files: int
    sources: list[Path]

    @property
    def shadow(self) -> Path:
        return self.root.with_suffix(".git")

    def knockon(self, *arguments: str) -> None:
        run(sys.executable, "-m", "knockon", "-C", self.root, *arguments)

    def checkpoint(self) -> None:
        for command in (["add", "-A"], ["write-tree"]):
            run("git", "--git-dir", self.shadow, "--work-tree", self.root, *command, cwd=self.root)

    def forget(self) -> None:
        shutil.rmtree(Connection(self.root).state, ignore_errors=True)
        shutil.rmtree(self.shadow, ignore_errors=True)
        run("git", "init", "-q", "--bare", self.shadow)

    @contextmanager
    def watched(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.knockon("stop")


def django(root: Path, copies: int) -> Tree:
    """It is a repository too, as a project would be."""
    for number in range(copies):
        unpack(DJANGO, root / f"copy{number}" if copies > 1 else root)
    root.mkdir(exist_ok=True)
    files = [path for path in root.rglob("*") if path.is_file()]
    identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid")
    run("git", "init", "-q", cwd=root)
    run("git", *identity, "commit", "-qm", "Begin", "--allow-empty", cwd=root)
    sources = [p for p in files if p.suffix == ".py" and "django" in p.relative_to(root).parts]
    return Tree(root, len(files), sorted(sources))


def edit(file: Path, number: int) -> None:
    with file.open("a") as text:
        text.write(f"\n\nEDIT_{number} = {number}\n")


def first_snapshots(trees: list[Tree], empty: Tree, rounds: int) -> None:
    def start(tree: Tree) -> float:
        tree.forget()
        os.sync()
        with tree.watched():
            return timed(tree.knockon, "start")

    rows = []
    for tree in trees:
        samples = []
        for _ in range(rounds):
            bare, ours = start(empty), start(tree)
            os.sync()
            samples.append((timed(tree.checkpoint), ours, ours - bare))
        theirs, whole, own = map(statistics.median, zip(*samples, strict=True))
        rows.append([tree.files, theirs, own, own / theirs, whole, whole / theirs])
    header = ["Files", "Shadow git, s", "First snapshot, s", "Ratio", "All of `start`, s", "Ratio"]
    print_table(header, rows)


def restart(tree: Tree, rng: random.Random) -> None:
    """The system says which files are opened."""
    opened: set[str] = set()
    handler, listener = FileSystemEventHandler(), Observer()
    handler.on_opened = lambda event: opened.add(os.path.relpath(event.src_path, tree.root))
    for file in rng.sample(tree.sources, CHANGED):
        edit(file, 0)
    listener.schedule(handler, str(tree.root), recursive=True, event_filter=[FileOpenedEvent])
    listener.start()
    with tree.watched():
        tree.knockon("start")
        time.sleep(2)
        listener.stop()
        listener.join()
    read = sorted(path for path in opened if not path.startswith(".git/"))
    print(f"A restart after {CHANGED} of {tree.files} files changed opened {len(read)}: {read[:9]}")


def edits(trees: list[Tree], observers: str, count: int, rng: random.Random) -> list[Timing]:
    """The trees and both tools take turns, so that all of them meet the same machine."""
    timings = [Timing(observers, tree.files) for tree in trees]
    with ExitStack() as stack:
        sidecars = []
        for tree in trees:
            settings = "[observers]\nonly = []\n" if observers == "none" else ""
            (tree.root / "knockon.toml").write_text(settings)
            stack.enter_context(tree.watched())
            sidecars.append(stack.enter_context(knockon.connect(tree.root)))
            tree.checkpoint()
            if observers == "settled":
                Connection(tree.root).post("/v1/wait")
        for number in range(1, count + 1):
            for tree, sidecar, timing in zip(trees, sidecars, timings, strict=True):
                file = rng.choice(tree.sources)
                began = time.perf_counter()
                with sidecar.action("edit", wait_s=0) as action:
                    edit(file, number)
                timing.ours.append(time.perf_counter() - began)
                assert action.changed == [file.relative_to(tree.root).as_posix()], action.changed
                timing.theirs.append(timed(tree.checkpoint))
    return timings


def rows_of(timings: list[Timing]) -> Iterator[list[object]]:
    for each in timings:
        ours, theirs = statistics.median(each.ours), statistics.median(each.theirs)
        times = [ours * 1000, percentile(each.ours, 0.9) * 1000, theirs * 1000]
        growth = ours / statistics.median(timings[0].ours)
        yield [each.observers, each.files, *times, f"1/{theirs / ours:.1f}", growth]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--edits", type=positive, default=100)
    parser.add_argument("--starts", type=int, default=3, help="first snapshots of each tree")
    parser.add_argument("--copies", type=positive, nargs="+", default=[1, 10])
    parser.add_argument("--observers", choices=OBSERVERS, nargs="+", default=OBSERVERS)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with throwaway_state(f"Recording, on {DJANGO.pin}"), tempfile.TemporaryDirectory() as scratch:
        trees = [django(Path(scratch, f"django{n}"), n) for n in options.copies]
        for tree in trees:
            tree.forget()
        if options.starts:
            progress("First snapshots")
            first_snapshots(trees, django(Path(scratch, "empty"), 0), options.starts)
            restart(trees[0], rng)
        # One tree's observers would slow down the other tree, so those run alone.
        groups = {"none": [trees], "starting": [[tree] for tree in trees], "settled": [trees[:1]]}
        rows: list[list[object]] = []
        for observers in options.observers:
            runs = (edits(group, observers, options.edits, rng) for group in groups[observers])
            rows += rows_of([timing for timings in runs for timing in timings])
        header = ["Observers", "Files", "Median, ms", "90th, ms", "Shadow git, ms", "Ratio"]
        print_table([*header, "Growth"], rows)


if __name__ == "__main__":
    main()
