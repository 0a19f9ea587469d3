"""In jest and vitest an old failure hides no new one, and a title may change on each run."""

import json

import pytest

from knockon.observers.identity import steady_name
from tests.support.node import install

SHOP = {"twin": 1, "each": 1, "all": 1, "key": 1, "late": 1, "ready": 1}
TESTS = """\
const shop = require("./shop.json");
const check = (name) => { if (!shop[name]) throw new Error(`no ${name}`) };
afterAll(() => check("all"));
test("twin", () => { throw new Error("old") });
test("twin", () => check("twin"));
describe("till", () => {
  afterEach(() => check("each"));
  test("old", () => { throw new Error("old") });
});
test(`old ${Math.random()}`, () => { throw new Error("old") });
test(`key ${require("crypto").randomUUID()}`, () => check("key"));
(shop.ready ? test : test.skip)("ready", () => {});
test("late", async () => {
  if (process.env.VITEST) setTimeout(() => check("late"));
  await new Promise((done) => setTimeout(done, 20));
});
"""


@pytest.mark.parametrize("runner", ["jest", "vitest"])
def test_each_new_failure_beside_an_old_one_is_a_finding(watch, runner):
    manifest = json.dumps(
        {"scripts": {"test": f"{runner} --globals" if runner != "jest" else runner}}
    )
    files = {"package.json": manifest, "shop.json": json.dumps(SHOP), "a.test.js": TESTS}
    # Proof is tested elsewhere, and would take many starts of the runner.
    project = watch(files, only=[runner], config="[replay]\nbudget_s = 0.01\n")
    install(project.root, runner)
    assert project.wait()[runner]["preexisting"] == 3

    project.edit({"shop.json": json.dumps(dict.fromkeys(SHOP, 0))})
    found = {(f["rule"], f["subject"].partition(" ")[0]): f["message"] for f in project.findings()}

    if runner == "vitest":
        assert found.pop(("unhandled", "(outside")) == "Error: no late"
    assert "no all" in found.pop(("unhandled", "a.test.js"))
    assert found == {
        ("failed", "a.test.js::twin"): "Error: no twin",
        ("failed", "a.test.js::till"): "It fails in 2 ways: Error: old; Error: no each",
        ("failed", "a.test.js::key"): "Error: no key",
        ("vanished", "a.test.js::ready"): "1 test that ran before no longer runs: skipped, "
        "deselected or expected to fail.",
    }

    project.edit({"shop.json": json.dumps(SHOP)})
    assert {each["state"] for each in project.findings(all=True)} == {"fixed"}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("at 2031-01-04T06:03:01.123Z", "at 2031-01-05T17:00:59.004Z"),
        ("pkg::TestKey/1933000000123", "pkg::TestKey/1933000009876"),
        ("a.B::[1] Cart@1b6d3586", "a.B::[1] Cart@4554617c"),
        ("reads /tmp/jest-Xq3f/a.txt", "reads /tmp/jest-p0Zk/a.txt"),
        ("has [a, b]", "has [b, a]"),
        ("user k3j5h2l9x0", "user 9sd8f7gq1z"),
    ],
)
def test_what_a_run_makes_up_is_no_part_of_a_name_unless_the_source_spells_it(one, other):
    assert steady_name(one, lambda text: False) == steady_name(other, lambda text: False)
    assert steady_name(one, lambda text: True) != steady_name(other, lambda text: True)


def test_the_name_of_a_class_or_a_function_is_never_taken_for_random():
    name = "com.s3client.Base64Test::testIssue12345"

    assert steady_name(name, lambda text: False) == name
