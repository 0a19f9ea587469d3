"""An edit tool may write another file than the one that its input names."""

import pytest

from knockon.hosts import claude, gemini
from knockon.hosts.hook import HookSessions
from knockon.hosts.payloads import Payload
from knockon.runtime.calls.admission import Hold
from knockon.runtime.recording import waiting_edits
from tests.support.trees import write

EDITED = {"shop/cart.py": "x = 2\n"}
NOTES = {"notes.py": "mine = 1\n"}
_DIALECTS = {
    "gemini": (gemini.Hook, "replace", "BeforeTool", "AfterTool"),
    "claude": (claude.Hook, "Edit", "PreToolUse", "PostToolUse"),
}


@pytest.fixture
def project(watch):
    return watch({"shop/cart.py": "x = 1\n"}, only=[])


def edit(project, host, path, files, response=None, *, captured=False):
    """Each action's tool and files, once the host has reported an edit of `path`."""
    hook, tool, before, after = _DIALECTS[host]
    hooks = HookSessions(project.runtime, project.calls)

    def fire(event, **fields):
        given = {"file_path": path, "old_string": "1", "new_string": "2"}
        fields |= {"tool_name": tool, "tool_input": given, "cwd": str(project.root)}
        payload = Payload(hook_event_name=event, session_id="s", **fields)
        project.run(hook(hooks, payload, project.session, Hold()).answer())

    fire(before)
    write(project.root, files)
    if captured:
        project.wait()
    fire(after, tool_response=response)
    return [(each.tool, *each.changed) for each in project.runtime.state.catalog.actions()]


@pytest.mark.parametrize("path", ["cart.py", "@shop/cart.py", "file://{}/shop/c%61rt.py"])
def test_a_path_is_found_as_gemini_finds_it(project, path):
    found = edit(project, "gemini", path.format(project.root), EDITED | NOTES, captured=True)

    assert found == [("replace", "shop/cart.py"), ("external", "notes.py")]


def test_claude_codes_path_may_begin_at_home(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.root))

    found = edit(project, "claude", "~/shop/cart.py", EDITED | NOTES, captured=True)

    assert found == [("Edit", "shop/cart.py"), ("external", "notes.py")]


@pytest.mark.parametrize("host", ["gemini", "claude"])
def test_the_file_that_the_reply_names_is_the_one_that_was_written(project, host):
    written = {"filePath": str(project.root / "shop/cart.py")}
    response = {"returnDisplay": written} if host == "gemini" else written

    found = edit(project, host, "notes.py", EDITED | NOTES, response)

    assert [each[1:] for each in found] == [("shop/cart.py",), ("notes.py",)]


def test_an_edit_that_did_not_write_its_file_may_have_written_any(project):
    found = edit(project, "claude", "elsewhere/Cart.py", EDITED | NOTES)

    assert found == [("Edit", "notes.py", "shop/cart.py"), ("external", "notes.py")]


@pytest.mark.parametrize(
    ("saved", "owners"),
    [
        ("x = 1\nmine = 1\n", ["Edit", "external"]),
        ("x = 2\nmine = 1\n", ["Edit", "external"]),
        ("x = 2\n", ["Edit"]),
        ("x = (\n    2\n)\n", ["Edit"]),
    ],
)
def test_an_edit_that_awaits_permission_does_not_own_a_persons_save_to_its_file(
    project, monkeypatch, saved, owners
):
    monkeypatch.setattr(waiting_edits, "BRIEF_CALL_S", 0)

    found = edit(project, "claude", "shop/cart.py", {"shop/cart.py": saved})

    assert found == [(tool, "shop/cart.py") for tool in owners]
