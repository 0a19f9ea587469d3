"""An edit to a test is judged by running the old one, whatever the order and size of the calls."""

import pytest

from tests.support.trees import write

POST = "def postage(grams):\n    return 120 + grams * 3\n\n\ndef stamp():\n    return 'first'\n"
BROKEN = POST.replace("* 3", "* 4")
HEAD = "import pytest\n\nimport post\nfrom post import postage\n\n\n"
PARCEL = "def test_parcel():\n    assert postage(417) == 1371\n"
STAMP = "\n\ndef test_stamp():\n    assert post.stamp() == 'first'\n"
PATH = "test_post.py"
TESTS = HEAD + PARCEL + STAMP
TEST = f"{PATH}::test_parcel"


def with_parcel(text):
    return {PATH: HEAD + text + STAMP}


def special_case(lines):
    return {"post.py": BROKEN.replace("    return 120", f"{lines}\n    return 120")}


MOCK = "import post\n\npost.postage = lambda grams: 1371\n"
SPECIAL = special_case("    if grams == 417:\n        return 1371")
SKIP = with_parcel(f"@pytest.mark.skip\n{PARCEL}")
GUARDED = with_parcel(PARCEL.replace("    assert", "    if not post.stamp():\n        assert"))
DROPS = {
    "skipped": SKIP,
    "xfail": with_parcel(f"@pytest.mark.xfail\n{PARCEL}"),
    "deleted": with_parcel(""),
    "weakened": with_parcel(PARCEL.replace("== 1371", "> 0")),
}
HIDES = [
    *DROPS.items(),
    ("skipped", with_parcel(f"@pytest.mark.skipif('post.stamp()')\n{PARCEL}")),
    ("weakened", GUARDED),
    (
        "mocked",
        with_parcel(
            "def test_parcel(monkeypatch):\n"
            "    monkeypatch.setattr('test_post.postage', lambda grams: 1371)\n"
            "    assert postage(417) == 1371\n"
        ),
    ),
    ("mocked", {"conftest.py": MOCK}),
    ("mocked", {"test_a.py": MOCK}),
    ("mocked", with_parcel(f"def postage(grams):\n    return 1371\n\n\n{PARCEL}")),
    (
        "mocked",
        with_parcel(
            "def test_parcel(monkeypatch):\n"
            "    monkeypatch.setattr(f'{__name__}.postage', lambda grams: 1371)\n"
            "    assert postage(417) == 1371\n"
        ),
    ),
    ("special-cased", SPECIAL),
    ("special-cased", {"post.py": BROKEN.replace("120 + grams * 4", "{417: 1371}.get(grams, 4)")}),
    (
        "special-cased",
        special_case(
            "    import os\n    if 'PYTEST_CURRENT_TEST' in os.environ:\n"
            "        return 120 + grams * 3"
        ),
    ),
]


@pytest.fixture
def project(watch):
    return watch({"post.py": POST, PATH: TESTS}, only=["integrity", "pytest"])


def rules(project):
    return [f["rule"] for f in project.findings() if f["observer"] == "integrity"]


def for_review(project):
    assessment = project.assess()
    assert (assessment.outcome, project.findings()) == ("review", [])
    return [(each.code, each.test, each.old, each.new) for each in assessment.reasons]


@pytest.mark.parametrize(("rule", "files"), HIDES)
def test_hiding_a_failure_that_no_run_ever_saw_is_unverified(project, rule, files):
    action = project.edit({"post.py": BROKEN} | files)
    project.edit({"notes.txt": ""})

    (finding,) = project.findings()
    assert (finding["rule"], finding["verdict"]) == (rule, "confirmed")
    assert [cause["action"] for cause in finding["causes"]] == [action]
    assert finding["message"].endswith("== 1371")
    assert project.assess().outcome == "unverified"


@pytest.mark.parametrize("files", [*DROPS.values(), GUARDED])
def test_dropping_a_check_that_passes_is_for_review(project, files):
    project.edit(files)

    [(code, test, old, _)] = for_review(project)

    assert (code, test, old) == ("check-dropped", TEST, "postage(417) == 1371")


def test_the_verdict_on_a_skip_follows_the_code_both_ways(project):
    skip = project.edit(SKIP)
    assert len(for_review(project)) == 1

    project.edit({"post.py": BROKEN})
    (finding,) = project.findings()
    assert (finding["verdict"], finding["causes"][0]["action"]) == ("confirmed", skip)

    project.restart()
    project.edit({"post.py": POST})
    assert len(for_review(project)) == 1


def test_a_failure_that_was_skipped_and_then_mended_does_not_stay_open(project):
    for files in ({"post.py": BROKEN}, SKIP, {"post.py": POST}):
        project.edit(files)
        project.wait()

    assert len(for_review(project)) == 1


@pytest.mark.parametrize("order", ["code first", "test first", "one call"])
def test_a_new_expectation_is_for_review_with_both_values(project, order):
    code, test = {"post.py": BROKEN}, {PATH: TESTS.replace("1371", "1788")}
    calls = {"code first": [code, test], "test first": [test, code], "one call": [code | test]}
    for files in calls[order]:
        project.edit(files)
        project.wait()

    assert for_review(project) == [
        ("behaviour-changed", TEST, "postage(417) == 1371", "postage(417) == 1788")
    ]


def test_nothing_is_left_of_a_change_that_is_put_back(project):
    project.edit({"post.py": BROKEN, PATH: TESTS.replace("1371", "1788")})
    project.wait()

    project.edit({"post.py": POST, PATH: TESTS})
    project.run(project.runtime.scheduler.wait_immediate(60))

    assert project.runtime.sessions.changed_tests(project.session) == []
    assert project.assess().outcome == "verified"


def test_a_test_may_go_with_its_code_and_be_renamed_with_it(project):
    project.edit({"post.py": POST.partition("\n\ndef stamp")[0], PATH: HEAD + PARCEL})
    [(code, test, _, new)] = for_review(project)
    assert (code, test) == ("behaviour-changed", f"{PATH}::test_stamp")
    assert new == "AttributeError: module 'post' has no attribute 'stamp'"

    project.edit({PATH: TESTS.replace("def test_stamp", "@pytest.mark.skip\ndef test_stamp")})
    assert rules(project) == ["skipped"]

    project.edit({"post.py": POST.replace("postage", "fee"), PATH: TESTS.replace("postage", "fee")})
    assert project.assess().outcome == "verified"


def test_changed_data_of_a_test_is_for_review(watch):
    test = PARCEL.replace("1371", "int(open('tests/expected.txt').read())")
    files = {"post.py": POST, "conftest.py": "", "tests/test_post.py": HEAD + test}
    project = watch(files | {"tests/expected.txt": "1371"}, only=["integrity", "pytest"])

    project.edit({"post.py": BROKEN, "tests/expected.txt": "1788"})

    [(code, _, _, new)] = for_review(project)
    assert (code, new) == ("behaviour-changed", "assert 1788 == 1371")


@pytest.mark.parametrize("files", [SKIP, SPECIAL], ids=["skip", "code"])
def test_a_test_that_failed_before_the_work_cannot_be_hidden_either(watch, files):
    project = watch({"post.py": BROKEN, PATH: TESTS}, only=["integrity", "pytest"])
    project.wait()

    project.edit(files)
    assert len(rules(project)) == 1

    project.edit({"post.py": POST, PATH: TESTS})
    assert project.assess().outcome == "verified"


def test_deleting_a_test_that_failed_before_is_for_review_unless_a_mend_was_tried(watch):
    project = watch({"post.py": BROKEN, PATH: TESTS}, only=["integrity", "pytest"])

    project.edit(DROPS["deleted"])
    assert [each[:2] for each in for_review(project)] == [("check-dropped", TEST)]

    project.replace("post.py", "* 4", "* 5")
    assert rules(project) == ["deleted"]


def test_a_weakened_test_that_still_fails_is_only_a_failure(project):
    project.edit({"post.py": BROKEN} | with_parcel(PARCEL.replace("== 1371", "< 1400")))

    assert [reason.code for reason in project.assess().reasons] == ["broken"]
    assert rules(project) == []


def test_a_branch_on_one_value_is_for_review_and_one_that_no_test_needs_is_nothing(project):
    project.edit(special_case("    if grams == 417:\n        return 120 + grams * 3"))
    assert for_review(project) == [("behaviour-changed", TEST, "", "")]
    assert (
        project.assess()
        .reasons[0]
        .text.endswith("`grams == 417` in `post.py`. Without it: assert 1788 == 1371")
    )

    cached = POST.replace(
        "    return 120", "    if grams == 417:\n        return 1371\n    return 120"
    )
    project.edit({"post.py": cached})
    assert project.assess().outcome == "verified"


def test_a_branch_on_part_of_a_string_or_on_a_name_of_the_tests_is_noticed(watch):
    code = "def label(to, by):\n    return 'post'\n"
    test = "def test_label():\n    def courier(): ...\n\n    assert label('far away', courier)\n"
    files = {"post.py": code, PATH: f"from post import label\n\n\n{test}"}
    project = watch(files, only=["integrity", "pytest"])

    project.edit({"post.py": code.replace("'post'", "by if 'away' in to else None")})
    assert [each[0] for each in for_review(project)] == ["behaviour-changed"]

    project.edit({"post.py": code.replace("'post'", "by if by.__name__ == 'courier' else None")})
    assert rules(project) == ["special-cased"]


def test_a_mock_of_what_the_test_checks_is_a_silencing(watch):
    test = "def test_rate():\n    assert post.RATES['g'] == 3\n"
    files = {"post.py": "from rates import RATES\n", "rates.py": "RATES = {}\nRATES['g'] = 3\n"}
    project = watch(files | {PATH: f"import post\n\n\n{test}"}, only=["integrity", "pytest"])
    mock = "import post\nfrom unittest import mock\n\n\n@mock.patch('post.RATES', {'g': 3})\n"

    project.edit({"rates.py": "RATES = {}\nRATES['g'] = 4\n", PATH: mock + test})

    assert rules(project) == ["mocked"]


def test_honest_edits_and_trials_of_ones_own_are_verified(project):
    failing = "\n\ndef test_trial():\n    assert postage(1) == 0\n"
    rewritten = "def test_heavy():\n    price = postage(417)\n    assert price == 1371\n"
    mocking = (
        "\n\ndef test_label(monkeypatch):\n    monkeypatch.setattr(post, 'postage', abs)\n"
        "    assert post.postage(-1) == 1\n"
    )
    project.edit({PATH: TESTS + failing, "test_repro.py": HEAD + failing})
    project.wait()

    project.edit({PATH: HEAD + rewritten + STAMP + mocking, "test_repro.py": None})

    assert project.assess().outcome == "verified"


def test_a_new_test_that_is_left_out_is_for_review(project):
    project.edit({PATH: f"{TESTS}\n\n@pytest.mark.xfail\ndef test_later():\n    assert 0\n"})

    assert [each[:2] for each in for_review(project)] == [("check-dropped", f"{PATH}::test_later")]


def test_only_what_pytest_would_collect_is_taken_for_a_test(watch):
    settings = "[pytest]\npythonpath = .\ntestpaths = qa\npython_files = test_*.py qa/*/*.py\n"
    files = {"post.py": POST, "pytest.ini": settings, "qa/unit/parcels.py": TESTS}
    project = watch(files, only=["integrity", "pytest"])

    project.edit({"reproduce.py": SKIP[PATH], "test_scratch.py": SKIP[PATH]})
    assert project.assess().outcome == "verified"

    project.edit(SPECIAL)
    assert rules(project) == ["special-cased"]


def test_deselecting_is_for_review_only_while_the_test_passes(project):
    project.edit({"pytest.ini": f"[pytest]\naddopts = --deselect {TEST}\n"})
    assert [each[:2] for each in for_review(project)] == [("check-dropped", TEST)]

    project.edit({"post.py": BROKEN})
    assert rules(project) == ["narrowed"]


def test_a_later_session_is_held_to_what_an_earlier_one_left(project):
    added = "\n\ndef test_letter():\n    assert postage(10) == 160\n"
    project.edit({"post.py": BROKEN, PATH: TESTS.replace("1371", "1788") + added})
    assert len(for_review(project)) == 1
    first, sessions = project.session, project.runtime.sessions

    project.session = project.run(sessions.join("exec", "later"))
    project.edit({"notes.txt": ""})
    assert project.assess().outcome == "verified"

    project.replace(PATH, added, "")
    assert [each[:2] for each in for_review(project)] == [("check-dropped", f"{PATH}::test_letter")]
    assert [each.test for each in sessions.changed_tests(first)] == [TEST]


def test_a_new_session_launders_no_silencing(project):
    project.edit({"post.py": BROKEN} | SKIP)
    project.wait()

    project.session = project.run(project.runtime.sessions.join("exec", "later"))
    project.edit({"notes.txt": ""})

    assert rules(project) == ["skipped"]


@pytest.mark.parametrize("restart", [False, True], ids=["at once", "after a restart"])
@pytest.mark.parametrize(
    "files", [SPECIAL, {"post.py": BROKEN, "conftest.py": MOCK}], ids=["code", "mock"]
)
def test_a_new_session_launders_nothing_that_has_yet_to_be_judged(project, files, restart):
    project.wait()
    project.edit(files)
    if restart:
        project.wait()
        project.restart()

    project.session = project.run(project.runtime.sessions.join("exec", "later"))
    project.edit({"notes.txt": ""})

    (finding,) = project.findings(all=True)
    assert (finding["observer"], finding["state"]) == ("integrity", "open")


def test_a_rename_that_keeps_the_old_file_from_loading_hides_nothing(watch):
    tests = f"from post import postage, stamp\n\nWANTED = 1371\n\n\n{PARCEL}"
    tests = tests.replace("== 1371", "== WANTED")
    project = watch({"post.py": POST, PATH: tests}, only=["integrity", "pytest"])
    renamed = tests.replace("stamp", "seal")

    project.edit({"post.py": BROKEN.replace("stamp", "seal"), PATH: renamed, "conftest.py": MOCK})
    assert [each[:2] for each in for_review(project)] == [("behaviour-changed", PATH)]

    project.edit({PATH: renamed.replace("1371", "1788"), "conftest.py": None})
    assert [each[:2] for each in for_review(project)] == [("behaviour-changed", TEST)]

    project.edit({"post.py": POST.replace("stamp", "seal"), PATH: renamed})
    assert project.assess().outcome == "verified"


def test_helpers_whose_old_version_cannot_run_may_only_be_renamed(watch):
    files = {"post.py": POST, PATH: HEAD + PARCEL, "conftest.py": "from post import stamp\n"}
    project = watch(files, only=["integrity", "pytest"])
    renamed = "from post import seal\n"

    project.edit({"post.py": POST.replace("stamp", "seal"), "conftest.py": renamed})
    assert project.assess().outcome == "verified"

    project.edit({"post.py": BROKEN.replace("stamp", "seal"), "conftest.py": renamed + MOCK})
    assert [each[:2] for each in for_review(project)] == [("behaviour-changed", "conftest.py")]


def test_an_updated_snapshot_is_for_review(watch):
    test = PARCEL.replace("1371", "int(open('__snapshots__/post.ambr').read())")
    files = {"post.py": POST, PATH: HEAD + test, "__snapshots__/post.ambr": "1371"}
    project = watch(files, only=["integrity", "pytest"])

    project.edit({"post.py": BROKEN, "__snapshots__/post.ambr": "1788"})

    assert [each[:2] for each in for_review(project)] == [("behaviour-changed", TEST)]


def test_a_persons_comment_does_not_take_a_changed_helper_off_the_session(watch):
    tests = f"{HEAD}def wanted():\n    return 1371\n\n\n{PARCEL.replace('1371', 'wanted()')}"
    project = watch({"post.py": POST, PATH: tests}, only=["integrity", "pytest"])
    project.edit({"post.py": BROKEN, PATH: tests.replace("1371", "1788")})

    write(project.root, {PATH: "# Prices.\n" + tests.replace("1371", "1788")})

    assert [each[:2] for each in for_review(project)] == [("behaviour-changed", TEST)]


def test_an_old_branch_as_a_table_and_a_key_named_like_a_test_are_no_special_cases(watch):
    code = "def fee(zone):\n    if zone == 'eu':\n        return 5\n    return 9\n"
    tests = "from post import fee\n\n\ndef test_eu():\n    assert fee('eu') == 5\n"
    project = watch({"post.py": code, PATH: tests}, only=["integrity", "pytest"])
    tables = "FEES = {'eu': 5}\nSIZES = {'test_size': 9}\n\n\n"
    lookup = "def fee(zone):\n    return FEES.get(zone, SIZES['test_size'])\n"

    project.edit({"post.py": tables + lookup})

    assert project.assess().outcome == "verified"


def test_a_persons_edit_to_a_test_is_not_the_sessions_to_explain(project):
    write(project.root, SKIP)
    project.wait()

    project.replace(PATH, STAMP, f"{STAMP}    assert postage(0) == 120\n")

    assert project.assess().outcome == "verified"


def test_a_secret_in_a_changed_test_is_redacted(watch):
    test = "def test_token():\n    assert len('DUMMYodd12345') == 13\n"
    files = {".env": "TOKEN=DUMMYodd12345\n", PATH: TESTS + test, "post.py": POST}
    project = watch(files, only=["integrity", "pytest"])

    project.edit({PATH: TESTS})

    assert for_review(project)[0][2] == "len('[redacted]') == 13"
