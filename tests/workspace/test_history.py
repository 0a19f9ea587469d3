from itertools import product

from knockon.runtime.state import State
from knockon.schemas.config import Config
from knockon.schemas.records import Snapshot
from knockon.schemas.tree import Change, Entry, apply_changes


def test_any_snapshot_leads_to_any_other_across_tracks_and_a_bad_saved_tree_is_ignored(tmp_path):
    state = State(tmp_path, tmp_path / "state", Config())
    history, trees = state.history, {None: {}}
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
        state.record("snapshot.taken", history.filled(snapshot, changes))
        trees[snapshot.id] = dict(trees[parent])
        apply_changes(trees[snapshot.id], changes)

    for source, target in product(trees, range(1, 6)):
        tree, delta = dict(trees[source]), history.delta(source, target)
        assert [change.before for change in delta] == [tree.get(change.path) for change in delta]
        apply_changes(tree, delta)
        assert tree == trees[target]
    assert [change.path for change in history.delta(2, 5)] == ["b", "c"]
    assert [snapshot.id for snapshot in history.between(1, 5)] == [3, 5]
    assert [state.catalog.head(track).id for track in ("main", "fork")] == [4, 5]

    saved = tmp_path / "tree.json"
    for store, snapshot, tree in [("ours", 2, trees[2]), ("ours", 9, {}), ("theirs", 2, {})]:
        history.save_tree(saved, store, snapshot, tree)
        assert history.load_tree(saved, "ours", 4) == trees[4]
        assert saved.exists() == bool(tree)
    saved.write_text('{"store": "ours", "snapsh')
    assert history.load_tree(saved, "ours", 4) == trees[4]
    state.close()
