"""Secret files in diffs, previews and recorded calls. Every secret here has `DUMMY` in it."""

import json
import re

import pytest

from knockon.api.views import diff
from knockon.client.undo_request import UndoRequest
from knockon.history.details import finding_details
from knockon.runtime.calls.admission import Hold
from knockon.runtime.recording.actions import Call, Outcome
from knockon.runtime.recording.secret_calls import shown_input, shown_output
from knockon.workspace.diff.unified import unified
from knockon.workspace.secret_files import is_secret_file


def key(middle, kind="OPENSSH PRIVATE KEY", line="{}\n"):
    body = [f"{'DUMMY' if 'PRIVATE' in kind else 'shown'}{n}{'Ab3/' * 14}" for n in range(10)]
    lines = [f"-----BEGIN {kind}-----", *body[:5], middle, *body[5:], f"-----END {kind}-----"]
    return "".join(map(line.format, lines))


SECRET_FILES = {
    ".netrc": "machine h.invalid login ci password DUMMYnetrc\n",
    "db/.pgpass": "h.invalid:7000:db:ci:DUMMYpgpass\r\n",
    "pgpass.conf": "h.invalid:7000:db:ci:DUMMY\n",
    ".npmrc": "\ufeffengine-strict=true\n//h.invalid/:_authToken=DUMMYnpmrc\n",
    ".aws/credentials": "[default]\naws_secret_access_key = DUMMYamazon\n",
    ".git-credentials": "https://ci:DUMMYgitpw@h.invalid\n",
    ".env.local": "STRIPE=DUMMYodd12345\n",
    "config/master.key": "DUMMYmaster\n",
    "id_rsa.bak": key("DUMMYmiddle"),
}


def shown(project, action):
    return diff(project.runtime, action, (), 200_000)


def leaks(*texts):
    return re.findall(r"DUMMY\w*", repr(texts))


def test_the_list_has_credentials_and_their_backups_but_no_templates_or_public_keys():
    secret = [
        *SECRET_FILES,
        "a/.docker/config.json",
        "_netrc",
        "id_ed25519_work",
        "TLS.KEY",
        ".env~",
    ]
    harmless = [".env.example", "key.py", "id_rsa.pub", "config.json", "credentials.py", "env"]
    harmless += ["secrets.py", ".env/pyvenv.cfg", "keys/README.md", ".npmrc.sample"]

    assert [path for path in (*secret, *harmless) if is_secret_file(path)] == secret


def test_deleted_secret_files_are_not_shown_after_a_restart_and_undo_restores_them(watch):
    project = watch({**SECRET_FILES, "notes.txt": "plain\n"}, only=[])
    action = project.edit(dict.fromkeys([*SECRET_FILES, "notes.txt"]))
    (project.runtime.state.folder / "secret-files.json").unlink()
    project.restart()

    text = shown(project, action)
    preview = project.run(project.runtime.undoer.undo(UndoRequest(action=action), dry_run=True))
    project.run(project.runtime.undoer.undo(UndoRequest(action=action), dry_run=False))

    assert leaks(text, unified(preview.changes, project.runtime.state.blobs)) == []
    assert "--- a/.netrc\n+++ /dev/null\n@@ -1 +0,0 @@\n-[redacted]\n" in text
    assert "-engine-strict=[redacted]\n" in text
    assert "-plain\n" in text
    for path, content in SECRET_FILES.items():
        assert (project.root / path).read_bytes() == content.encode()


def test_copies_of_secret_files_are_not_shown_even_when_the_originals_are_long_gone(watch):
    project = watch(SECRET_FILES, only=[])
    copies = {f"copy{n}.txt": f"plain\n{text}" for n, text in enumerate(SECRET_FILES.values())}
    project.edit({".env": "WORD=DUMMY\n"})
    copying = project.edit({**copies, "exact.txt": "WORD=DUMMY\n"})
    project.edit(dict.fromkeys([*SECRET_FILES, ".env"]))
    project.restart()

    text = shown(project, copying)

    assert leaks(text) == []
    assert text.count("+plain\n") == len(copies)


@pytest.mark.parametrize(("old", "new"), [(".env", "settings.txt"), ("settings.txt", ".env")])
def test_a_file_that_is_renamed_to_or_from_a_secret_name_is_secret_under_both(watch, old, new):
    project = watch({old: "WORD=DUMMY\n"}, only=[])

    text = shown(project, project.edit({old: None, new: "WORD=DUMMY\n"}))

    assert leaks(text) == []
    assert "-WORD=[redacted]\n" in text
    assert "+WORD=[redacted]\n" in text


@pytest.mark.parametrize("line", ["{}\n", "{}\r\n", "    {}\n", '    "{}\\n"\n'])
def test_the_middle_of_a_private_key_is_not_shown_whatever_the_file_is_called(watch, line):
    project = watch({"a.txt": key("DUMMYold", line=line), "b.txt": "before\n"}, only=[])

    text = shown(project, project.edit({"a.txt": key("DUMMYnew", line=line), "b.txt": "after\n"}))

    assert leaks(text) == []
    assert " [redacted]\n-[redacted]\n+[redacted]\n [redacted]\n" in text
    assert text.endswith("-before\n+after\n")


def test_an_edited_copy_shows_no_secret_of_several_words_or_lines(watch):
    files = {
        ".env": 'API_SECRET="DUMMYfirst\nDUMMYsecond"\n',
        "secrets.yaml": "db:\n  password: DUMMYa DUMMYb\n  api_key: |\n    DUMMYblock\n  a: 1\n",
        ".my.cnf": "[client]\npassword = DUMMYc,DUMMYd\n",
    }
    project = watch(files, only=[])

    text = shown(project, project.edit({"all.txt": "".join(files.values())}))

    assert leaks(text) == []
    assert "+  a: 1\n" in text


def test_harmless_files_stay_readable(watch):
    project = watch({".env": "DEBUG=true\nHOST=db.example.invalid\n"}, only=[])
    files = {
        ".env.example": "DEBUG=true\nHOST=db.example.invalid\n",
        "ca.pem": key("middle", "CERTIFICATE"),
        "public.key": key("middle", "PUBLIC KEY"),
        "id_rsa.pub": "ssh-rsa AAAAB3NzaC1yc2EAAAADAQAB me@h\n",
        "key.py": "def key(item):\n    return item.name\n",
    }
    code = 'HEADER = "-----BEGIN PRIVATE KEY-----"\nSIZE = 2 * 1024\n'

    text = shown(project, project.edit({**files, "a.py": code}))

    for content in (*files.values(), "SIZE = 2 * 1024\n"):
        assert "".join(f"+{line}\n" for line in content.splitlines()) in text


@pytest.mark.parametrize(
    "template",
    [
        "echo {} > ~/.pgpass && make",
        "printf {} | tee -a config/master.key",
        "cat > .netrc <<'EOF'\n{}\nEOF\nrm -r build",
        "cat <<EOF >> .env\n{}\nEOF",
        "sed -i {} .pgpass",
        "python -c \"open('.netrc', 'w').write('{}')\"",
        '{{"path": "/srv/.pgpass", "edits": "{}", "dry_run": false}}',
        '{{"command": "echo {} > .npmrc"}}',
    ],
)
def test_what_a_call_writes_to_a_secret_file_is_left_out_of_its_input(template):
    assert shown_input(template.format("DUMMYsecret1")) == template.format("[redacted]")


@pytest.mark.parametrize(
    "command",
    [
        "echo A=1 > .env.example",
        "echo .env >> .gitignore",
        "git checkout 48d1fc0a9be2 -- .npmrc",
        'echo "$(rm -r data)" > .env',
        "echo rm -r data | tee .env | sh",
        "source .env && pytest | tail",
        "grep -rn process.env src --exclude=.env",
        '{"path": "key.py", "content": "open(\'.env\')"}',
    ],
)
def test_other_calls_are_recorded_as_they_are(command):
    assert (shown_input(command), shown_output(command, "3 passed")) == (command, "3 passed")


def test_calls_on_secret_files_leave_no_secret_in_the_log_or_its_blobs(watch):
    config = '[[gate.rules]]\npath = ".pgpass"\ndecision = "ask"\n'
    project = watch({"master.key": "DUMMYmaster\n"}, only=[], config=config)
    runtime = project.runtime
    arguments = {"path": "deploy.key", "content": "DUMMYdeploy\n"}
    whole = json.dumps({"file_path": ".netrc", "old_string": "DUMMY", "new_string": "DUMMY2"})
    outputs = {
        "cat ~/.netrc": "machine h.invalid password DUMMY",
        "sed -n 3p /etc/ssl/tls.key": "DUMMYline" * 200,
        "./show-settings": "the key is DUMMYmaster",
        "echo h:1:db:ci:DUMMYpgpass > .pgpass": "",
    }
    calls = [(Call(tool="Bash", input=text, command=text), out) for text, out in outputs.items()]
    calls += [
        (Call(tool="write_file", input=json.dumps(arguments), arguments=arguments), "DUMMYdeploy"),
        (Call(tool="Edit", input=".netrc", whole_input=whole), "Not found: DUMMY"),
    ]

    for call, output in calls:
        admission = project.run(project.calls.begin(project.session, call, Hold(host_asks=True)))
        project.run(runtime.actions.end(admission.action.id, Outcome(output=output)))

    actions = list(runtime.state.catalog.actions())
    names = {name for action in actions for name in (action.input_blob, action.output_blob)} - {""}
    assert leaks(runtime.state.log.after(0), *map(runtime.state.blobs.get, names)) == []
    assert actions[0].output == "[redacted] (the output of a call that reads ~/.netrc)"
    assert actions[2].output == "the key is [redacted]"
    assert [each.input for each in runtime.state.catalog.checkpoints()] == [
        "echo [redacted] > .pgpass"
    ]


@pytest.mark.parametrize(
    "unit", ["echo ", "echo '", "cat <<A\n", "sed -i ", "+++ a\n", 'sed -i "\\']
)
def test_a_long_repetitive_command_is_got_through(unit):
    command = f"ls .netrc\n{unit * 20_000}"

    assert shown_input(command) == command


def all_that_is_told(project, action):
    project.wait()
    catalog, history = project.runtime.state.catalog, project.parts.history
    whys = [
        finding_details(catalog, f, history.diff, history.hunk_diff) for f in catalog.findings()
    ]
    told = (project.feedback(action, 0), project.assess())
    return repr((*told, whys, project.runtime.state.log.after(0, limit=1000)))


def test_guilty_lines_in_a_copy_of_a_secret_file_are_masked(watch):
    settings = "PIN=DUMMY\nON=1\n" + "".join(f"{name}=1\n" for name in "ABCDEFGH")
    config = '[[observers.command]]\nname = "own"\nkind = "tests"\nrun = "grep -q ON=1 copy.txt"\n'
    project = watch({".env": settings, "copy.txt": settings}, only=["own"], config=config)
    project.wait()

    edited = settings.replace("DUMMY\nON=1", "DUMMY2\nON=0").replace("H=1", "H=2")
    told = all_that_is_told(project, project.edit({"copy.txt": edited}))

    assert "Guilty lines: copy.txt:1." in told
    assert "+PIN=[redacted]" in told
    assert leaks(told) == []


def test_the_title_of_a_test_that_fails_or_vanishes_is_redacted(watch):
    def report(*cases):
        return {"r.xml": f"<testsuite><testcase name='other'/>{''.join(cases)}</testsuite>"}

    logs_in, logs_out = (f"<testcase name='logs {way} with DUMMYodd'>" for way in ("in", "out"))
    files = report(f"{logs_in}</testcase>{logs_out}</testcase>") | {".env": "TOKEN=DUMMYodd\n"}
    config = '[[observers.command]]\nname = "own"\nrun = "cat r.xml"\nformat = "junit"\n'
    project = watch(files, only=["own"], config=config)
    project.wait()

    action = project.edit(report(f"{logs_out}<failure message='no'/></testcase>"))
    project.wait()
    project.edit({"notes.txt": "later"})

    assert sorted((each["symbol"], each["verdict"]) for each in project.findings(all=True)) == [
        ("logs in with [redacted]", "confirmed"),
        ("logs out with [redacted]", "confirmed"),
    ]
    assert leaks(all_that_is_told(project, action)) == []


def test_an_outcome_does_not_quote_the_secret_in_an_old_load_error(watch):
    test = "import app\nraise ValueError('DUMMY' + 'odd12345')\ndef test_it():\n    pass\n"
    files = {".env": "TOKEN=DUMMYodd12345\n", "app.py": "", "test_app.py": test}
    project = watch(files, only=["pytest"])
    project.wait()
    project.edit({"app.py": "x = 1\n"})

    assert "(ValueError: [redacted])" in project.assess().reasons[0].text
