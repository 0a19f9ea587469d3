"""What large and growing files cost: in the state folder, in time and in memory."""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import knockon
from benchmarks.recording import Tree
from benchmarks.scale import Workspace
from benchmarks.support.command import positive, print_table, throwaway_state, timed
from knockon.client.connection import Connection
from knockon.client.state_folder import last_daemon

MB = 2**20
PARTS = ("edits", "undo", "history", "log")


def request_line(rng: random.Random) -> bytes:
    address = ".".join(str(rng.randrange(256)) for _ in range(4))
    page = rng.choice(["cart", "items", "orders", "search"])
    line = f"{address} GET /{page}/{rng.randrange(10**6)} 200 {rng.randbytes(8).hex()}\n"
    return line.encode()


def requests(rng: random.Random, size: int) -> bytes:
    """Lines of a server's log, none of them like another."""
    content = bytearray()
    while len(content) < size:
        content += request_line(rng)
    return bytes(content)


def size_mb(folder: Path) -> float:
    """In whole blocks, as `du` counts."""
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*")) / MB


@contextmanager
def watched(name: str, content: bytes) -> Iterator[Tree]:
    """A small Python project with that file, and the default settings."""
    with tempfile.TemporaryDirectory() as scratch:
        tree = Tree(Path(scratch, "shop"), files=4, sources=[])
        tree.root.mkdir()
        (tree.root / "pyproject.toml").write_text("[tool.pytest.ini_options]\n")
        (tree.root / "test_cart.py").write_text("def test_total():\n    assert sum([1, 2]) == 3\n")
        (tree.root / ".gitignore").write_text("*.log\n")
        (tree.root / name).write_bytes(content)
        tree.forget()
        with tree.watched():
            tree.knockon("start")
            tree.knockon("wait")
            yield tree


def growing_log(rng: random.Random, seconds: int) -> None:
    with watched("server.log", requests(rng, 20 * MB)) as tree:
        connection = Connection(tree.root)
        before, began = size_mb(connection.state), time.monotonic()
        for turn in range(2 * seconds):
            with (tree.root / "server.log").open("ab") as log:
                log.write(request_line(rng))
            time.sleep(max(0, began + (turn + 1) / 2 - time.monotonic()))
        tree.knockon("wait")
        versions = len(connection.get("/v1/actions", limit=1000)["items"])
        row = [seconds, 2 * seconds, versions, size_mb(connection.state) - before]
    print_table(["A 20 MB log, s", "Appends", "Versions saved", "The state grew by, MB"], [row])


def edits(rng: random.Random, rounds: int) -> None:
    """A line is put into a large file, and saved by a call and by a shadow repository."""
    rows = []
    for size in (1, 20):
        content = requests(rng, size * MB)
        with watched("data.csv", content) as tree, knockon.connect(tree.root) as sidecar:
            tree.checkpoint()
            stores = (Connection(tree.root).state / "blobs", tree.shadow)
            before, ours, theirs = [size_mb(store) for store in stores], [], []
            for _ in range(rounds):
                at = content.index(b"\n", rng.randrange(len(content) - 1)) + 1
                content = content[:at] + request_line(rng) + content[at:]
                began = time.perf_counter()
                with sidecar.action("edit", wait_s=0):
                    writing_s = timed((tree.root / "data.csv").write_bytes, content)
                ours.append(time.perf_counter() - began - writing_s)
                tree.knockon("wait")
                theirs.append(timed(tree.checkpoint))
            grown = [size_mb(store) - was for store, was in zip(stores, before, strict=True)]
            times = [statistics.median(each) * 1000 for each in (ours, theirs)]
            rows.append([size, *times, times[0] / times[1], *(mb * 1024 / rounds for mb in grown)])
    header = ["File, MB", "A call, ms", "Shadow git, ms", "Ratio", "Stored, KB", "By git, KB"]
    print_table(header, rows)


def undo(rng: random.Random) -> None:
    """The daemon's peak is read from /proc, so this needs Linux."""
    content = requests(rng, 50 * MB)
    with watched("data.csv", content) as tree:
        tree.knockon("exec", "--", "sed", "-i", "5s/GET/PUT/", "data.csv")
        tree.knockon("exec", "--", "sed", "-i", "$s/GET/PUT/", "data.csv")
        undo_s = timed(tree.knockon, "undo", "a1")
        assert (tree.root / "data.csv").read_bytes().count(b"PUT") == 1
        pid = last_daemon(Connection(tree.root).state)["pid"]
        status = Path(f"/proc/{pid}/status").read_text()
        peak_mb = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    header = ["Undo in a file of, MB", "Time, s", "The daemon's peak, MB", "Times the file"]
    print_table(header, [[50, undo_s, peak_mb, peak_mb / 50]])


def history(actions: int) -> None:
    """The calls are those of the benchmark of scale."""
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace(Path(scratch, "shop"), clients=4)
        try:
            workspace.work(actions)
            workspace.knockon("wait")
            workspace.connection.get("/v1/stats")  # That brings the history's index up to date.
        finally:
            workspace.knockon("stop")
        files = (workspace.connection.state / name for name in ("log.sqlite", "history.sqlite"))
        sizes = [file.stat().st_size / 1000 / actions for file in files]
    print_table(
        ["Actions", "The log, kB each", "The history's index, kB each"], [[actions, *sizes]]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=positive, default=600, help="for which the log grows")
    parser.add_argument("--rounds", type=positive, default=11)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with throwaway_state(f"Storage, seed {options.seed}"):
        if "edits" in options.part:
            edits(rng, options.rounds)
        if "undo" in options.part:
            undo(rng)
        if "history" in options.part:
            history(2000)
        if "log" in options.part:
            growing_log(rng, options.seconds)


if __name__ == "__main__":
    main()
