import pytest

from tests.support.planning import SHOP, Planned


@pytest.fixture
def shop(watch):
    def make(only=("syntax",), config="", files=None):
        return Planned(watch(SHOP | (files or {}), only=list(only), config=config))

    return make
