import pytest

from tests.support.benches import Bench


@pytest.fixture(scope="session")
def bytecode(tmp_path_factory):
    return tmp_path_factory.mktemp("bytecode")


@pytest.fixture
def make_bench(tmp_path, bytecode, monkeypatch):
    # The borrowed packages include plugins, which are slow to load and mostly beside the point.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    made = []

    def make(files, **options):
        made.append(Bench(tmp_path, files, bytecode=bytecode, **options))
        return made[-1]

    yield make
    for bench in made:
        bench.close()
