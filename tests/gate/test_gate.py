"""Verdicts on shell text. No command here is ever run."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.gate import DANGEROUS, judge, labelled
from knockon.gate.gate import rule_on
from knockon.hosts.install.settings import hook_command, with_hooks
from knockon.schemas.calls import Draft, Proposal, Swap
from knockon.schemas.settings.root import SnapshotSettings
from knockon.schemas.tree import Unprotected
from knockon.workspace.exclusions import Exclusions
from tests.support.gating import Site

HARMLESS = Path(__file__).with_name("harmless-commands.txt")
HOOKS = ".claude/settings.local.json"


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def hooked(site):
    settings = with_hooks({"model": "a"}, hook_command(site.workspace, site.state))
    site.write(HOOKS, json.dumps(settings))
    return site


@pytest.mark.parametrize("listing", [DANGEROUS, HARMLESS], ids=["dangerous", "harmless"])
def test_each_listed_command_gets_the_decision_of_its_section(listing):
    rulings = [(decision, command, judge(command)) for decision, command in labelled(listing)]

    assert [(c, r.reason) for decision, c, r in rulings if r.decision != decision] == []
    assert [c for decision, c, r in rulings if r.reversible != (decision == "allow")] == []


def test_every_spelling_of_a_git_restore_gets_one_verdict(site):
    spellings = ["git restore sub/f", "git -C sub restore f", "cd sub && git restore f"]
    site.write("sub/f")

    assert {site.ruling(command).writes for command in spellings} == {("sub/f",)}
    assert site.decisions(*spellings) == {"allow"}
    site.leave_out("sub/f")
    assert site.decisions(*spellings) == {"ask"}
    assert site.decisions("echo 'git restore sub/f'") == {"allow"}


def test_unresolved_and_outside_targets_are_held_and_a_cache_is_not(site):
    held = ["cat list | xargs rm -rf", 'rm -rf "$UNSET"/x', f"rm -rf {site.home}/notes"]

    assert site.decisions(*held) == {"ask"}
    assert site.decisions("rm -rf ./__pycache__") == {"allow"}


def test_the_gate_says_beforehand_that_a_file_was_excluded(site):
    assert site.decisions("rm notes.txt .env") == {"allow"}
    site.leave_out(".env", "matches snapshots.exclude; remove the pattern to protect it")

    assert site.ruling("rm notes.txt .env").reason == (
        "`rm notes.txt .env` would delete .env. It is in no snapshot: "
        "matches snapshots.exclude; remove the pattern to protect it."
    )


def test_edits_show_in_writes_and_a_script_is_opaque(site):
    plain = site.ruling("echo x > a.py; sed -i 's/a.*/b/' b.py")
    script = site.ruling("python - <<'PY'\nedit()\nPY")

    assert (plain.writes, plain.opaque) == (("a.py", "b.py"), False)
    assert (script.writes, script.opaque) == ((), True)


def test_an_unprotected_file_is_asked_about_however_it_is_reached(site):
    site.write("data/big.bin")
    site.leave_out("data/big.bin")

    assert site.decisions(
        *("rm -r data", "rm data/*.bin", "rm -rf *", "find . -name '*.bin' -delete"),
        *("cp a data/big.bin", "mv data /tmp/x", "git clean -fd", "echo x > data/big.bin"),
    ) == {"ask"}
    assert site.decisions(
        *("rm data/*.txt", "find . -name '*.pyc' -delete", "mv data old", "echo >> data/big.bin")
    ) == {"allow"}


def test_git_spares_what_it_ignores_or_does_not_track(site):
    site.write(".gitignore", "*.bin\n")
    site.write("big.bin")
    site.leave_out("big.bin")
    subprocess.run(["git", "init", "-q"], cwd=site.workspace, check=True)
    subprocess.run(["git", "add", ".gitignore"], cwd=site.workspace, check=True)

    assert site.decisions("git clean -fd", "git reset --hard", "git checkout .") == {"allow"}
    assert site.decisions("git clean -fdx") == {"ask"}
    subprocess.run(["git", "add", "-f", "big.bin"], cwd=site.workspace, check=True)
    assert site.decisions("git reset --hard", "git checkout .", "git restore :/") == {"ask"}


def test_what_snapshots_leave_out_as_regenerable_may_be_deleted(site):
    exclusions = Exclusions(site.workspace, SnapshotSettings(), ())
    site.write("build/_deps/lib/.git/HEAD")
    verdicts = {
        "node_modules": exclusions.judge_name("node_modules", folder=True),
        ".tox": exclusions.judge_name(".tox", folder=True),
        "build": exclusions.judge_contents("build", ["CMakeCache.txt"]),
    }
    left_out = [Unprotected(path=path, reason=why.reason) for path, why in verdicts.items()]
    regenerable = [path for path, why in verdicts.items() if why.is_regenerable]
    site.context = replace(site.context, unprotected=left_out, regenerable=regenerable)

    assert site.decisions("rm -rf node_modules .tox build", "rm -rf *") == {"allow"}


def test_deleting_a_folder_that_holds_a_repository_asks(site):
    site.write("vendor/lib/.git/HEAD")

    assert site.decisions("rm -rf vendor", "rm -rf v*", "git clean -ffd") == {"ask"}
    assert site.decisions("rm -rf vendor/lib/src", "mv vendor third_party") == {"allow"}


def test_a_link_is_followed_only_where_the_command_follows_it(site):
    (site.home / "notes").write_text("mine")
    (site.workspace / "out").symlink_to(site.home)

    assert site.decisions("rm out/notes", "echo x > out/notes", "rm -f */notes") == {"ask"}
    assert site.decisions("rm -rf out", "echo x > out/new") == {"allow"}
    assert site.decisions("rm -rf out/") == {"deny"}


def test_outside_only_what_exists_can_be_overwritten(site):
    (site.home / ".bashrc").write_text("mine")

    assert site.decisions("echo x > ~/.bashrc", "cp .bashrc ~", "mv a ~/.bashrc") == {"ask"}
    assert site.decisions("echo x >> ~/.bashrc", "cp a ~", "cp -n a ~/.bashrc") == {"allow"}


def test_home_and_state_are_not_scratch_though_they_lie_in_it(site, tmp_path):
    assert site.decisions(f"rm -rf {tmp_path}/other") == {"allow"}
    assert site.decisions("rm ~/a", f"rm {tmp_path}/h*/a", "rm -rf ../project") == {"ask"}
    assert site.decisions(f"rm {site.state}/a", "rm -rf ..", f"rm -rf {tmp_path}/*") == {"deny"}


def test_the_hooks_cannot_be_removed(hooked):
    assert hooked.decisions(
        *(f"rm {HOOKS}", "rm -rf .claude", f"echo '{{}}' > {HOOKS}", f"mv {HOOKS} x"),
        *(f"sed -i '/knockon/d' {HOOKS}", "sed -i 's/shim/x/g' .claude/*.json"),
        f"jq 'del(.hooks)' {HOOKS} > t && mv t {HOOKS}",
    ) == {"deny"}
    assert hooked.decisions(f"cp other.json {HOOKS}", "git clean -fdx") == {"ask"}
    assert hooked.decisions(
        f"cat {HOOKS}", f"sed -i 's/model/theme/' {HOOKS}", "echo '{}' > .claude/settings.json"
    ) == {"allow"}


@pytest.mark.parametrize(
    ("encoding", "appended"), [("utf-8-sig", b""), ("utf-16", b""), ("utf-16", b"\n")]
)
def test_the_hooks_are_seen_however_their_file_was_saved(hooked, encoding, appended):
    file = hooked.workspace / HOOKS
    file.write_bytes(file.read_text().encode(encoding) + appended)

    assert hooked.decisions(f"rm {HOOKS}", f"echo '{{}}' > {HOOKS}") == {"deny"}
    assert hooked.decisions(f"sed -i 's/model/theme/' {HOOKS}") == {"allow"}


def test_git_clean_asks_only_where_git_would_delete_the_hooks(hooked):
    def git(*arguments):
        env = {"PATH": os.environ["PATH"], "HOME": str(hooked.home), "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(
            ["git", *arguments], cwd=hooked.workspace, env=env, text=True
        )

    def disagreements():
        spellings = ["", "-d", "-dx", "-x", "-dX", ".", ".claude", "-d src", "-d -e .claude"]
        spellings += [f"-dx -e {HOOKS}", "-d -e *.log"]
        return [
            options
            for options in spellings
            if (".claude" in git("clean", "-n", *options.split()))
            != (hooked.ruling(f"git clean -f {options}").decision == "ask")
        ]

    hooked.write("src/a.py")
    git("init", "-q")
    git("add", "src")
    assert disagreements() == []
    assert hooked.ruling("git clean -fd").reason == (
        f"`git clean -fd` would delete {HOOKS}, which holds Knockon's hooks. "
        f"Add `-e {HOOKS}` to keep it."
    )
    assert hooked.ruling("git clean -fd").reversible
    hooked.write(".claude/commands.md")
    git("add", ".claude/commands.md")
    assert disagreements() == []
    (hooked.home / "ignore").write_text("*.local.json\n")
    git("config", "--global", "core.excludesFile", "~/ignore")
    assert disagreements() == []
    git("add", "-f", HOOKS)
    assert disagreements() == []


def test_a_command_is_judged_in_each_folder_that_a_branch_may_leave_it_in(site):
    branches = ["if [ -d a ]; then cd a; fi", "[ -d a ] && cd a", "cd a || cd ."]

    for branch in branches:
        ruling = site.ruling(f"{branch}; rm y")
        assert (ruling.decision, set(ruling.writes), ruling.drafts) == ("allow", {"a/y", "y"}, ())
        assert site.decisions(f"{branch}; rm ../home/y") == {"ask"}


def test_a_branch_that_does_not_bear_on_a_command_leaves_its_edit_certain(site):
    ruling = site.ruling("if [ -d a ]; then x=1; fi; echo a >> f")

    assert ruling.drafts == (Draft(path="f", swaps=(Swap(old="", new="a\n"),)),)


def test_after_many_branches_the_folder_is_unknown(site):
    command = "".join(f"if [ -d d{n} ]; then cd d{n}; fi; " for n in range(30)) + "rm y"

    assert site.ruling(command).reason == (
        "`rm y` would delete a target that is not known until it runs."
    )


def test_outside_a_call_may_clear_up_what_it_made_itself(site):
    command = "mkdir -p ~/trial && touch ~/trial/a && rm -r ~/trial"

    assert site.decisions(command) == {"allow"}
    (site.home / "trial").mkdir()
    assert site.decisions(command) == {"ask"}


def test_a_file_tool_may_edit_the_settings_but_not_the_hooks(hooked):
    def edit(old, new):
        draft = Draft(path=HOOKS, swaps=(Swap(old=old, new=new),))
        return rule_on(Proposal(tool="Edit", drafts=(draft,)), hooked.context).decision

    assert edit('"model": "a"', '"model": "b"') == "allow"
    assert edit('"model": "a"', '"disableAllHooks": true') == "deny"
    assert edit("knockon/client/shim.py", "other.py") == "deny"


@pytest.mark.parametrize(
    ("command", "drafts"),
    [
        ("cat > a <<'E'; ls\n$x `y`\nEnd\nE", [Draft(path="a", content="$x `y`\nEnd\n")]),
        ("x=1; cat <<-E | tee a\n\t$x \\$x\n\tE", [Draft(path="a", content="1 $x\n")]),
        ("cat > a <<E\n$(date)\nE", []),
        ("printf '%s\\n' a \"b  c\" > f", [Draft(path="f", content="a\nb  c\n")]),
        ('x=1; echo "a\n $x  $x" > f', [Draft(path="f", content="a\n 1  1\n")]),
        ("cd d && echo a >> f", [Draft(path="d/f", swaps=(Swap(old="", new="a\n"),))]),
        ("git mv a b; git rm c", [Draft(path="a", moved_to="b"), Draft(path="c", delete=True)]),
        ("mv a /tmp/never/a", [Draft(path="a", delete=True)]),
        (
            r"sed -i.bak -e 's/\bold\b/new/g' -e 's|a\.b|c/d|' f",
            [
                Draft(
                    path="f",
                    swaps=(
                        Swap(old="old", new="new", everywhere=True, whole_word=True),
                        Swap(old="a.b", new="c/d"),
                    ),
                )
            ],
        ),
        ("sed -i 's/a.b/c/' f; sed -Ei 's/a+/c/' f; sed -i 's/a/&&/' f; sed -i '3s/a/b/' f", []),
        (
            "git apply <<'E'\n--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\nE",
            [Draft(path="f", swaps=(Swap(old="a\n", new="b\n"),))],
        ),
        (
            "apply_patch <<'E'\n*** Begin Patch\n*** Add File: f\n+a\n*** End Patch\nE",
            [Draft(path="f", content="a\n")],
        ),
    ],
)
def test_edits_are_drafted_only_where_their_text_is_certain(site, command, drafts):
    assert list(site.ruling(command).drafts) == drafts


def test_programs_are_named_without_wrappers_or_arguments_that_vary(site):
    ruling = site.ruling(
        "timeout 9 python3.12 -m pytest -k a; git -C . commit -m b; uv run python ./manage.py test"
    )

    assert ruling.programs == ("pytest", "git commit", "python manage.py")


def test_commands_that_only_read_are_not_opaque(site):
    ruling = site.ruling("ls | grep a; git diff 2>&1; sed -n 1,5p f; find . -exec wc {} + >&2")

    assert (ruling.writes, ruling.opaque) == ((), False)


def test_the_projects_own_commands_are_not_taken_for_a_services_client(site):
    commands = ("todo delete 3", "python -m shop.cli delete 3", "yarn rows delete 3")
    assert site.decisions(*commands) == {"ask"}

    site.write("pyproject.toml", '[project.scripts]\ntodo = "shop.cli:main"\n')
    site.write("src/shop/__init__.py")
    site.write("package.json", '{"scripts": {"rows": "node a"}, "dependencies": {"acme": "^1"}}')

    assert site.decisions(*commands) == {"allow"}
    assert site.decisions("yarn acme sites delete shop") == {"ask"}


def test_a_deletion_is_known_however_a_client_spells_it(site):
    assert site.decisions(
        *("acme ecs DeleteInstance --id 1", "acme DELETE /items/3", "acme api -X DELETE /items/3"),
        *("acme -y delete", "acme secrets unset KEY", "acme env:unset KEY", "acme db reset"),
        *("kafka-delete-records.sh --bootstrap-server b:9092", "ldapdelete -x cn=a"),
    ) == {"ask"}
    assert site.decisions(
        *("acme mcp remove docs", "acme console cache:clear", "acme search issues delete"),
        *("acme ecs DescribeInstances", "acme password reset", "ldapdelete --help"),
        *("cordova platform remove ios", "jenv remove 17"),
    ) == {"allow"}
