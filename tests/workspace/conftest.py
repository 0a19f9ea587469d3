import pytest

from tests.support.tracking import Tracked


@pytest.fixture
def track(tmp_path, monkeypatch):
    """Start tracking a project of these files, and take its first snapshot unless told not to."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    started = []

    def start(files=(), *, snapshot=True, **options):
        started.append(project := Tracked(tmp_path, files, **options))
        if snapshot:
            project.snapshot()
        return project

    yield start
    for project in started:
        project.tracker.close()
