"""A formatter takes over neither the blame for a line nor the way to undo it."""

import subprocess
import sys

from tests.support.hunks import places

FORMAT = f"{sys.executable} -m ruff format -q --no-cache --line-length 30 ."
PRICE = """\
import os,sys
def net(price:int)->int:
    unused:int='old'
    rate=max(1,0,0,0,0,0,0,0,0)
    return price*rate
def name(): return 'net'
"""
TESTS = """\
import price
def test_net():
    assert price.net(2)==2
def test_old():
    assert price.name()=='a failure from before the session'
"""


def test_a_fault_stays_its_writers_and_old_problems_stay_old(watch):
    project = watch({"price.py": PRICE, "test_price.py": TESTS}, only=None)
    project.wait()
    bug = project.replace("price.py", "max(1,", "max(3,")
    project.act(lambda: subprocess.run(FORMAT, shell=True, cwd=project.root, check=True))
    formatted = (project.root / "price.py").read_text()
    first = formatted.splitlines().index("    rate = max(") + 1

    (finding,) = project.findings()
    (cause,) = finding["causes"]
    assert (finding["verdict"], cause["action"], cause["confidence"]) == ("confirmed", bug, 0.99)
    assert places(project) == {"test_net": [("price.py", first, tuple(range(first, first + 11)))]}

    project.run(project.runtime.undoer.undo(bug))
    lines = formatted.splitlines(keepends=True)
    lines[first - 1 : first + 10] = ["    rate=max(1,0,0,0,0,0,0,0,0)\n"]
    assert (project.root / "price.py").read_text() == "".join(lines)
    assert project.findings() == []


def test_what_prettier_does_to_a_test_is_no_change_to_it(watch):
    written = "test('it\\'s paid',()=>{expect(pay()).toEqual({'net':1.50,tax:2.0})})\n"
    formatted = 'test("it\'s paid", () => {\n  expect(pay()).toEqual({ net: 1.5, tax: 2 });\n});\n'
    project = watch({"pay.test.js": written}, only=["integrity"])
    project.wait()
    project.edit({"pay.test.js": formatted})
    changed_tests = project.runtime.sessions.changed_tests
    assert (project.findings(all=True), changed_tests(project.session)) == ([], [])

    project.replace("pay.test.js", "tax: 2", "tax: 20")
    project.wait()
    assert [each.code for each in changed_tests(project.session)] == ["behaviour-changed"]
