import sys

import pytest

from knockon.observers.syntax import SyntaxObserver


def test_each_broken_file_is_reported_once_at_its_line(bench):
    files = {
        "a.py": "x = 1\ndef f(:\n    )(\n",
        "b.py": "x = 1\n\nreturn x\n",
        "c.py": b"x = 1\ny = '\xff'\n",
        "d.json": '{\n"a": 1,,\n}',
        "e.toml": "a = 1\na = 2\n",
        "f.yaml": "a: 1\n b: 2\n",
        "g.yml": "a: 1\nb: *gone\n",
        "h.yml": "on: ${{ github.ref }}\nrun: '{{ x }}'\n b: 2\n",
        "package.json": "{\n// no comments here\n}",
        "tsconfig.json": '{\n// fine\n"a" 1}',
    }

    observation = bench(SyntaxObserver, files).observe()

    assert [sighting.subject for sighting in observation.sightings] == [
        *("a.py:2", "b.py:3", "c.py:2", "d.json:2", "e.toml:2", "f.yaml:2", "g.yml:2", "h.yml:3"),
        *("package.json:2", "tsconfig.json:3"),
    ]
    assert observation.sightings[1].message == "Invalid Python: 'return' outside function"
    assert {sighting.severity for sighting in observation.sightings} == {"high"}


def test_unusual_but_valid_files_are_clean(bench):
    files = {
        "bom.py": b"\xef\xbb\xbfx = 1\r\n",
        "latin.py": b"# coding: latin-1\nx = '\xe9'\n",
        "warns.py": "x = '\\d' is 1\n",
        "empty.py": "",
        "bom.json": b'\xef\xbb\xbf{"a": 1}\r\n',
        "wide.json": '{"a": 1}'.encode("utf-16"),
        "long.json": "1" * 5000,
        "records.json": '{"a": 1}\n{"a": 2}\n',
        "web/tsconfig.app.json": '{"url": "http://x", /* c */ "b": [1,], // d\n}',
        ".vscode/settings.json": "// only a comment\n",
        "bom.toml": b"\xef\xbb\xbfa = 1\r\n",
        "many.yaml": "a: &x 1\nb: *x\n---\nc: !Ref d\ne: !!python/name:f.g\n",
        "values.yaml": "image: {{ name }}:{{ tag }}\n",
        "empty.yaml": "",
    }

    observation = bench(SyntaxObserver, files).observe()

    assert (observation.status, observation.sightings) == ("complete", ())
    assert not observation.unchecked


def test_what_cannot_be_judged_is_listed_as_unchecked(bench):
    files = {
        "chart/templates/app.yaml": "{{- if .Values.on }}\na: 1\n{{- end }}\n",
        "state.yml": "{% for x in y %}\n- a\n{% endfor %}\n",
        "{{cookiecutter.name}}/main.py": "import {{ cookiecutter.name }}\n",
        "tests/data/invalid.json": "{",
        "deep.json": "[" * 200_000,
        "deep.yaml": "[" * 5000,
        "huge.json": " " * 5_000_000,
    }

    observation = bench(SyntaxObserver, files).observe()

    assert (observation.sightings, observation.unchecked) == ((), set(files))


def test_a_test_about_bad_input_is_still_checked(bench):
    files = {"tests/test_invalid.py": "(", "tests/bad_input/test_a.py": "("}

    assert len(bench(SyntaxObserver, files).found()) == 2


def test_a_file_keeps_its_identity_until_it_is_mended(bench):
    project = bench(SyntaxObserver, {"a.py": "def f(:\n"})
    (first,) = project.observe().sightings
    (second,) = project.observe({"a.py": "\n\nclass A:\npass\n"}).sightings

    assert first.key == second.key
    assert project.probe(first) == "present"
    assert project.found({"a.py": "x = 1\n"}) == []
    assert project.probe(first) == "absent"


def test_a_second_run_reads_only_what_changed(bench):
    project = bench(SyntaxObserver, {"a.py": "a = 1", "b.py": "b = 1", "c.json": "1"})
    project.observe()
    project.reads.clear()

    project.observe({"a.py": "a = 2"})

    assert project.reads == [project.mirror.tree["a.py"].blob]


def test_syntax_that_the_projects_newer_python_has_is_clean(bench, other_python):
    files = {"a.py": "type Pair[T] = tuple[T, T]\n", "b.py": "type Pair[T] =\n"}

    project = bench(SyntaxObserver, files, python=other_python([14, 13, 12]))

    assert project.found() == [("b.py:1", "syntax-error")]


def test_syntax_that_the_projects_older_python_lacks_is_reported(bench, other_python):
    files = {"a.py": "match 1:\n    case 1: pass\n"}

    project = bench(SyntaxObserver, files, python=other_python([9, 8]))

    assert project.found() == [("a.py:1", "syntax-error")]


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="this Python has the syntax")
def test_too_old_an_interpreter_does_not_condemn_a_project(bench):
    files = {"pyproject.toml": '[project]\nrequires-python = ">=3.12"', "a.py": "type A = int"}

    observation = bench(SyntaxObserver, files).observe()

    assert (observation.sightings, observation.unchecked) == ((), {"a.py"})


def test_a_missing_interpreter_is_unknown_and_says_what_to_do(bench):
    observation = bench(SyntaxObserver, {"a.py": ""}, python="gone/python").observe()

    assert observation.status == "unknown"
    assert "gone/python, does not run" in observation.note


def test_a_project_without_such_files_is_skipped(bench):
    assert bench(SyntaxObserver, {"README": "hi"}).observe().status == "skipped"


def test_javascript_that_no_test_may_load_has_to_parse(bench):
    files = {
        "package.json": "{}",
        "lib/index.cjs": "exports.a = 1;\n\nfunction b( {\n",
        "lib/view.jsx": "export const v = (s) => <b>:) {/[(]/.test(s) ? `${s}}` : '('}</b>;\n",
        "lib/typed.js": "// @flow\ntype A = {| a: ?(number) |} (\n",
        "lib/page.js": "{% if a %} f({ {% else %} g({ {% endif %} });\n",
        "vendor/other.js": "f(\n",
        "tests/fixtures/unclosed.js": "f(\n",
    }

    [sighting] = bench(SyntaxObserver, files).observe().sightings

    assert sighting.subject == "lib/index.cjs:3"
    assert sighting.message == "Invalid JavaScript: its brackets do not match"
