import random
from contextlib import closing

import pytest

from knockon.history.index.query import Walk
from knockon.history.index.rows import Position, list_prefix
from knockon.store.kv import pack
from knockon.store.sqlite import SqliteDriver


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_walks_that_are_cut_short_together_give_what_is_on_every_list(tmp_path, seed, reverse):
    rng = random.Random(seed)
    everything = sorted(Position(n // 3, f"store{n % 3}", n) for n in range(3000))
    lists = {}
    for name in "abcd":
        shares = [rng.choice([0, 0.02, 0.5, 1, 1]) for _ in range(6)]
        lists[name] = {each for each in everything if rng.random() < shares[each.number // 500]}
    groups = rng.choice([["a"], ["a", "b"], ["ab", "c"], ["a", "b", "cd"]])
    low, high = everything[rng.randrange(300)], everything[-rng.randrange(1, 300)]
    expected = [
        each
        for each in everything
        if low <= each <= high and all(any(each in lists[n] for n in names) for names in groups)
    ]
    keys = [list_prefix("action", name) + pack(*at) for name in lists for at in lists[name]]

    found = []
    with closing(SqliteDriver(tmp_path / "kv.sqlite")) as driver:
        driver.transact(lambda tx: [tx.set(key, b"") for key in keys])
        while True:
            walk = Walk(driver, "action", groups, low, high, reverse=reverse, budget=500, wanted=9)
            found += walk
            if walk.cut_at is None:
                break
            past = walk.cut_at._replace(number=walk.cut_at.number + (-1 if reverse else 1))
            low, high = (low, past) if reverse else (past, high)

    assert found == sorted(expected, reverse=reverse)
