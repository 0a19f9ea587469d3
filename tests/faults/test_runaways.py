import sys

from tests.support.projects import SHOP

LIMIT = "[observers]\nmax_memory_mb = 150\n"
REMEDY = (
    "using more than 150 MB of memory. If it needs that much, raise max_memory_mb under "
    "[observers] in knockon.toml."
)
# Bounded, so that a limit which fails to act harms nobody.
EATS = "import time; held = b'x' * 200_000_000; time.sleep(30)"
OTHERS = "def test_fails():\n    assert open('README.md').read() == '# Shop\\n'\n"


def outcomes(project):
    return {
        f["subject"]: (f["message"], f["verdict"], [cause["action"] for cause in f["causes"]])
        for f in project.findings()
    }


def test_a_test_that_eats_memory_is_stopped_named_and_traced_and_the_others_run(watch):
    project = watch(SHOP | {"tests/test_z.py": OTHERS}, only=["pytest"], config=LIMIT)
    project.wait()
    guilty = project.replace("shop/cart.py", "    return", f"    {EATS}\n    return")
    other = project.edit({"README.md": "# Other\n"})

    found = outcomes(project)

    assert found.pop("tests/test_receipt.py::test_total") == (
        f"Stopped at shop/cart.py:2 for {REMEDY}",
        "confirmed",
        [guilty],
    )
    assert [each[1:] for each in found.values()] == [("confirmed", [other])]


def test_a_test_that_hangs_is_stopped_named_and_traced_and_the_others_run(watch):
    config = "[observers.pytest]\ntest_timeout_s = 1\n"
    project = watch(SHOP | {"tests/test_z.py": OTHERS}, only=["pytest"], config=config)
    project.wait()
    guilty = project.replace("shop/cart.py", "    return", "    while True: pass\n    return")
    other = project.edit({"README.md": "# Other\n"})

    found = outcomes(project)

    assert found.pop("tests/test_receipt.py::test_total") == (
        "Still running after 1 s at shop/cart.py:2. If it is only slow, raise test_timeout_s "
        "under [observers.pytest] in knockon.toml.",
        "confirmed",
        [guilty],
    )
    assert [each[1:] for each in found.values()] == [("confirmed", [other])]
    project.run(project.runtime.undoer.undo(guilty))
    assert outcomes(project).keys() == found.keys()


def test_memory_that_a_tests_children_take_counts_together(watch):
    source = (
        "import subprocess, sys\n"
        "def test_spawns():\n"
        f"    code = {EATS.replace('200', '80')!r}\n"
        "    for child in [subprocess.Popen([sys.executable, '-c', code]) for _ in 'ab']:\n"
        "        child.wait()\n"
    )
    project = watch(only=["pytest"], config=LIMIT)
    project.edit({"tests/test_spawn.py": source})

    assert [each[0] for each in outcomes(project).values()] == [
        f"Stopped at tests/test_spawn.py:5 for {REMEDY}"
    ]


def test_any_other_check_that_eats_memory_is_stopped_and_never_counts_as_clean(watch, tmp_path):
    command = f'[[observers.command]]\nname = "greedy"\nrun = "{sys.executable} eat.py"\n'
    project = watch({"eat.py": EATS}, only=["greedy"], config=f'{LIMIT}{command}format = "exit"')

    greedy = project.wait()["greedy"]
    done = project.run(
        project.runtime.project.processes.run(
            [sys.executable, "-c", EATS], cwd=tmp_path, env={}, timeout_s=60
        )
    )

    assert (greedy["status"], greedy["note"]) == (
        "unknown",
        f"The command was stopped for {REMEDY}",
    )
    assert (done.code, done.excerpt()) == (-9, f"It was stopped for {REMEDY}")
