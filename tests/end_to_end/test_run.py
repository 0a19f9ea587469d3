"""`knockon run` with a program that has no hooks, and the commands that look after the daemon."""

import json
import os
import re
import signal
import subprocess

from knockon.cli.render.report import NO_HOOK
from knockon.client.state_folder import is_running, last_daemon
from tests.support.claude_hooks import Host


def test_any_program_is_recorded_in_bursts_and_the_daemon_leaves_with_it(make_project, tmp_path):
    project = make_project(only=["syntax"])
    program = "echo working; touch NOTES.md; knockon wait >/dev/null; echo '(' > shop/cart.py"

    done = project.cli(
        *("-C", project.root, "run", "--report", "report.md", "--", "sh", "-c", program),
        cwd=tmp_path,
        code=1,
    )

    report = (project.root / "report.md").read_text()
    assert done.stdout == f"working\n\n{report}"
    assert report.startswith("# Knockon report: unverified\n")
    assert NO_HOOK in report
    assert done.stderr.splitlines()[1].startswith("  checks       syntax")
    bursts = re.findall(r"- (a\d) external .* → (.*)", project.cli("report", "--all").stdout)
    assert bursts == [("a1", "NOTES.md"), ("a2", "shop/cart.py")]
    assert "- f1 syntax `shop/cart.py" in report
    assert not is_running(project.connection.state)


def test_the_exit_code_tells_how_a_run_went_and_a_started_daemon_stays(make_project, tmp_path):
    project = make_project({"ruff.toml": 'lint.select = ["F"]\n'}, only=["ruff", "syntax"])
    pid = project.json("start")["pid"]
    untidy = "echo noise; echo 'import os' > {}.py"

    def run(program, *options, code):
        return project.json("run", *options, "--", "sh", "-c", program, code=code)

    strict = run(untidy.format("one"), "--report", tmp_path / "report.json", code=1)
    assert [finding["path"] for finding in strict["findings"]] == ["one.py"]
    assert json.loads((tmp_path / "report.json").read_text()) == strict

    lenient = run(untidy.format("two"), "--fail-on", "high", code=0)
    assert [finding["path"] for finding in lenient["findings"]] == ["two.py"]

    assert run("exit 5", code=5)["agent_exit_code"] == 5
    assert "Cannot run no-such-agent" in project.json("run", "no-such-agent", code=127)["error"]
    for option, problem in [("--report=no/such.md", "Cannot write"), ("--mode=observe", "advise")]:
        assert problem in run("touch ran", option, code=2)["error"]
    assert not (project.root / "ran").exists()
    assert "needs the operator role" in project.cli("run", "knockon", "stop", code=2).stderr
    assert project.json("status")["pid"] == pid


def test_review_passes_unless_it_is_failed_on_and_then_a_retry_fails_until_it_is_accepted(
    make_project,
):
    project = make_project(only=["pytest", "integrity"]).start()
    reword = "sed -i s/{}:/{}:/ shop/receipt.py tests/test_receipt.py"
    strict = ("run", "--fail-on", "review", "--fail-on", "high", "--")

    shown = project.cli("run", "--", *reword.format("Total", "Sum").split()).stdout
    assert shown.startswith("\n# Knockon report: review\n\n## Behaviour that changed\n\n")
    assert re.search(r"::test_total.*\n  - Before: .*Total: 3.*\n  - Now: .*Sum: 3", shown)
    assert project.json("check")["outcome"] == "review"
    assert project.cli("check", "--fail-on", "review", code=1).stdout.startswith("Review\n")

    failed = project.json(*strict, *reword.format("Sum", "Due").split(), code=1)
    assert (failed["outcome"], failed["session"]["fail_on"]) == ("review", "high")
    retried = project.json(*strict, "true", code=1)
    assert retried["outcome"] == "review"

    project.cli("accept", retried["session"]["id"], "--note", "As asked")
    assert project.json(*strict, "true")["outcome"] == "verified"


def test_stop_ends_even_a_frozen_daemon_and_no_hook_brings_it_back(make_project):
    project = make_project()
    os.kill(project.json("start")["pid"], signal.SIGSTOP)

    assert project.cli("stop").stdout == "Stopped.\n"

    assert "Run `knockon start`." in Host(project).before("call")["systemMessage"]
    assert project.json("status", code=1)["running"] is False


def test_a_daemon_in_the_foreground_ends_cleanly_on_ctrl_c(make_project):
    project = make_project()
    argv = ["knockon", "start", "--foreground"]

    with subprocess.Popen(argv, cwd=project.root, stdout=subprocess.PIPE, text=True) as daemon:
        try:
            assert daemon.stdout.readline().startswith(f"Knockon is watching {project.root}.")
            assert project.edit({"NOTES.md": ""}).changed == ["NOTES.md"]
        finally:
            daemon.send_signal(signal.SIGINT)

    assert daemon.returncode == 0
    assert last_daemon(project.connection.state)["stopped"]
