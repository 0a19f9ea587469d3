"""From an agent's edit, through a squash and a deployment, back to that edit."""

import http.client
import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from tests.daemon.test_history_server import get, serving
from tests.support.authoring import commit, git
from tests.support.projects import until
from tests.support.trees import write

SECRET = "ghp_" + "a1B2" * 9


def post(server, **body):
    token = (Path(server["tokens"]) / "agent.token").read_text().strip()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with closing(http.client.HTTPConnection(urlsplit(server["url"]).netloc)) as link:
        link.request("POST", "/v1/observations", json.dumps(body), headers)
        return json.loads(link.getresponse().read())


def test_a_production_traceback_for_a_squashed_commit_leads_to_the_action_that_wrote_the_line(
    make_project, tmp_path
):
    runner, production = make_project(), tmp_path / "production"
    git(tmp_path, "init", "-q", "--bare", "origin.git")
    runner.git("init", "-q")
    runner.git("remote", "add", "origin", tmp_path / "origin.git")
    good = commit(runner.root)
    runner.git("push", "-q", "origin", "main")
    runner.git("checkout", "-qb", "feature")
    runner.start().replace("shop/receipt.py", "Total", "Mean")
    intent = f"average <script>\x1b[2J {SECRET}"
    guilty = runner.replace(
        "shop/cart.py", "sum(prices)", "sum(prices) // len(prices)", intent=intent
    )
    commit(runner.root)
    runner.replace("shop/cart.py", "def total", "# In cents.\ndef total")
    commit(runner.root)
    runner.git("push", "-q", "origin", "feature")

    def noted():
        return "authorship.noted" in json.dumps(runner.connection.get("/v1/events", limit=1000))

    until(noted)
    git(tmp_path, "clone", "-q", "origin.git", production)
    git(production, "merge", "-q", "--squash", "origin/feature")
    write(production, {"shop/cart.py": "import math\n" + (production / "shop/cart.py").read_text()})
    bad = commit(production)
    git(production, "push", "-q", "origin", "main", ":feature")
    argv = [sys.executable, "-B", "-c", "from shop.receipt import receipt; receipt([])"]
    traceback = subprocess.run(argv, cwd=production, capture_output=True, text=True).stderr

    runner.replace("shop/cart.py", "// len(prices)", "// (len(prices) or 1)")
    runner.git("fetch", "-q")
    flags = ("--traceback", "-", "--revision", bad, "--last-good", good)
    story = runner.json("observe", *flags, input=traceback)
    assert (story["verdict"], story["causes"][0]["action"]) == ("estimated", guilty.id)
    runner.edit({"shop/late.py": "LATE = True\n"})
    runner.kill()
    store = runner.json("export", tmp_path / "history.jsonl")["store"]
    assert runner.json("blame", "origin/main", "cart.py:4", cwd=runner.root / "shop")["actions"]
    commit(runner.root)
    late = runner.git("rev-parse", "HEAD").strip()
    shutil.rmtree(os.environ["KNOCKON_HOME"])

    nothing = runner.cli("blame", bad, cwd=production, code=1)
    assert nothing.stdout.startswith("No recorded action\n")
    assert not Path(os.environ["KNOCKON_HOME"]).exists()
    runner.cli("import", tmp_path / "history.jsonl")
    assert "shop/late.py:1" in runner.cli("blame", late).stdout.partition("No recorded")[0]
    shown = runner.cli("blame", bad, "shop/cart.py:4", cwd=production).stdout.splitlines()
    assert shown[:3] + shown[4:] == [
        f"{store}:{guilty.id} edit",
        "  Intent  average <script>\\x1b[2J [redacted]",
        "  Session s1, python",
        "  shop/cart.py:4",
        "",
    ]
    assert "Git does not know" in runner.cli("blame", "nowhere", cwd=production, code=2).stderr
    with serving(os.environ["HOME"], os.environ | {"KNOCKON_HTTP": "0"}) as server:
        finding = post(server, traceback=traceback, revision=bad, last_good=good)
        assert finding["causes"][0]["global_id"] == f"{store}:{guilty.id}"
        rows = get(server, "/v1/attributions?order=newest")[1]["items"]
        assert (finding["global_id"], f"{store}:{guilty.id}") in [
            (row["finding"], row["action"]) for row in rows
        ]
