import os
import pty
import signal
import subprocess
import sys

KNOCKON = [sys.executable, "-P", "-m", "knockon"]
# Counts each Ctrl-C. A signal that was passed on would arrive before the SIGTERM that ends it.
COUNTER = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, wanted := {signal.SIGINT, signal.SIGTERM})
print("ready", flush=True)
while signal.sigwait(wanted) == signal.SIGINT:
    print("interrupted", flush=True)
"""


def test_a_command_runs_as_it_would_alone_and_feedback_goes_to_stderr(make_project, tmp_path):
    project = make_project(only=["syntax"], config="wait_s = 20\n")

    done = project.cli("exec", "--", "sh", "-c", "cat; echo err >&2; exit 7", input="in", code=7)
    assert (done.stdout, done.stderr) == ("in", "err\n")

    breaking = ["--intent", "tidy", "--", "sh", "-c", "echo '(' > cart.py"]
    done = project.cli("-C", project.root / "shop", "exec", *breaking, cwd=tmp_path)
    assert done.stdout == ""
    assert "a2 (exec: sh -c" in done.stderr
    assert "[syntax] shop/cart.py" in done.stderr

    assert project.cli("exec", "no-such-program", code=127).stderr == (
        "Cannot run no-such-program: No such file or directory. Check its name and your PATH.\n"
    )
    assert project.json("exec", "touch", "odd\udcff")["changed"] == ["odd\udcff"]

    shell = ["bash", "-c", '"$@" <(echo piped) <&-', "bash", *KNOCKON, "exec", "cat"]
    assert subprocess.run(shell, cwd=project.root, capture_output=True).stdout == b"piped\n"

    assert [(each["exit_code"], each["intent"]) for each in project.log()] == [
        (7, ""),
        (0, "tidy"),
        (127, ""),
        (0, ""),
        (0, ""),
    ]


def test_signals_reach_the_command_once_and_its_action_still_ends(make_project):
    project = make_project().start()
    options = {"cwd": project.root, "stdout": subprocess.PIPE, "start_new_session": True}

    for signum in (signal.SIGTERM, signal.SIGINT):
        argv = [*KNOCKON, "exec", "sh", "-c", f"touch {signum.name}; echo ready; exec sleep 600"]
        # Like any background job of a shell, the test run may have been told to ignore Ctrl-C.
        with subprocess.Popen(["env", "--default-signal", *argv], **options) as process:
            assert process.stdout.readline() == b"ready\n"
            process.send_signal(signum)
            assert process.wait(60) == 128 + signum

    keyboard, terminal = pty.openpty()
    at_terminal = f'exec 3<>{os.ttyname(terminal)}; exec env --default-signal "$@" </dev/null'
    argv = ["sh", "-c", at_terminal, "sh", *KNOCKON, "exec", sys.executable, "-c", COUNTER]
    with subprocess.Popen(argv, **options) as process:
        assert process.stdout.readline() == b"ready\n"
        os.write(keyboard, b"\x03")
        assert process.stdout.readline() == b"interrupted\n"
        process.terminate()
        assert process.stdout.read() == b""
    os.close(keyboard)
    os.close(terminal)

    hang_up = [*KNOCKON, "exec", "sh", "-c", "kill -HUP $$; echo survived"]
    assert subprocess.run(["nohup", *hang_up], **options).stdout == b"survived\n"

    assert [(each["exit_code"], each["changed"]) for each in project.log()] == [
        (143, ["SIGTERM"]),
        (130, ["SIGINT"]),
        (0, []),
        (0, []),
    ]
