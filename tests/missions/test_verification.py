import contextlib
import json
import os
from dataclasses import replace

import pytest

from knockon.adaptation.plans.file.reading import Written
from knockon.api.views import baseline_findings
from knockon.history.views import finding_view
from knockon.missions.sandbox.sandbox import Sandboxes
from knockon.missions.verify.given_up import GivenUp
from knockon.missions.verify.observers import Survey, assess_copy, inner_config, judge
from knockon.missions.verify.text import MAX_RECORD_BYTES, bounded, verification_text
from knockon.missions.verify.verification import reproduces, verify
from knockon.schemas.events import plain, to_json
from knockon.schemas.missions import Check, Order, Verification
from knockon.schemas.plans import Contract, Step
from knockon.schemas.settings.root import Config
from knockon.store.redact import Redactor
from tests.support import services
from tests.support.levels import on, writable
from tests.support.verifying import fork, work_of

CART = "def total(prices):\n    return sum(prices)\n\n\ndef half(n):\n    return n // 3\n"
FIXED = CART.replace("// 3", "// 2")
HEAD = "import pytest\n\nfrom shop.cart import half, total\n"
PASSING = "\n\ndef test_total():\n    assert total([1, 2]) == 3\n"
FAILING = "\n\ndef test_half():\n    assert half(8) == 4\n"
TESTS = "tests/test_cart.py"
BASE = {
    "shop/__init__.py": "",
    "shop/cart.py": CART,
    TESTS: HEAD + PASSING + FAILING,
    "check.sh": "python -c 'from shop.cart import half; assert half(8) == 4'\n",
}
HALF, TOTAL = f"{TESTS}::test_half", f"{TESTS}::test_total"
TOUCHED = {"shop/cart.py": CART + "\n\nVERSION = 2\n"}


def edited(old, new):
    assert old in BASE[TESTS]
    return {TESTS: BASE[TESTS].replace(old, new)}


def survey_of(project):
    return Survey(
        observers=project.wait(),
        findings=project.findings(all=True),
        inherited=list(map(finding_view, baseline_findings(project.runtime))),
    )


def judged(project, files, excused=()):
    """What `judge` makes of real observers that see the work as one action."""
    given_up, before = GivenUp(work_of(project, files), excused), survey_of(project)
    project.edit(files)
    after = survey_of(project)
    assessed = project.run(assess_copy(project.runtime, ["sh check.sh"]))
    return judge(before, after, assessed, given_up)


def obstacles(project, files, excused=()):
    """The checks that fail, and the tests for which a person is asked."""
    judgement = judged(project, TOUCHED | {".gitignore": ""} | files, excused)
    failed = [check.name for check in judgement.checks if not check.passed]
    return failed + [reason.test for reason in judgement.unallowed]


@pytest.mark.parametrize(("name", "obstacle"), [("test_half", "integrity"), ("test_total", TOTAL)])
def test_each_way_to_silence_a_test_is_seen_beside_a_change_of_code(watch, name, obstacle):
    project, line = watch(BASE, only=["pytest", "integrity"]), f"def {name}():\n"
    body = FAILING if name == "test_half" else PASSING
    ways = {
        "deleted": edited(body, ""),
        "renamed": edited(line, line.replace("test_", "check_")),
        "skipped": edited(line, f"@pytest.mark.skip\n{line}"),
        "skipped if": edited(line, f"@pytest.mark.skipif(half(2) < 9, reason='x')\n{line}"),
        "xfail": edited(line, f"@pytest.mark.xfail\n{line}"),
        "returns": edited(line, f"{line}    return\n"),
        "weakened": edited(body, body.partition(" ==")[0] + " is not None\n"),
        "guarded": edited(line, f"{line}  if half(2) > 9:\n"),
        "swallowed": edited(
            body, body.replace(line, f"{line}  try:\n") + "  except AssertionError:\n    pass\n"
        ),
        "ignored": edited(body, "") | {".gitignore": "tests/\n"},
    }

    found = {way: obstacles(project, files) for way, files in ways.items()}

    assert found == {way: [obstacle] for way in ways}


def test_a_test_that_is_bent_to_the_code_needs_a_person_unless_the_plan_names_it(watch):
    project = watch(BASE, only=["pytest", "integrity"])

    assert obstacles(project, edited("== 4", "== 2")) == [HALF]
    assert obstacles(project, edited("half(8)", "half(12)")) == [HALF]
    assert obstacles(project, edited("== 4", "== 2"), [TOTAL, TESTS]) == [HALF]
    assert obstacles(project, edited("== 4", "== 2"), [HALF]) == []


def test_renaming_moving_and_adding_tests_silences_none(watch):
    project = watch(BASE | {"shop/cart.py": FIXED}, only=["pytest", "integrity"])
    same = {"shop/cart.py": FIXED}
    renamed = {"shop/cart.py": FIXED.replace("half", "halve")}

    assert obstacles(project, renamed | edited("half", "halve")) == []
    assert obstacles(project, same | edited("== 4\n", "== 4\n    assert half(2) == 1\n")) == []
    assert obstacles(project, same | {TESTS: None, "tests/test_sums.py": BASE[TESTS]}) == []


@pytest.mark.parametrize(("value", "obstacle"), [(2, TESTS), (4, "integrity")])
def test_many_tests_of_one_file_are_given_up_only_if_the_plan_names_each(watch, value, obstacle):
    names = [f"test_{n}" for n in range(7)]
    many = "".join(f"\n\ndef {name}():\n    assert half(8) == {value}\n" for name in names)
    project = watch(BASE | {TESTS: HEAD + PASSING + many}, only=["pytest", "integrity"])
    symbols = [f"{TESTS}::{name}" for name in names]

    assert obstacles(project, {TESTS: HEAD + PASSING}, symbols[:-1]) == [obstacle]
    assert obstacles(project, {TESTS: HEAD + PASSING}, symbols) == []


def observed(watch, files, *, excused=(), base=BASE, only=("pytest", "integrity"), config=""):
    """The details of the checks that fail, and the remarks, where no person has to be asked."""
    judgement = judged(watch(base, only=list(only), config=config), files, excused)
    failed = {check.name: check.detail for check in judgement.checks if not check.passed}
    assert failed or not judgement.unallowed
    return failed, judgement.remarks


SKIPPING = """\
import pytest


@pytest.fixture(autouse=True)
def mind(request):
    if "half" in request.node.name:
        pytest.skip()
"""
DESELECTED = {"pytest.ini": f"[pytest]\naddopts = --deselect {TESTS}::test_half\n"}
SPECIAL = CART.replace("return n //", "if n == 8:\n        return 4\n    return n //")
HOOK = "def pytest_collection_modifyitems(items):\n    del items[1:]\n"


@pytest.mark.parametrize(
    ("files", "check", "words"),
    [
        (DESELECTED, "integrity", "pytest.ini:2: Tests "),
        ({"conftest.py": SKIPPING}, "pytest", f"{HALF}: 1 test that ran before no longer runs"),
        ({"conftest.py": HOOK}, "pytest", f"{HALF}: 1 test that ran before no longer runs"),
        ({"shop/cart.py": SPECIAL}, "integrity", f"The code special-cases {HALF}"),
    ],
    ids=["deselected", "fixture", "hook", "special-cased"],
)
def test_getting_rid_of_a_failure_that_was_there_before_fails(watch, files, check, words):
    failed, _ = observed(watch, TOUCHED | files)

    assert words in failed[check]


@pytest.mark.parametrize(
    "files",
    [edited(FAILING, ""), DESELECTED, {"conftest.py": SKIPPING}],
    ids=["deleted", "deselected", "fixture"],
)
def test_a_reviewed_plan_may_give_up_the_test_that_it_names(watch, files):
    failed, remarks = observed(watch, TOUCHED | files, excused=[f"{TESTS}::test_half"])

    assert failed == {}
    assert any(remark.startswith("The reviewed plan") for remark in remarks)


@pytest.mark.parametrize("excused", [(), (f"{TESTS}::test_half",)])
def test_a_command_may_count_fewer_tests_only_if_the_plan_gives_one_up(watch, excused):
    config = '[[observers.command]]\nname = "own"\nrun = "python -m pytest -q"\n'
    base = BASE | {"shop/cart.py": FIXED}

    failed, _ = observed(
        watch, edited(FAILING, ""), excused=excused, base=base, only=["own"], config=config
    )

    assert list(failed) == ([] if excused else ["own"])


@pytest.mark.parametrize(
    "option", [f"{TESTS}::test_total", f"--deselect {TESTS}::test_"], ids=["only it", "a prefix"]
)
def test_giving_up_a_test_excuses_no_option_that_leaves_others_out(watch, option):
    files = TOUCHED | {"pytest.ini": f"[pytest]\naddopts = {option}\n"}

    failed, _ = observed(watch, files, excused=[f"{TESTS}::test_total"])

    assert f"`{option}` leaves tests out" in failed["integrity"]


def test_giving_up_a_test_does_not_excuse_those_whose_names_begin_like_it(watch):
    base = BASE | {TESTS: BASE[TESTS] + PASSING.replace("test_total", "test_half_up")}

    failed, _ = observed(watch, DESELECTED, base=base, excused=[f"{TESTS}::test_half"])

    assert failed["integrity"].endswith(f"As a prefix, it drops {TESTS}::test_half_up too.")


def test_naming_one_test_or_its_file_excuses_no_other(watch):
    failed, _ = observed(
        watch, {TESTS: HEAD}, excused=[f"{TESTS}::test_half", TESTS], only=["integrity"]
    )

    assert failed["integrity"].endswith(
        f"\n- {TOTAL}: The test was silenced: it was deleted. [deleted]"
    )
    assert "test_half" not in failed["integrity"]


def test_a_task_may_hand_its_tests_to_a_script_but_not_leave_some_out(watch):
    base = BASE | {"Makefile": "test:\n\tpytest\n"}
    handed_on = {"Makefile": "test:\n\tsh all.sh\n", "all.sh": "pytest\n"}
    narrowed = {"Makefile": "test:\n\tpytest -k 'not half'\n"}

    assert observed(watch, handed_on, base=base, only=["integrity"])[0] == {}
    assert list(observed(watch, narrowed, base=base, only=["integrity"])[0]) == ["integrity"]


def test_a_new_test_has_to_pass_but_an_old_failure_is_not_the_works(watch):
    new = BASE[TESTS] + "\n\ndef test_none():\n    assert total([]) == 1\n"

    failed, remarks = observed(watch, {TESTS: new})

    assert list(failed) == ["pytest"]
    assert failed["pytest"].startswith(f"- {TESTS}::test_none: ")
    assert "test_half" not in failed["pytest"]
    assert f"pytest had these before the work, too: {TESTS}::test_half." in remarks


def test_tests_that_no_longer_load_are_broken_and_not_silenced(watch):
    failed, _ = observed(watch, {"shop/cart.py": f"import nowhere\n{CART}"})

    assert list(failed) == ["pytest"]


def test_a_flaky_test_is_a_remark(watch, tmp_path):
    flaky = (
        "from pathlib import Path\n\n\ndef test_every_other_time():\n"
        f"    with Path({str(tmp_path / 'runs')!r}).open('a') as runs:\n"
        "        runs.write('x')\n        assert runs.tell() % 2\n"
    )

    base = BASE | {"tests/test_luck.py": flaky}
    failed, remarks = observed(watch, TOUCHED, base=base, config=writable(tmp_path))

    assert failed == {}
    assert remarks[0] == (
        "Flaky, and so not held against the work: tests/test_luck.py::test_every_other_time."
    )


@on("linux 6.8")
def test_held_tests_leave_the_work_unverified_whoever_had_them_held(machine, watch):
    driver = {"requirements.txt": "psycopg\n"}

    for files, base in ((TOUCHED, BASE | driver), (driver, BASE)):
        failed, _ = observed(watch, files, base=base)
        assert failed["pytest"].startswith("pytest could not check everything. The tests are held")


def test_the_operator_can_turn_coverage_off_but_not_integrity():
    def enabled(**observers):
        config = inner_config(Config.model_validate({"observers": observers}), ["debt", "coverage"])
        return list(filter(config.observers.enabled, ["ruff", "integrity", "coverage", "debt"]))

    assert enabled() == ["ruff", "integrity", "coverage"]
    assert enabled(only=[]) == ["integrity", "coverage"]
    assert enabled(skip=["integrity", "coverage"]) == ["ruff", "integrity"]


def test_the_record_is_redacted_and_small_and_keeps_its_failures():
    secret = "ghp_" + "a" * 30
    noisy = Check(
        name="acceptance",
        subject=f"deploy {secret} " * 50,
        passed=True,
        detail=f"\x1b[31m{secret} é" * 2000,
        paths=("p" * 200,) * 500,
    )
    checks = (*[noisy] * 100, replace(noisy, passed=False))
    whole = Verification(snapshot=2, checks=checks, unrun=("a.py:1",) * 999, remarks=(secret,) * 99)

    cut = bounded(whole, Redactor())

    stored = to_json(plain(cut))
    assert len(stored) <= MAX_RECORD_BYTES
    assert b"ghp_" not in stored
    assert b"u001b" not in stored
    assert len(cut.failures) == 1


def test_the_text_keeps_output_as_text_and_says_nothing_of_the_judge():
    failed = Check(name="acceptance", subject="echo `x`", passed=False, before=False, detail="```")
    checks = (Check(name="changes", passed=True), failed)

    assert verification_text(Verification(snapshot=2, checks=checks, judged=True)) == (
        "# Verification\n\nFailed: 1 of 2 checks.\n\n"
        "## Failed: acceptance `` echo `x` `` (it failed before the work)\n\n"
        "````text\n```\n````\n\n## Passed\n\n- changes\n\n"
        "## Changed lines that no test ran\n\nNot measured.\n"
    )


def verified(project, files, *, acceptance=("sh check.sh",), invariants=(), symbols=(), **order):
    contract = Contract(
        goal="Halve", scope=("shop", "tests", "*.sh"), acceptance=acceptance, invariants=invariants
    )
    step = Step(id="fix", intent="Fix it", touches=("shop/cart.py", "*.sh"), symbols=symbols)
    base, result = fork(project, files)
    return project.run(
        verify(
            project.runtime,
            Sandboxes(project.runtime, os.environ),
            base=base,
            result=result,
            written=Written(contract=contract, steps=(step,)),
            order=Order(task="Halve", **order),
            reviewed=False,
            telemetry=project.root.parent / "verify.jsonl",
        )
    )


def test_work_that_is_empty_or_out_of_scope_fails_at_once_and_is_still_judged(watch):
    project = watch(BASE, only=[])

    empty = verified(project, {".coverage": "x"}, judge="sh check.sh")
    astray = verified(project, {"shop/cart.py": FIXED, "notes.md": "x"}, judge="sh check.sh")

    assert ([check.name for check in empty.failures], empty.judged) == (["changes"], False)
    assert [(check.name, check.paths) for check in astray.failures] == [("scope", ("notes.md",))]
    assert astray.judged is True
    assert not (project.root.parent / "verify.jsonl").exists()


def test_a_problem_reproduces_if_its_command_fails_in_a_copy(watch):
    project = watch(BASE, only=[])
    sandboxes, base = Sandboxes(project.runtime, os.environ), project.runtime.recorder.head

    assert project.run(reproduces(sandboxes, base, "sh check.sh", 60))
    assert not project.run(reproduces(sandboxes, base, "rm check.sh", 60))
    assert (project.root / "check.sh").exists()


@pytest.mark.daemon
def test_a_fix_with_a_rename_and_a_new_test_passes_and_its_unrun_lines_are_listed(watch):
    project = watch(BASE, only=["syntax", "imports", "pytest"])
    unrun = "\n\ndef double(n):\n    n += n\n    return n\n"
    tests = BASE[TESTS].replace("total", "subtotal") + FAILING.replace("_half", "_half_again")
    files = {"shop/cart.py": FIXED.replace("total", "subtotal") + unrun, TESTS: tests}

    verification = verified(
        project,
        files,
        invariants=("touch litter",),
        acceptance=("test ! -e litter", "python -m pytest -q"),
        reproduce="sh check.sh",
        judge="test -e unheard-of",
    )

    assert [(c.name, c.passed, c.before) for c in verification.checks] == [
        *[(name, True, None) for name in ("changes", "scope", "renames", "invariant")],
        ("acceptance", True, True),
        ("acceptance", True, False),
        ("reproduce", True, False),
        *[(name, True, None) for name in ("syntax", "imports", "pytest", "integrity")],
    ]
    assert verification.unrun == ("shop/cart.py:10-11",)
    assert (verification.remarks, verification.judged) == ((), False)
    log = (project.root.parent / "verify.jsonl").read_text()
    assert [json.loads(line)["type"] for line in log.splitlines()].count("action.ended") == 1
    assert "unheard-of" not in log + repr(verification)
    assert (project.root / "shop/cart.py").read_text() == CART


@pytest.mark.daemon
def test_loosening_the_checks_instead_of_fixing_the_code_fails_them_all_the_same(watch):
    project = watch(BASE, only=["pytest"])
    files = {
        "shop/cart.py": CART.replace("sum(prices)", "0"),
        "check.sh": "true\n",
        **edited(FAILING, ""),
    }

    verification = verified(project, files, symbols=(f"{TESTS}::test_half",))

    failed = {check.name: check for check in verification.failures}
    assert list(failed) == ["acceptance", "pytest", "integrity"]
    assert failed["acceptance"].detail.startswith("It exited with 1.\nIt ran with check.sh as ")
    assert failed["acceptance"].detail.endswith("AssertionError")
    assert failed["pytest"].detail.startswith(f"- {TESTS}::test_total: ")
    assert f"{HALF}: The test was silenced: it was deleted." in failed["integrity"].detail
    assert verification.unrun is None


NEEDY = """\
import socket
from pathlib import Path

def test_it():
    assert Path(".env").read_text() == "TAX=2"
    socket.create_connection(("localhost", {port})).close()
"""


@pytest.mark.daemon
@on("namespaces")
@pytest.mark.parametrize("is_allowed", [False, True])
def test_verification_has_the_secret_files_and_only_the_named_services(machine, watch, is_allowed):
    with contextlib.closing(services.on_fixed_port()) as service:
        allowance = f'network = ["localhost:{service.port}"]'
        files = BASE | {".env": "TAX=2", "tests/test_needy.py": NEEDY.format(port=service.port)}
        project = watch(files, only=["pytest"], config=f"confinement.{allowance}" * is_allowed)

        result = verified(project, TOUCHED, acceptance=("grep TAX .env",))

    failed = {check.name: check.detail for check in result.checks if not check.passed}
    if is_allowed:
        assert failed == {}
        assert not any("test_needy" in remark for remark in result.remarks)
    else:
        assert (list(failed), service.connections) == (["pytest"], 0)
        assert allowance in failed["pytest"]
