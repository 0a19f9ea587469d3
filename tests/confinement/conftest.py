import subprocess

import pytest

from tests.support.trees import write

CART = {
    "cart.py": "def total(prices):\n    return sum(prices)\n",
    "test_cart.py": "import cart\n\n\ndef test_total():\n    assert cart.total([1, 2]) == 3\n",
}


@pytest.fixture
def shop(watch, tmp_path):
    """Makes a committed project with one passing test, besides `files`."""

    def make(files=(), *, only=("pytest",), config="", ignored=()):
        root = tmp_path / "watched0/project"
        write(root, {**CART, **dict(files), ".gitignore": "\n".join(ignored)})
        git = "git -c user.name=Test -c user.email=test@example.invalid"
        script = f"git init -q && git add . && {git} commit -qm start"
        subprocess.run(script, shell=True, cwd=root, check=True)
        return watch({}, only=list(only), config=config)

    return make


@pytest.fixture
def serve():
    """Closes the services that it is given, once the test is over."""
    services = []
    yield lambda service: services.append(service) or service
    for service in services:
        service.close()
