import pytest

from knockon.project.file_kinds import is_aside, is_for_tests, is_test_code, is_test_file

QUESTIONS = (is_test_file, is_test_code, is_for_tests, is_aside)


@pytest.mark.parametrize(
    ("narrowest", "paths"),
    [
        (is_test_file, ["test_a.py", "app/tests.py", "a.spec.tsx", "__tests__/a.js", "a_test.go"]),
        (is_test_code, ["conftest.py", "tests/helpers.py", "pkg/testing/fakes.py"]),
        (is_for_tests, ["pkg/fixtures/users.json", "testdata/broken.py"]),
        (is_aside, ["docs/conf.py", "examples/app.py", "pkg/_vendor/six.py"]),
        (None, ["shop/testimonials.py", "latest/app.py", "api_spec.py", "contest.js", "tests"]),
    ],
)
def test_each_question_takes_in_all_that_the_narrower_ones_do(narrowest, paths):
    expected = QUESTIONS[QUESTIONS.index(narrowest) :] if narrowest else ()

    for path in paths:
        assert tuple(question for question in QUESTIONS if question(path)) == expected, path
