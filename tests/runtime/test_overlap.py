import knockon
from tests.support.trees import write


def begin(project, key, **fields):
    session = {"host": "python", "key": key}
    return project.connection.post("/v1/actions", session=session, tool="edit", **fields)["id"]


def end(project, action):
    return project.connection.post(f"/v1/actions/{action}/end")["action"]


def test_undo_in_one_session_never_takes_another_sessions_or_a_persons_work(make_project):
    project = make_project({"a": "1\n2\n", "b": "b\n", "c": "c\n"})

    def contents():
        return [(project.root / name).read_text() for name in "abc"]

    with knockon.connect(project.root) as other:
        mine = project.edit({"a": "one\n2\n"})
        with other.action("edit"):
            write(project.root, {"a": "one\ntwo\n", "b": "B\n"})
        write(project.root, {"c": "C\n"})
        assert project.undo(mine.id)["changed"] == ["a"]
        assert contents() == ["1\ntwo\n", "B\n", "C\n"]

        mine = project.edit({"a": "one\ntwo\n", "b": "mine\n"})
        with other.action("edit") as theirs:
            write(project.root, {"a": "uno\ntwo\n"})
        (conflict,) = project.undo(mine.id, force=True)["conflicts"]
        assert conflict["reason"].startswith(f"Later, {theirs.id} changed the same lines")
        assert contents() == ["uno\ntwo\n", "mine\n", "C\n"]

    first, second = begin(project, "A"), begin(project, "B")
    write(project.root, {"b": "whose?\n"})
    assert project.undo(first)["refusal"] == f"{first} is still running. Undo it once it has ended."
    assert end(project, second)["ambiguous_with"] == [first]
    assert end(project, first)["ambiguous_with"] == [second]
    assert f"overlapped with {second}" in project.cli("undo", first, code=1).stderr
    assert contents()[1] == "whose?\n"
    project.cli("undo", first, "--force")
    assert contents()[1] == "mine\n"


def test_what_overlapping_actions_say_they_write_tells_their_changes_apart(make_project):
    project = make_project({"a": "", "b": "", "c": ""}).start()
    writer, reader = begin(project, "A", paths=["a"]), begin(project, "B", paths=[])
    shell = begin(project, "C")
    write(project.root, {"a": "1", "b": "1"})
    inner = begin(project, "C", within=shell)
    write(project.root, {"c": "1"})

    ended = [end(project, action) for action in (inner, reader, writer, shell)]

    assert [action["changed"] for action in ended] == [["c"], [], ["a"], ["b"]]
    assert not any(action["ambiguous_with"] for action in ended)
