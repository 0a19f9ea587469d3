import subprocess
import sys
from collections import Counter

import pytest

from benchmarks.plans.__main__ import Trial, schedule, targets
from benchmarks.plans.cases import KINDS
from benchmarks.plans.runs import Run
from benchmarks.plans.scripts import swap_line, swap_text
from benchmarks.support.checkouts import RELEASES, Release

PACKAGES = [Release(pin) for pin in RELEASES]


def test_forty_plans_cover_every_kind_and_ten_are_clean_across_all_packages():
    tickets = list(schedule(40, [], PACKAGES, seed=5))
    clean = Counter(each.release for each in tickets if each.kind == "clean")

    assert {each.kind for each in tickets} == set(KINDS)
    assert (clean.total(), len(clean)) == (10, len(PACKAGES))


@pytest.mark.parametrize(
    ("run", "missed"),
    [
        (Run(claimed=True, sound=True, wall_s=10.9), []),
        (Run(claimed=True, sound=True, wall_s=11.1), ["clean"]),
        (Run(claimed=True, sound=False, wall_s=10), ["savable", "false", "clean"]),
        (Run(claimed=False, sound=True, wall_s=1), ["savable", "clean"]),
        (Run(claimed=True, sound=True, wall_s=10, differences=["d1"]), ["differences"]),
    ],
)
def test_each_target_is_missed_when_it_should_be(run, missed):
    (ticket,) = schedule(1, [], PACKAGES, seed=1)
    trial = Trial(ticket=ticket, adaptive=run, fixed=Run(wall_s=10))
    texts = [text for is_met, text in targets([trial]) if not is_met]

    assert len(texts) == len(missed)
    assert all(word in text for word, text in zip(missed, texts, strict=True))


def test_a_swap_takes_its_text_literally_and_only_one_kind_fails_without_it(tmp_path):
    old, new = r"""    x = a[0] * b.c / '\n' + "$d^" """, r"""    y = e & f / '\1'"""
    path = tmp_path / "a b.py"
    codes = []
    for swap in (swap_line, swap_text):
        path.write_text(f"first\n{old}\nlast\n")
        command = swap(path.name, old, new).replace("python", sys.executable, 1)
        subprocess.run(command, shell=True, cwd=tmp_path, check=True)
        assert path.read_text() == f"first\n{new}\nlast\n"
        codes.append(subprocess.run(command, shell=True, cwd=tmp_path).returncode)

    assert codes == [0, 1]
