"""`knockon demo`: the main job, on a sample project in a temporary folder."""

import os
import sys
import tempfile
from pathlib import Path

import typer

from knockon.cli.commands.run import supervise
from knockon.cli.options import shared

_SAMPLE = {
    "pyproject.toml": '[project]\nname = "shop"\nversion = "1.0"\n',
    "README.md": "# Shop\n",
    "shop/__init__.py": "",
    "shop/prices.py": """\
TAX_PERCENT = 19


def with_tax(cents: int) -> int:
    return (cents * (100 + TAX_PERCENT) + 50) // 100
""",
    "shop/cart.py": """\
from shop.prices import with_tax


def total(prices: list[int]) -> int:
    return with_tax(sum(prices))
""",
    "shop/receipt.py": """\
from shop.cart import total


def receipt(prices: list[int]) -> str:
    return f"Total: {total(prices) / 100:.2f}"
""",
    "tests/test_receipt.py": """\
from shop.receipt import receipt


def test_tax_is_rounded_to_the_nearest_cent():
    assert receipt([999, 251]) == "Total: 14.88"


def test_an_empty_cart_is_free():
    assert receipt([]) == "Total: 0.00"
""",
}


def demo() -> None:
    """Watch a scripted agent break a sample project, hear of it, and undo the one call."""
    with tempfile.TemporaryDirectory(prefix="knockon-demo-") as scratch:
        shared.set_folder(Path(scratch, "shop"))
        for name, text in _SAMPLE.items():
            path = shared.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        for name in [name for name in os.environ if name.startswith("KNOCKON_")]:
            del os.environ[name]
        os.environ.update({"KNOCKON_HOME": f"{scratch}/state", "KNOCKON_PYTHON": sys.executable})
        raise typer.Exit(supervise([sys.executable, "-m", "knockon.cli.demo_agent"]))
