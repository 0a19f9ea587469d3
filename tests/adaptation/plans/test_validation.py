import json
import os
import sys
from dataclasses import replace
from unicodedata import normalize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knockon.adaptation.plans.file.faults import Fault
from knockon.adaptation.plans.file.validation import WorkspaceView, vet
from knockon.adaptation.plans.file.workspace_facts import MissedDependent
from knockon.codemap.codemap import CodeMap
from knockon.codemap.imports import Dependents
from knockon.gate.ruling import GateContext
from knockon.schemas.plans import Footing
from knockon.schemas.tree import Unprotected
from tests.support.trees import Scene, write

DECOMPOSED = normalize("NFD", "src/my café/é.py")
FILES = {
    "src/cart.py": "import os\nclass Cart:\n    size = 0\n    def add(self): ...\ndef total(): ...",
    "src/api.py": "import cart\nimport tax\n",
    "src/shop.py": "import cart\ncart.total()\n",
    "src/front.py": "import api\n",
    "src/gen/schema.py": "",
    "src/a.ts": "export function price() {}\n",
    "src/b.ts": "import { price } from './a'\n",
    "tests/test_cart.py": "from cart import total\n",
    "README.md": "",
    DECOMPOSED: "def thé(): ...\n",
}
CONTRACT = {
    "goal": "g",
    "scope": ["src/**", "tests"],
    "off_limits": ["src/gen/**"],
    "acceptance": ["python -m pytest -q"],
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vetting").resolve()
    scene = Scene(folder, FILES)
    write(scene.workspace, {"node_modules/.bin/tsc": "", "build/old.txt": ""})
    tree, codemap = scene.mirror.tree, CodeMap(scene.blobs.get)
    dependents = Dependents(tree, ["src", ""], codemap.outline)
    dependents.catch_up()
    return WorkspaceView(
        dependents=dependents,
        read=codemap.read,
        context=GateContext(
            workspace=str(scene.workspace),
            home=str(folder / "home"),
            state_home=str(folder / "state"),
            unprotected=[Unprotected(path=p, reason="output") for p in ("node_modules", "build")],
        ),
        path=os.pathsep.join([os.path.dirname(sys.executable), os.defpath]),
        risk=lambda command, writes: 0.8 if "src/front.py" in writes else 0.1,
    )


def vetted(site, *steps, driver="agent", finished=(), **top):
    steps = [{"id": "abcdef"[n], "intent": "i", **step} for n, step in enumerate(steps or [{}])]
    text = json.dumps(CONTRACT | top | {"steps": steps})
    return vet(text, site, driver=driver, finished=finished)


def said(remarks):
    return [f"{remark.place}: {remark.message}" for remark in remarks]


def test_a_sound_plan_comes_back_in_a_workable_order_with_its_footing(site):
    result = vetted(
        site,
        {"touches": "src/api.py", "after": "c", "run": "python -c pass"},
        {"run": "sed s/a/b/ src/cart.py > tmp && mv tmp src/cart.py"},
        {"creates": "src/tax.py"},
        {"run": "python -c pass"},
        {},
    )

    assert (result.faults, result.warnings) == ((), ())
    assert [(step.id, step.footing) for step in result.written.steps] == [
        ("b", Footing(writes=("src/cart.py",), reach=4, risk=0.1)),
        ("c", Footing(writes=("src/tax.py",), risk=0.1)),
        (
            "a",
            Footing(writes=("src/api.py",), uses=("src/cart.py", "src/tax.py"), reach=1, risk=0.1),
        ),
        ("d", Footing(opaque=True, risk=0.1)),
        ("e", Footing(opaque=True, risk=0.1)),
    ]


def test_faults_of_form_and_of_substance_come_together_with_their_lines(site):
    text = """\
goal = "g"
scope = ["src"]
acceptance = ["pytest"]
[[steps]]
id = "one"
after = ["two"]
intent = 1
touches = [
  "src/crat.py",
  "README.md",
]
symbols = ["src/cart.py::totl"]
[[steps]]
id = "two"
intent = "i"
after = ["one", "two", "onne"]
"""
    result = vet(text, site, driver="agent")

    assert result.written is None
    assert [(fault.line, fault.message) for fault in result.faults] == [
        (6, "These steps form a cycle: `one` after `two` after `one`. Remove one of the links."),
        (7, "It must be text, in quotes, not a number."),
        (
            9,
            "`src/crat.py` does not exist. Did you mean `src/cart.py`? "
            "If it is new, list it under `creates`.",
        ),
        (
            10,
            "`README.md` is outside the plan's scope. "
            "Drop it from the step, or change the contract.",
        ),
        (
            12,
            "`src/cart.py` has no `totl`. Did you mean `total`? If it is new, list "
            "`src/cart.py::totl` under `creates` of the step that adds it.",
        ),
        (16, "A step cannot come after itself. Remove the entry."),
        (16, "There is no step `onne`. Did you mean `one`?"),
    ]


@pytest.mark.parametrize(
    "step",
    [
        {"touches": ["tests", "src/*.ts"]},
        {"creates": "src/new", "touches": "src/new/*.py", "symbols": "src/new/a.py::f"},
        {"creates": "src/cart.py::subtotal", "symbols": "src/cart.py::subtotal"},
        {
            "symbols": [
                f"src/cart.py::{name}" for name in ("os", "Cart.size", "Cart::add", "total()")
            ]
        },
        {"symbols": "src/a.ts::price"},
        {"run": "mkdir -p src/new tests && rm -rf dist"},
        {"run": "cat > src/n.py <<'EOF'\nit's (\nEOF"},
    ],
)
def test_what_exists_or_is_declared_new_passes(site, step):
    result = vetted(site, step)

    assert said(result.faults + result.warnings) == []


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"touches": "src/*.rs"}, "`src/*.rs` matches no file"),
        ({"touches": "src/no.py", "done_when": "test -f src/no.py"}, "does not exist"),
        ({"touches": "src"}, "takes in `src/gen/schema.py`, which is off limits"),
        ({"creates": "src/gen/new.py"}, "creates: `src/gen/new.py` is off limits"),
        ({"creates": "docs/*.md"}, "outside the plan's scope"),
        ({"touches": "src/{a,b}.ts"}, "braces are not expanded"),
        ({"touches": "src\\cart.py"}, "separate folders with `/`"),
        ({"symbols": "src/cart.py::Cart.remove"}, "has no `Cart.remove`"),
        ({"symbols": "src/a.ts::pric"}, "Did you mean `price`?"),
        ({"symbols": "src/no.py::f"}, "`src/no.py` does not exist"),
        ({"run": "echo x >> README.md"}, "run: It changes `README.md`, which is outside"),
        ({"run": "rm -r src"}, "It changes `src/gen/schema.py`, which is off limits"),
        ({"run": "mkdir -p src/gen"}, "off limits"),
        ({"run": "echo 'open"}, "does not parse as shell"),
        ({"run": "rm -rf /"}, "The gate denies it"),
        ({"done_when": "git push --force"}, "A check runs unasked"),
    ],
)
def test_a_step_that_cannot_work_is_one_fault(site, step, message):
    (fault,) = said(vetted(site, step).faults)

    assert message in fault


@pytest.mark.parametrize(
    ("steps", "top", "message"),
    [
        ([{"touches": "src/n.py"}, {"creates": "src/n.py"}], {}, "Add that to `after`"),
        ([{"creates": "src/cart.py"}], {}, "exists already"),
        ([{"run": "no-such-tool x"}], {}, "there is no program `no-such-tool` on PATH"),
        ([], {"acceptance": "tests/test_cart.py"}, "is not executable"),
        ([], {"acceptance": "true"}, "cannot fail"),
        ([], {"acceptance": "echo ok"}, "cannot fail"),
        ([], {"acceptance": "pytest || true"}, "cannot fail"),
        ([], {"acceptance": "python check.py"}, "there is no file `check.py`"),
        ([{"run": "python -m pip install newt"}], {"acceptance": "newt -q"}, "may not run"),
        ([], {"off_limits": "src/gem/**"}, "matches nothing. Did you mean `src/gen`?"),
    ],
)
def test_a_doubt_is_a_warning_and_the_plan_stands(site, steps, top, message):
    result = vetted(site, *steps, **top)
    (warning,) = said(result.warnings)

    assert result.written
    assert message in warning


def test_a_module_that_the_environment_lacks_is_a_warning(site, tmp_path):
    write(tmp_path, {"pyvenv.cfg": "", "bin/python": "", "lib/python3/site-packages/six.py": ""})
    (tmp_path / "bin/python").chmod(0o755)
    checks = [f"python -m {module}" for module in ("six", "unittest", "cart", "pytets")]

    assert said(vetted(replace(site, path=str(tmp_path / "bin")), acceptance=checks).warnings) == [
        "acceptance: It may not run: `python` seems to have no module `pytets`."
    ]


@pytest.mark.parametrize(
    "check",
    [
        *("the code looks clean", "Tests pass", "make sure that it works", "pytest -q passes"),
        *("test that it doesn't crash.", "All green", "./check.sh", "timeout 5 no-such-tool"),
        "pytest && no-such-tool",
    ],
)
def test_a_check_that_cannot_be_run_is_refused(site, check):
    (fault,) = vetted(site, acceptance=check).faults

    assert fault.message.startswith(f"`{check}` is not a measurable command")


@pytest.mark.parametrize(
    "check",
    [
        *("! grep -rq the src", "[ -f src/a.ts ]", "pytest -k passes", "test ! -e pass"),
        *(
            "cd tests && ../src/made.sh",
            "src/made.sh",
            "node_modules/.bin/tsc",
            "A=1 env B=2 pytest",
        ),
        *("python -c 'import cart; assert cart is not None'", 'test "$(ls | wc -l)" -gt 1'),
        *("f() { test -f $1; }; f README.md", "for f in src/*.py; do python $f; done"),
        "python - <<'EOF'\nassert 'the' is not None\nEOF",
    ],
)
def test_a_real_check_passes(site, check):
    result = vetted(site, {"creates": "src/made.sh"}, acceptance=check)

    assert said(result.faults + result.warnings) == []


def test_a_command_that_the_gate_asks_about_is_marked_for_approval(site):
    result = vetted(site, {"run": "git push --force"})
    hazard = result.written.steps[0].footing.hazard

    assert "git push --force" in hazard
    assert said(result.warnings) == [
        f'step "a": run: The plan will pause here for approval. {hazard}'
    ]


def test_plan_run_refuses_a_step_without_a_command(site):
    assert vetted(site, driver="run").faults == (
        Fault(
            'step "a": run',
            1,
            "It is missing, so the step is an agent's. Give it a command, or use "
            "`knockon plan load` to govern an attached agent.",
        ),
    )


@pytest.mark.parametrize(
    ("command", "in_place"),
    [
        *((c, True) for c in ("git commit -am x", "git -C src mv a.ts c.ts", "uv pip install x")),
        *((c, True) for c in ("python -m pip install x", "yarn", "npm ci", "python -m build")),
        *((c, True) for c in ("echo x > build/new.txt", "sh -c 'poetry add x'")),
        *((c, False) for c in ("git diff --quiet", "pip list", "npm test", "uv run pytest")),
        ("echo git commit >> src/a.ts", False),
    ],
)
def test_a_command_whose_work_a_copy_would_lose_runs_in_place(site, command, in_place):
    assert vetted(site, {"run": command}).written.steps[0].in_place is in_place


def test_accents_take_the_spelling_of_the_tree(site):
    new = "src/my café/new.py"
    step = {"touches": "src/my café/é.py", "creates": new, "symbols": "src/my café/é.py::thé"}
    (step,) = vetted(site, step).written.steps

    assert step.touches == (DECOMPOSED, normalize("NFD", new))
    assert step.symbols == (f"{DECOMPOSED}::thé",)


def test_forgotten_dependents_are_listed_with_the_symbols_users_first(site):
    result = vetted(
        site,
        {"touches": "src/cart.py", "symbols": "src/cart.py::total"},
        {"touches": ["tests", "src/a.ts"], "symbols": "src/a.ts::price"},
    )

    assert result.written
    assert result.forgotten == (
        MissedDependent("src/shop.py", "src/cart.py::total", "a"),
        MissedDependent("src/b.ts", "src/a.ts::price", "b"),
        MissedDependent("src/api.py", "src/cart.py", "a"),
    )


def test_what_finished_steps_touched_may_have_gone(site):
    first = {"touches": ["src/old.py", "src/cart.py"], "symbols": "src/shop.py::old"}
    second = {"touches": "src/old.py", "symbols": "src/cart.py::old"}

    assert len(vetted(site, first, second).faults) == 4
    assert vetted(site, first, second, finished=["a"]).faults == ()


def test_a_better_order_is_proposed_and_not_applied(site):
    result = vetted(site, *({"touches": f"src/{name}"} for name in ("a.ts", "b.ts", "front.py")))

    assert [step.id for step in result.written.steps] == ["a", "b", "c"]
    assert result.order.steps == ("c", "a", "b")


PIECES = ["src", "/", "*", "**", "[", "]", "z-a", "\\", "::", ".py", " ", "é", "'", "$(", "-m", "!"]
TEXTS = st.lists(
    st.sampled_from([*PIECES, "python ", "env ", "\n", "cart", "#", ".", ";"]), max_size=6
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["scope", "off_limits", "acceptance", "risks"]),
    st.sampled_from(["touches", "creates", "symbols", "after", "run", "done_when"]),
    TEXTS.map("".join),
)
def test_any_plan_is_either_accepted_or_refused_with_faults(site, top, key, text):
    result = vetted(site, {key: text}, {"touches": "src/cart.py"}, **{top: text})

    assert (result.written is None) == bool(result.faults)
    assert all(each.isprintable() for each in said(result.faults + result.warnings))
