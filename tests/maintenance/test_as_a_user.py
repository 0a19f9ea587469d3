"""`knockon gc`, a full quota and a full disk, through real daemons."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from knockon.client.connection import Connection
from knockon.errors import KnockonError
from tests.support.pruning import MB, noise
from tests.support.trees import write


def versions(project, *contents):
    """Each is one action, of a session that has ended."""
    for content in contents:
        project.edit({"a": content})
    project.connection.post("/v1/sessions/s1/end")


def test_gc_says_what_it_would_do_does_it_and_is_for_the_operator(make_project):
    project = make_project({"a": "v0"}).start()
    versions(project, "v1", "v2")
    agent = Connection(project.root)
    agent.role = "agent"
    with pytest.raises(KnockonError, match="operator"):
        agent.post("/v1/gc", keep_days=0)
    refused = project.cli("gc", "--keep-days", "nan", code=2).stderr

    plain = project.json("gc")
    dry = project.cli("gc", "--dry-run", "--keep-days", 0).stdout
    assert "+v2" in project.cli("show", "a2").stdout
    real = project.json("gc", "--keep-days", 0)

    assert "--keep-days takes a number from 0 to 36,500, not nan." in refused
    assert (plain["blobs"], plain["pruned"], plain["quota_bytes"]) == (0, "", 10 * 2**30)
    assert dry.startswith("Would free 8 KB: 2 saved versions and 0 leftovers.")
    assert "2 actions could no longer be undone: a1, a2." in dry
    assert (real["freed_bytes"], real["no_longer_undoable"]) == (8192, ["a1", "a2"])
    assert project.json("status")["disk"]["pruned"] == real["pruned"]
    assert project.json("undo", "a2", code=1)["refusal"].endswith(real["pruned"])
    assert [action["id"] for action in project.log()] == ["a1", "a2"]


def test_a_file_over_the_quota_is_named_and_a_higher_one_saves_it(make_project):
    project = make_project({"a": "v0"}, config="[disk]\nquota_gb = 0.01\n").start()
    versions(project, "v1")
    write(project.root, {"huge": noise(0, 11 * MB)})
    project.wait()

    assert "Undo cannot bring back huge." in project.json("status")["disk"]["outage"]
    assert "no room for it under disk.quota_gb" in project.cli("status").stdout
    assert project.json("gc")["no_longer_undoable"] == []
    project.cli("undo", "a1")
    assert (project.root / "a").read_text() == "v0"

    project.stop()
    settings = project.root / "knockon.toml"
    settings.write_text(settings.read_text().replace("0.01", "1"))
    project.start()
    project.cli("undo", project.edit({"huge": None}).id)
    assert (project.root / "huge").read_bytes() == noise(0, 11 * MB)


FULL_DISK = """
mount -t tmpfs -o size=12m state "$KNOCKON_HOME" || exit
knockon() { "$PYTHON" -P -m knockon "$@"; }
fill() { cat /dev/zero >> "$KNOCKON_HOME/filler" 2> /dev/null; }
trap 'rm -f "$KNOCKON_HOME/filler"; knockon stop' EXIT
knockon start
for n in 1 2 3 4; do knockon exec -- sh -c "head -c 900000 /dev/urandom > data"; done
knockon gc

fill
knockon exec -- sh -c 'echo meanwhile > b' 2> "$OUT/warning"
knockon --json status > "$OUT/full"
rm "$KNOCKON_HOME/filler"
knockon exec -- sh -c 'echo after > a'
knockon --json status > "$OUT/freed"
knockon --json undo "$(knockon log | tail -n 1 | cut -d ' ' -f 1)" > "$OUT/undo"

"$PYTHON" -c 'import knockon.client.connection as c, pathlib
c.Connection(pathlib.Path.cwd()).post("/v1/sessions/s1/end")'
knockon stop
fill
echo offline > c
knockon --json gc --keep-days 0 > "$OUT/gc"
knockon --json log > "$OUT/log"
"""


def test_a_really_full_disk_is_explained_and_recording_resumes_with_room(make_project, tmp_path):
    private = ["unshare", "--user", "--map-root-user", "--mount"]
    if not os.environ.get("CI") and not (
        shutil.which("unshare") and subprocess.call([*private, "true"]) == 0
    ):
        pytest.skip("unshare cannot make a mount namespace here")
    project, out = make_project({"a": "v0"}), tmp_path / "out"
    for folder in (out, tmp_path / "state"):
        folder.mkdir()
    env = os.environ | {"PYTHON": sys.executable, "OUT": str(out)}

    subprocess.run([*private, "sh", "-c", FULL_DISK], cwd=project.root, env=env, timeout=180)

    def said(name):
        return json.loads((out / name).read_text())

    assert "Free some" in (out / "warning").read_text()
    assert "Free some" in said("full")["fault"]
    assert said("freed")["fault"] == ""
    assert "Nothing could be recorded from" in said("freed")["disk"]["outage"]
    assert said("undo")["refusal"] == ""
    assert said("gc")["freed_bytes"] > 2 * MB
    changed = [(action["tool"], action["changed"]) for action in said("log")]
    assert changed[-4:] == [
        ("external", ["b"]),
        ("exec", ["a"]),
        ("undo", ["a"]),
        ("external", ["c"]),
    ]
    files = [(project.root / name).read_text() for name in "abc"]
    assert files == ["v0", "meanwhile\n", "offline\n"]
