"""Where the gate takes a call to be able to write. What it rules out passes for a person's work."""

from dataclasses import replace

import pytest

from tests.support.gating import Site
from tests.support.tracking import shell


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.write("a.py")
    shell(site.workspace, "git init -q")
    return site


KINDS = {
    "nothing": [
        "sleep 6",
        "/bin/ls -l | sort | uniq -c > /dev/null",
        "cd src && grep -rn total . | head",
        "find . -name '*.py' -exec grep -l x {} +",
        "timeout 5 sh -c 'cat a.py; git status --short'",
        "git add -A && git commit -m 'Merge; w it'",
        "sed -n '/def /,+3p' a.py",
        "sed -i.bak 's/we/were/g' a.py",
    ],
    "output": [
        "python -m pytest tests/test_a.py",
        "source .venv/bin/activate && pytest -q | tail",
        "uv run pytest",
        "sed -i s/a/b/ a.py && cargo test",
        "npm run build",
        "make -j 4 test",
        "coverage run --branch -m pytest && coverage report",
        "python -m coverage run -m unittest",
        "python manage.py test shop",
        "./manage.py test",
        "python -m pip install -r requirements.txt",
        "uv sync && npm ci",
        "ruff format . --check",
        "gh pr checks --watch",
        "git stash list",
        "knockon check",
    ],
    "anything": [
        "python fix.py && pytest",
        "npx jest -u",
        "coverage run fix.py",
        "coverage run -m pytest --snapshot-update",
        "python manage.py testdata",
        "gh pr checkout 3",
        "ruff format .",
        "knockon undo a1",
        "ruff check --fix",
        "make test format",
        "./scripts/test",
        "./fix.sh --help",
        "PATH=tools ls",
        "uv run cat a.py",
        "find . -name '*.py' -exec black {} +",
        "find . -fprint list.py",
        "find . $ACTION",
        "rg --pre ./fix x",
        "uniq a.py b.py",
        "sed 's|a|b|w b.py' a.py",
        "sed '$wb.py' a.py",
        "sed -i s/a/b/ *.py",
        "ln -s a.py link && echo x > link",
        "ls() { black .; }; ls",
        "git diff --output=a.py",
        "git -c core.hooksPath=hooks commit -m x",
        "git stash pop",
        "cd missing; sed -i s/a/b/ a.py",
        "sed --in-pl s/a/b/ a.py",
        """awk '{ printf("%s;", $0) > "b.py" }' a.py""",
        "echo ${names[$(./fix)]}",
        "echo 'unclosed",
    ],
}


@pytest.mark.parametrize("kind", KINDS)
def test_only_what_is_plain_is_ruled_out(site, kind):
    found = {command: site.ruling(command).bounds.elsewhere for command in KINDS[kind]}

    assert found == dict.fromkeys(KINDS[kind], kind)


@pytest.mark.parametrize(
    ("setup", "commit", "status"),
    [
        ("touch .git/hooks/pre-commit", "anything", "nothing"),
        ("git config core.hooksPath .husky", "anything", "nothing"),
        ("git config filter.tidy.clean ./tidy", "unlikely", "unlikely"),
        ("git config filter.lfs.clean 'git-lfs clean'", "nothing", "nothing"),
    ],
)
def test_git_can_write_whatever_its_hooks_and_filters_can(site, setup, commit, status):
    shell(site.workspace, setup)

    assert site.ruling("git commit -am x").bounds.elsewhere == commit
    assert site.ruling("git status").bounds.elsewhere == status


def test_a_write_reaches_both_ends_of_a_link(site):
    shell(site.workspace, "ln -s a.py link.py; touch b.py; ln b.py twin.py")

    assert set(site.ruling("sed -i s/a/b/ link.py").bounds.paths) == {"a.py", "link.py"}
    assert site.ruling("echo x >> twin.py").bounds.elsewhere == "anything"


def test_a_name_may_stand_for_a_script_of_the_project_or_a_function(site):
    site.write("bin/ls")
    environ = {"PATH": f"{site.workspace}/bin:/bin", "BASH_FUNC_cat%%": "() { black .; }"}
    site.context = replace(site.context, environ=environ)

    found = [site.ruling(name).bounds.elsewhere for name in ("ls", "cat", "pwd")]

    assert found == ["anything", "anything", "nothing"]


def test_what_a_call_leaves_behind_is_noted(site):
    leaving = [
        "./watch.sh &",
        "(sleep 1; ./fix) & echo",
        "sh -c './a &'",
        "alias ls=x",
        "f() { :; }",
    ]
    others = ["a && b", "a &> log", "a 2>&1", "echo $((1 & 2)) 'a &'"]

    assert [each for each in leaving + others if site.ruling(each).bounds.lingers] == leaving
