"""The watcher only notifies: too few of its events lose nothing, and too many start nothing."""

import asyncio

import pytest

from knockon.workspace.tracking.watchers import WatchdogWatcher


@pytest.mark.filterwarnings("ignore::RuntimeWarning:watchdog")
def test_an_action_has_all_500_of_its_files_though_every_event_was_dropped(watch, monkeypatch):
    monkeypatch.setattr(WatchdogWatcher, "on_any_event", lambda self, event: None)
    project = watch({}, only=[], config='[snapshots]\nwatcher = "watchdog"')

    action = project.edit({f"d{number % 7}/f{number}": "x" for number in range(500)})

    assert project.runtime.state.catalog.action(action).changed_count == 500


@pytest.mark.filterwarnings("ignore::RuntimeWarning:watchdog")
@pytest.mark.parametrize("watcher", ["auto", "watchdog"])
def test_one_edit_brings_one_check_though_checks_read_the_tree_and_write_caches(
    watch, tmp_path, watcher
):
    runs, root = tmp_path / "runs", tmp_path / "watched0" / "project"
    run = f"cat {root}/a.py; date > {root}/__pycache__/a.pyc; echo ran >> {runs}"
    config = (
        f'[snapshots]\nwatcher = "{watcher}"\n'
        f'[[observers.command]]\nname = "reader"\nrun = "{run}"\nformat = "exit"'
        "\noff = true"  # So that it does reach the real tree.
    )
    project = watch({"a.py": "1", "__pycache__/a.pyc": ""}, only=["reader"], config=config)
    project.wait()
    runs.write_text("")

    project.edit({"a.py": "2"})
    project.wait()
    settled = project.runtime.state.log.last_seq
    project.run(asyncio.sleep(0.5))
    project.wait()

    assert runs.read_text() == "ran\n"
    assert project.runtime.state.log.last_seq == settled
