import tempfile

import pytest

from knockon.codemap.codemap import CodeMap
from knockon.observers.commands.results import judge
from knockon.observers.commands.running import Output
from knockon.project.tree_view import Sources
from knockon.schemas.settings.observers import CheckSettings
from tests.support.trees import Scene

FILES = (
    "main.go",
    "api/src/main/java/shop/Cart.java",
    "api/src/main/java/shop/Twin.java",
    "web/src/main/java/shop/Twin.java",
    "api/src/test/java/shop/CartTest.java",
    "tests/CartTest.php",
    "src/ä b.js",
    "src/cart.test.js",
)


@pytest.fixture(scope="session")
def polyglot(tmp_path_factory):
    scene = Scene(tmp_path_factory.mktemp("polyglot"), dict.fromkeys(FILES, "x\n" * 9))
    return Sources.of(scene.mirror, CodeMap(scene.blobs.get))


@pytest.fixture
def judged(polyglot, tmp_path):
    """The observation of a command that printed `text`, with ROOT for the tree's own path."""

    def judged(format, text, code=1, report=""):
        settings = CheckSettings(format=format, report=report)
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            out.write(text.replace("ROOT", str(polyglot.root)).encode())
            out.flush()
            output = Output(code=code, stdout=out, stderr=err, folder=tmp_path, duration_s=0)
            return judge(output, "check", settings, polyglot)

    return judged
