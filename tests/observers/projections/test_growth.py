from knockon.observers.projections.growth import at_this_pace
from knockon.observers.projections.scripts import script_operations, script_surface
from knockon.schemas.observations import Point

RUNS = "import subprocess\n\ndef build():\n    subprocess.run(['make'])\n"


def named(watched):
    return sorted((f["rule"], f["message"].partition(": ")[2][:-1]) for f in watched.findings())


def test_new_routes_subprocesses_deserialisation_and_dependencies_are_advice(watch):
    shop = watch({"requirements.txt": "flask\n", "build.py": RUNS}, only=["surface"])

    action = shop.edit(
        {
            "requirements.txt": "flask\nlxml\n",
            "requirements-dev.txt": "linter\n",
            "package.json": '{"dependencies": {"express": "5"}, "devDependencies": {"jest": "1"}}',
            "web.py": b"\xef\xbb\xbf@app.route('/caf\xc3\xa9', methods=['POST'])\r\n"
            b"def a(): ...\r\n@router.get('/items/{id}')\r\nasync def b(): ...\r\n",
            "urls.py": "from django.urls import path\nurlpatterns = [path('pay/', view)]\n",
            "jobs.py": "from subprocess import run as go\nimport pickle\n"
            "go(text, shell=True)\npickle.loads(data)\n",
            "server.ts": "import { exec } from 'node:child_process';\nconst site = express();\n"
            "site.post('/login', handler);\nexec(`ls ${folder}`);\n",
        }
    )

    assert named(shop) == [
        ("dependency", "express"),
        ("dependency", "lxml"),
        ("deserialisation", "pickle.loads"),
        ("route", "/pay/"),
        ("route", "GET /items/{id}"),
        ("route", "POST /café"),
        ("route", "POST /login"),
        ("subprocess", "child_process.exec"),
        ("subprocess", "subprocess.run with a shell"),
    ]
    findings = shop.findings()
    assert {(f["advice"], f["verdict"], f["causes"][0]["action"]) for f in findings} == {
        (True, "confirmed", action)
    }
    assert {f["rule"] for f in findings if f["severity"] != "medium"} == {"dependency"}
    assert shop.wait()["surface"]["measures"] == {
        "routes": 4,
        "subprocesses": 3,
        "deserialisations": 1,
        "dependencies": 3,
        "added": 9,
    }
    assert not shop.stop()


def test_look_alikes_and_moved_code_do_not_grow_the_surface(watch):
    shop = watch({"requirements.txt": "flask==2\n", "build.py": RUNS}, only=["surface"])

    shop.edit(
        {
            "requirements.txt": "flask==3\n",
            "build.py": None,
            "shop/making.py": RUNS.replace("build", "make").replace("['make']", "['make', '-j']"),
            "tests/test_build.py": RUNS,
            "safe.py": "import json, yaml\nfrom unittest import mock\njson.loads(a)\n"
            "yaml.load(a, Loader=yaml.SafeLoader)\nsession.get('/users')\n"
            "@mock.patch('a.b')\ndef run(): 'subprocess.run(x)'\n",
            "client.js": "import cp from 'child_process';\napi.get('/users', options);\n"
            "// app.get('/old', handler)\n/a/.exec(text);\napp.get('env');\n",
        }
    )

    assert shop.findings() == []


def test_a_file_that_does_not_parse_closes_nothing_and_moves_no_measure(watch):
    shop = watch({"build.py": RUNS}, only=["surface"])
    shop.edit({"build.py": RUNS + "    subprocess.run(['make', 'install'])\n"})
    before = shop.wait()["surface"]["measures"]

    shop.edit({"build.py": "def build(:\n"})

    surface = shop.wait()["surface"]
    assert (surface["measures"], list(surface["unchecked"])) == (before, ["build.py"])
    assert [f["subject"] for f in shop.findings()] == ["build.py:5"]


def test_new_services_settings_and_variables_are_advice(watch):
    shop = watch({"compose.yaml": "services:\n  web: {}\n"}, only=["operations"])

    shop.edit(
        {
            "compose.yaml": "services:\n  web: {}\n  cache:\n    image: redis:${TAG}\n",
            "k8s/all.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: map}\n---\n"
            "apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: search\n",
            "Procfile": "web: serve\nworker: work\n",
            "deploy/mailer.service": "[Service]\nExecStart=mail\n",
            "requirements.txt": "psycopg2-binary\n",
            "shop/db.py": "import os, psycopg2\nURL = os.environ['DB_URL']\nos.getenv('DB_URL')\n",
            "shop/settings.py": "RETRIES = 3\nclass S(BaseSettings):\n    port: int = 1\n",
            "config.toml": "[mail]\nhost = 'h'\n",
            "web/queue.ts": "import { Kafka } from 'kafkajs';\nconst { A, B = 1 } = process.env;\n"
            "const url = `//${process.env.HOST}`;\n",
        }
    )

    assert named(shop) == [
        *(("backend", name) for name in ("Kafka", "PostgreSQL")),
        *(("service", name) for name in ("cache", "mailer", "search", "worker")),
        *(("setting", name) for name in ("RETRIES", "mail.host", "port")),
        *(("variable", name) for name in ("A", "B", "DB_URL", "HOST", "TAG")),
    ]
    [projection] = shop.wait()["operations"]["projections"]
    assert projection["value"] is None
    assert "14 now, and not enough data to look 4 hours ahead" in projection["text"]
    assert not shop.stop()


def test_using_what_is_already_there_does_not_grow_operations(watch):
    reads = "import os, redis\nos.getenv('TOKEN')\n"
    shop = watch({"z.py": reads, "compose.yaml": "services:\n  web: {}\n"}, only=["operations"])

    shop.edit(
        {
            "a.py": reads + "os.getenv('HOME')\nos.environ['MINE'] = '1'\nLIMIT = 3\n",
            "compose.yaml": "services:\n  web: {image: new}\n  # old: ${GONE}\n",
            ".github/workflows/ci.yml": "services:\n  db: {}\n",
            "chart/web.yaml": "apiVersion: v1\nkind: Job\n{{- if .x }}\n",
            "tests/test_a.py": "import os, pymongo\nos.getenv('ONLY_HERE')\n",
            "a.js": "// process.env.OLD\nlog('set process.env.NAME');\n",
        }
    )

    assert shop.findings() == []
    assert not shop.wait()["operations"]["unchecked"]


def test_a_projection_carries_the_pace_forward_once_there_is_enough_history():
    points = [Point(snapshot=n, time=n * 1200, value=n) for n in range(3)]

    def ahead(now):
        hours = {"horizon": "4 hours", "horizon_s": 4 * 3600}
        return at_this_pace("added", "Routes", points, value=3, now=now, **hours)

    assert ahead(600).value is None
    assert ahead(3600).text == "Routes: from 0 to 3 in 60 minutes. At that pace, 15 in 4 hours."


def test_scripts_are_read_past_text_that_looks_like_a_comment_or_a_quote():
    text = "const a = <p>Don't {process.env.A}</p>;\nx = /[/*]/;\nf(process.env?.['B']);\n"

    assert [(i.name, i.line) for i in script_operations("a.jsx", text)] == [("A", 1), ("B", 3)]


def test_a_half_written_script_has_no_listing():
    assert script_surface("a.js", "app.get('/a', () => {\napp.get('/b', b);\n") is None
