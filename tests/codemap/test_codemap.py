import hashlib

import pytest

from knockon.codemap.codemap import CodeMap
from knockon.codemap.imports import ImportEdge
from knockon.schemas.tree import Entry

CART = """\
RATE = 2

class Cart:
    @property
    def total(self):
        return RATE

    name = "cart"
"""


def outline(source):
    return CodeMap(lambda blob: source if isinstance(source, bytes) else source.encode()).outline(
        ""
    )


def graph(files, roots=("src", "")):
    blobs = {path: hashlib.sha256(text.encode()).hexdigest() for path, text in files.items()}
    contents = {blobs[path]: text.encode() for path, text in files.items()}
    tree = {path: Entry(kind="file", blob=blob) for path, blob in blobs.items()}
    return CodeMap(contents.__getitem__).graph(tree, roots)


def test_each_line_belongs_to_its_innermost_symbol():
    assert [outline(CART).enclosing(line) for line in range(1, 9)] == [
        *("RATE", "", "Cart", "Cart.total", "Cart.total", "Cart.total", "Cart", "Cart")
    ]


def test_a_digest_follows_a_symbols_source_and_not_its_place():
    def digest(source):
        return outline(source).symbol("Cart.total").digest

    assert digest(b"\xef\xbb\xbf" + ("\n\n" + CART).replace("\n", "\r\n").encode()) == digest(CART)
    assert digest(CART.replace("@property", "@cached")) != digest(CART)
    assert outline(CART).symbol("total") is None


@pytest.mark.parametrize(
    "newer",
    [
        "type Pair[T: (int, str)] = tuple[T, T]\n\n",
        "class Box[\n    T = int\n]: ...",
        "async def get[T, *Ts](x: T): ...\n\n",
        'x = f"{d["k"]:#x} {{ {\'}\'!r} {\n  1\n}"  # it\'s',
        "x = t'{a}' if'b c' else rf'\\{a}'\n\n",
        "try: pass\nexcept A, B: pass\n",
        "lazy import os\n\n",
    ],
)
def test_syntax_newer_than_ours_still_gives_an_outline(newer):
    found = outline(f"{newer}\nfrom a import b\ndef last(): ...\n")

    assert (found.imports[-1].name, found.imports[-1].line) == ("b", 4)
    assert found.enclosing(5) == "last"


@pytest.mark.parametrize("source", ["def f(:", "x = 'a\nb'", "x = f'{a", "\0", "(" * 9999])
def test_a_broken_file_has_an_empty_outline(source):
    found = outline(source)

    assert (found.parsed, found.symbols, found.enclosing(1)) == (False, (), "")


def test_very_long_expressions_are_outlined():
    assert outline("x = " + " + ".join(["a"] * 1500)).names == {"x"}


def test_the_same_content_is_read_once():
    reads = []
    codemap = CodeMap(lambda blob: reads.append(blob) or b"")

    assert codemap.outline("a") is codemap.outline("a")
    assert reads == ["a"]


def test_direct_imports_include_packages_submodules_and_modules_named_in_strings():
    files = {
        "src/shop/__init__.py": "",
        "src/shop/cart.py": "",
        "src/shop/tax.py": "from . import cart",
        "plugin.py": "",
        "a.py": "import os, gone\nfrom shop import tax\nimport_module('plugin')",
    }

    assert graph(files).imports("a.py") == {"src/shop/__init__.py", "src/shop/tax.py", "plugin.py"}
    assert graph(files).imports("src/shop/tax.py") == {"src/shop/__init__.py", "src/shop/cart.py"}
    assert graph(files).imports("gone.py") == set()


def test_an_edge_says_how_soon_a_file_is_imported_and_on_which_line():
    source = (
        "def load():\n    import early, late\nimport early\nif TYPE_CHECKING:\n    import hints\n"
    )
    found = graph({"a.py": source, "early.py": "", "late.py": "", "hints.py": ""})

    assert found.edges("a.py") == {
        "early.py": ImportEdge("eager", 3),
        "late.py": ImportEdge("lazy", 2),
        "hints.py": ImportEdge("typing", 5),
    }


def test_a_file_that_does_not_parse_keeps_its_edges():
    assert graph({"a.py": "import b\ndef f(:", "b.py": ""}).edges("a.py").keys() == {"b.py"}


def test_a_test_reaches_files_by_the_shortest_chain_and_through_conftests():
    files = {
        "tests/test_a.py": "import a, helper",
        "tests/helper.py": "import c",
        "conftest.py": "import d",
        "a.py": "import b",
        "b.py": "import a, c",
        "c.py": "",
        "d.py": "",
        "unused.py": "",
    }

    reached = graph(files).reach("tests/test_a.py")

    assert reached.keys() == files.keys() - {"unused.py"}
    assert reached["tests/test_a.py"] == ("tests/test_a.py",)
    assert reached["c.py"] == ("tests/test_a.py", "tests/helper.py", "c.py")
    assert reached["d.py"] == ("tests/test_a.py", "conftest.py", "d.py")
    assert "conftest.py" not in graph(files).reach("a.py")
