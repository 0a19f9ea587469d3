import pytest

from knockon.missions.verify.renames import leftovers
from tests.support.verifying import work_of

CART = """\
def total(prices):
    return sum(prices)


class Cart:
    def size(self):
        return 0
"""
BASE = {
    "src/shop/__init__.py": "",
    "src/shop/cart.py": CART,
    "src/shop/legacy.py": "def main():\n    pass\n",
}
RENAMED = CART.replace("total", "subtotal").replace("size", "count")
WORK = {"src/shop/cart.py": RENAMED, "src/shop/legacy.py": None}


def found(watch, others, work=WORK):
    return leftovers(work_of(watch(BASE | others, only=[]), work))


def by_path(leftovers):
    return {each.path: (each.name, each.is_certain) for each in leftovers}


def test_each_kind_of_reference_to_what_has_gone_is_certain(watch):
    total, size, legacy = "shop.cart.total", "shop.cart.Cart.size", "shop.legacy"
    cases = {
        "imported.py": ("from shop.cart import total\n", total),
        "lazy.py": ("def f():\n    import shop.legacy\n", legacy),
        "src/shop/near.py": ("from .cart import total\n", ".cart.total"),
        "attribute.py": ("import shop.cart\nshop.cart.total([])\n", total),
        "alias.py": ("from shop import cart as c\ndef f():\n    return c.total\n", total),
        "patched.py": ("from unittest import mock\nmock.patch('shop.cart.total')\n", total),
        "member.py": ("from shop import cart\ndef f(m):\n    m.setattr(cart, 'total', 1)\n", total),
        "loaded.py": ("import importlib\nimportlib.import_module('shop.legacy')\n", legacy),
        "method.py": ("from shop.cart import Cart\ncart = Cart()\ncart.size()\n", size),
        "typed.py": ("from shop.cart import Cart\ndef f(c: Cart):\n    c.size()\n", size),
        "setup.py": ("setup(entry_points={'x': ['a = shop.legacy:main']})\n", legacy),
        "pyproject.toml": ('[project.scripts]\nsum = "shop.cart:total"\n', total),
        "Makefile": ("run:\n\tpython -m shop.legacy\n", legacy),
        "é saved.py": ("\ufeffimport os\r\nfrom shop.cart import total\r\n", total),
    }

    left = found(watch, {path: text for path, (text, _) in cases.items()})

    assert by_path(left) == {path: (name, True) for path, (_, name) in cases.items()}
    assert str(left[-1]) == "é saved.py:2 names shop.cart.total"


def test_what_merely_shares_the_name_is_nothing(watch):
    others = {
        "local.py": "def f(prices):\n    total = sum(prices)\n    return total\n",
        "own.py": "def total():\n    pass\ntotal()\n",
        "shadow.py": "from shop import cart\ndef f(cart):\n    return cart.total\n",
        "other.py": "import decimal\ndecimal.total\nx = {'total': 1}\n",
        "never.py": "from shop.cart import missing\n",
        "created.py": "patch('shop.cart.total', create=True)\n",
        "test_gone.py": (
            "import pytest\nfrom shop import cart\ndef test_gone():\n"
            "    assert not hasattr(cart, 'total')\n"
            "    with pytest.raises(AttributeError):\n        cart.total\n"
        ),
        "CHANGELOG.md": "`shop.cart.total` is now `subtotal`.\n",
        "README.md": "The total is shown last.\n",
        ".gitignore": "scratch.py\n",
        "scratch.py": "from shop.cart import total\n",
    }

    assert found(watch, others) == []


def test_prose_and_guesses_are_only_doubtful(watch):
    others = {
        "README.md": "Call `total()`.\n",
        "docs/api.rst": ".. autofunction:: shop.cart.total\n",
        "setup.cfg": "# sum = shop.cart:total\n",
        "told.py": '"""See shop.cart.total."""\n',
        "moved.py": "MOVED = {'shop.cart:total': 'shop.cart:subtotal'}\n",
        "untyped.py": "def f(thing):\n    return thing.size()\n",
        "optional.py": "try:\n    from shop import legacy\nexcept ImportError:\n    pass\n",
    }

    assert {each.path: each.is_certain for each in found(watch, others)} == dict.fromkeys(
        others, False
    )


def test_a_file_that_still_uses_its_own_old_names_is_caught(watch):
    tail = (
        "\n    def empty(self):\n        return not self.size()\n\n\n"
        "__all__ = ['total']\nZERO = total([])\n"
    )

    left = found(watch, {"src/shop/cart.py": CART + tail}, {"src/shop/cart.py": RENAMED + tail})

    assert [(each.line, each.name, each.is_certain) for each in left] == [
        (10, "Cart.size", True),
        (13, "total", True),
        (14, "total", True),
    ]


@pytest.mark.parametrize(
    "cart",
    [
        RENAMED + "\n    size = count\n\n\ntotal = subtotal\n",
        "from shop.sums import Cart, total\n",
        "from shop.sums import *\n",
        "from shop import sums\n\ntotal = sums.total\n\n\nclass Cart(sums.Cart):\n    pass\n",
        "def __getattr__(name):\n    return globals()[name.upper()]\n",
    ],
    ids=["alias", "re-export", "star", "inherited", "dynamic"],
)
def test_a_name_that_still_works_has_not_gone(watch, cart):
    user = {"user.py": "from shop.cart import Cart, total\nCart().size()\n"}

    assert found(watch, user, {"src/shop/cart.py": cart, "src/shop/sums.py": CART}) == []


def test_what_a_package_does_in_its_init_hides_nothing_in_its_modules(watch):
    others = {
        "src/shop/__init__.py": "from . import cart, legacy\nfrom .cart import Cart\n",
        "lazy/__init__.py": "def __getattr__(name):\n    return globals()[name.upper()]\n",
        "lazy/sums.py": CART,
        "user.py": "import shop\nshop.cart.total\nshop.Cart().size\nfrom lazy.sums import total\n",
    }

    assert [str(each) for each in found(watch, others, WORK | {"lazy/sums.py": RENAMED})] == [
        "src/shop/__init__.py:1 names .legacy",
        "user.py:2 names shop.cart.total",
        "user.py:3 names shop.Cart.size",
        "user.py:4 names lazy.sums.total",
    ]


def test_a_copy_of_a_library_may_give_way_to_the_installed_one(watch):
    others = {"yaml.py": "", "helper.py": "", "user.py": "import yaml\nimport helper\n"}

    left = found(watch, others, {"yaml.py": None, "helper.py": None})

    assert [str(each) for each in left] == ["user.py:2 names helper"]
