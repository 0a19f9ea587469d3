"""The page's files, and who may have its token."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

from knockon.api import page
from tests.support.gating import Site

CHECKOUT = Path(__file__).parents[2]
FILES = sorted(Path(page.__file__).with_name("ui").iterdir())


def test_the_wheel_holds_every_file_of_the_page(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if name.startswith("knockon/api/ui/")}
    assert packed == {f"knockon/api/ui/{file.name}" for file in FILES}
    assert "knockon/api/ui/index.html" in packed


def test_no_file_of_the_page_parses_markup_or_names_another_site():
    barred = r"(inner|outer|Adjacent|set)HTML|DOMParser|document\.write|eval\(|https?://(?!www\.w3)"

    assert [file.name for file in FILES if re.search(barred, file.read_text())] == []


def test_an_agent_may_not_get_the_pages_token(tmp_path):
    site = Site(tmp_path)

    assert site.decisions(
        "knockon ui",
        "knockon -C . ui --read-only --no-open",
        "python -m knockon ui --json",
        "curl -X POST http://localhost:7070/v1/listener",
    ) == {"deny"}
    assert site.decisions("knockon ui --help", "curl http://localhost/v1/listeners") == {"allow"}
