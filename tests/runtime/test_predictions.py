import json

import pytest

from tests.support.projects import SHOP

USERS = {
    "shop/tax.py": "from shop import cart\n\n\ndef tax(prices):\n    return cart.total(prices)\n",
    "shop/stock.py": "from .cart import total\n\nEMPTY = total([])\n",
    "shop/alone.py": "NAME = 'shop'\n",
}
RENAME = "sed -i 's/def total/def subtotal/' shop/cart.py"


def predict(project, command):
    return project.connection.post("/v1/predictions", calls=[{"command": command}])["items"][0]


def shell(project, command):
    project.cli("exec", "--", "sh", "-c", command)
    return project.log()[-1]


def signals(project):
    project.wait()
    return project.connection.get("/v1/signals")["items"]


def test_it_is_known_beforehand_that_an_edit_removes_what_three_files_import(make_project):
    project = make_project(SHOP | USERS).start()

    expected = project.json("predict", "--", RENAME)

    assert expected["findings"] == [
        "This removes `total` from shop/cart.py, which 3 files import: "
        "shop/receipt.py, shop/stock.py, shop/tax.py."
    ]
    assert (expected["decision"], expected["reversible"]) == ("allow", True)
    assert expected["risk"] > 0.9
    assert expected["files"] == ["shop/cart.py"]
    assert expected["dependents"] == ["shop/receipt.py", "shop/stock.py", "shop/tax.py"]
    assert expected["tests"] == ["tests/test_receipt.py"]
    assert (project.root / "shop/cart.py").read_text() == SHOP["shop/cart.py"]
    assert project.log() == []


def test_dependents_follow_the_tree_as_it_changes(make_project):
    project = make_project(SHOP | {"late.py": "import shop.extra\n"}).start()
    assert predict(project, "rm shop/cart.py")["dependents"] == ["shop/receipt.py"]

    project.edit({"shop/extra.py": "from shop.cart import total\n", "shop/receipt.py": ""})

    expected = predict(project, "rm shop/cart.py")
    assert (expected["dependents"], expected["tests"]) == (["shop/extra.py", "late.py"], [])
    assert expected["findings"] == [
        "This removes shop/cart.py, which 1 file imports: shop/extra.py."
    ]


def test_predict_takes_an_array_and_needs_no_earlier_start(make_project):
    project = make_project()
    commands = ["ls", "git push --force", "echo 'unclosed", "x" * 10_000_000]

    answers = json.loads(project.cli("predict", "--stdin", input=json.dumps(commands)).stdout)

    assert [each["decision"] for each in answers[:3]] == ["allow", "ask", "allow"]
    assert [each["risk"] for each in answers[:2]] == [0, 0.9]
    assert all(0 < len(each["reason"]) < 1000 for each in answers)


@pytest.mark.parametrize("given", ["", "{}", '["ls", 1]', "[" * 100_000])
def test_predict_explains_bad_input(make_project, given):
    done = make_project().cli("predict", "--stdin", input=given, code=2)

    assert done.stderr.endswith('Give a JSON array of shell texts, such as ["ls", "git push"].\n')


def test_risks_are_learnt_from_outcomes_and_outlast_a_crash(make_project):
    script = {"make.sh": 'echo "$1" > "shop/made_$2.py"\n', "tidy.sh": "date +%N > notes.txt\n"}
    project = make_project(SHOP | script, only=["syntax"]).start()
    harmful, harmless = "sh make.sh 'def (' {}", "sh tidy.sh"
    first = predict(project, harmful)["risk"]
    assert predict(project, harmless)["risk"] == first
    assert predict(project, harmless)["duration_s"] is None

    for turn in range(3):
        shell(project, harmful.format(turn))
        shell(project, harmless)
        project.wait()
    learnt = [predict(project, command) for command in (harmful, harmless)]
    project.kill()
    project.start()

    assert learnt[0]["risk"] > max(first, learnt[1]["risk"])
    assert learnt[1]["duration_s"] > 0
    assert [predict(project, command) for command in (harmful, harmless)] == learnt
    project.stop()
    project.start()
    assert [predict(project, command) for command in (harmful, harmless)] == learnt
    accuracy = project.connection.get("/v1/status")["predictions"]
    assert (accuracy["scored"], accuracy["harmed"], accuracy["base_rate_brier"]) == (6, 3, 0.25)


def test_a_call_that_takes_far_longer_than_its_kind_is_a_signal(make_project):
    project = make_project().start()

    def take(duration_s):
        session = {"host": "python", "key": "timer"}
        action = project.connection.post("/v1/actions", session=session, tool="build")["id"]
        project.connection.post(f"/v1/actions/{action}/end", duration_s=duration_s)
        return [(each["kind"], each["text"]) for each in signals(project)]

    assert take(2) == take(9) == []
    assert take(200) == [
        ("miss", "a3 did not go as predicted. It took 200 s, where 5.5 was expected.")
    ]


def test_an_unforeseen_breakage_stays_one_signal_and_says_that_it_was_a_miss(make_project):
    test = "def test_title():\n    assert open('README.md').read() == '# Shop\\n'\n"
    project = make_project(SHOP | {"tests/test_readme.py": test}, only=["pytest"]).start()

    shell(project, "sed -i 's/Shop/Store/' README.md")

    (signal,) = signals(project)
    assert (signal["kind"], signal["count"]) == ("findings", 1)
    risk = project.log()[0]["prediction"]["risk"]
    assert signal["misses"] == [f"It caused a finding, though its risk was put at {risk:.0%}."]
    assert project.json("show", "a1")["misses"] == signal["misses"]


def test_an_action_that_is_convicted_later_is_reviewed_again(make_project):
    project = make_project().start()
    shell(project, "sed -i 's/sum(prices)/max(prices)/' shop/cart.py")
    project.wait()
    assert project.connection.get("/v1/status")["predictions"]["harmed"] == 0

    project.connection.post("/v1/observations", command="grep -q sum shop/cart.py", wait_s=60)
    project.wait()

    accuracy = project.connection.get("/v1/status")["predictions"]
    assert (accuracy["scored"], accuracy["harmed"]) == (1, 1)


def test_a_reading_command_is_no_suspect_beside_one_that_writes(make_project):
    project = make_project().start()

    def begin(key, command):
        session = {"host": "python", "key": key}
        return project.connection.post("/v1/actions", session=session, tool="sh", command=command)

    calls = [begin("reader", "grep -r total ."), begin("writer", "make generate")]
    (project.root / "made.txt").write_text("")
    for call in calls:
        project.connection.post(f"/v1/actions/{call['id']}/end")

    assert [(a["changed"], a["ambiguous_with"]) for a in project.log()] == [
        ([], []),
        (["made.txt"], []),
    ]
