import random
from dataclasses import replace
from itertools import product

from knockon.runtime.state import State
from knockon.schemas.records import Snapshot
from knockon.schemas.settings.root import Config
from knockon.schemas.tree import Change, Entry, apply_changes, compose


def test_any_snapshot_leads_to_any_other_across_tracks_and_a_bad_saved_tree_is_ignored(tmp_path):
    state = State(tmp_path, tmp_path / "state", Config())
    snapshots, trees = state.snapshots, {None: {}}
    for track, parent, files in [
        ("main", None, {"a": "1", "b": "1", "odd \udce9": "1"}),
        ("main", 1, {"a": "2"}),
        ("fork", 1, {"a": "3", "b": None}),
        ("main", 2, {f"many/{number}": "4" for number in range(150)}),
        ("fork", 3, {"a": "2", "c": "5"}),
    ]:
        changes = [
            Change(
                path=path,
                before=trees[parent].get(path),
                after=blob and Entry(kind="file", blob=blob),
            )
            for path, blob in files.items()
        ]
        snapshot = Snapshot(id=len(trees), track=track, parent=parent)
        state.record("snapshot.taken", snapshots.filled(snapshot, changes))
        trees[snapshot.id] = dict(trees[parent])
        apply_changes(trees[snapshot.id], changes)

    for source, target in product(trees, range(1, 6)):
        tree, delta = dict(trees[source]), snapshots.delta(source, target)
        assert [change.before for change in delta] == [tree.get(change.path) for change in delta]
        apply_changes(tree, delta)
        assert tree == trees[target]
    assert [change.path for change in snapshots.delta(2, 5)] == ["b", "c"]
    assert [snapshot.id for snapshot in snapshots.between(1, 5)] == [3, 5]
    assert [state.catalog.head(track).id for track in ("main", "fork")] == [4, 5]

    saved = tmp_path / "tree.json"
    for store, snapshot, tree in [("ours", 2, trees[2]), ("ours", 9, {}), ("theirs", 2, {})]:
        snapshots.save_tree(saved, store, snapshot, tree)
        assert snapshots.load_tree(saved, "ours", 4) == trees[4]
        assert saved.exists() == bool(tree)
    saved.write_text('{"store": "ours", "snapsh')
    assert snapshots.load_tree(saved, "ours", 4) == trees[4]
    state.close()


def test_far_apart_snapshots_differ_by_the_sum_of_every_step_between_them(tmp_path):
    state, rng = State(tmp_path, tmp_path / "state", Config()), random.Random(1)
    snapshots, heads, taken = state.snapshots, {"main": None}, {}
    states = [None, *(Entry(kind="file", blob=blob) for blob in "123")]
    for number in range(1, 3300):
        track = "main" if number < 50 or rng.random() < 0.9 else f"fork{number // 300}"
        paths = range(150) if number == 1500 else rng.sample(range(40), rng.randrange(3))
        # A `before` need not be the last `after`: a path can come into sight with an unknown past.
        changes = [
            Change(path=str(path), before=rng.choice(states), after=rng.choice(states))
            for path in paths
        ]
        taken[number] = Snapshot(
            id=number,
            track=track,
            parent=heads.get(track, heads["main"]),
            arrival="git" if number % 701 == 0 else None,
            changes=tuple(changes),
        )
        state.record(
            "snapshot.taken", snapshots.filled(replace(taken[number], changes=()), changes)
        )
        heads[track] = number

    def line(number):
        found = []
        while number:
            found.append(number)
            number = taken[number].parent
        return found

    arrivals = set()
    for _ in range(150):
        source, target = rng.choices([*range(1, 3300, 31), *range(1024, 3300, 1024)], k=2)
        left, right = set(line(source)), set(line(target))
        back = [c.inverted() for n in sorted(left - right)[::-1] for c in taken[n].changes]
        forward = [c for n in sorted(right - left) for c in taken[n].changes]
        assert snapshots.delta(source, target) == compose([*back, *forward])
        arrived = any(taken[n].arrival for n in right if n > source)
        assert snapshots.has_arrival(source, target) == arrived
        arrivals.add(arrived)
    assert arrivals == {True, False}
    state.close()
