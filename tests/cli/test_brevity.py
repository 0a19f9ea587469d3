from knockon.cli.render.report import markdown
from knockon.cli.render.status import fold_advisers


def observer(name, value=None, **fields):
    projection = {"horizon": "the next weeks", "value": value, "text": "It grows."}
    usual = {"status": "complete", "idle": False, "advisory": True, "checked": True}
    return {"name": name, "unchecked": [], "projections": [projection], **usual, **fields}


def test_advisers_share_a_line_unless_something_is_amiss():
    apart = [
        observer("pytest", advisory=False),
        observer("coverage", checked=False),
        observer("debt", unchecked=["a.py"]),
    ]

    assert fold_advisers([*apart, observer("scaling")]) == (apart, ["scaling"])


def test_the_outlook_only_names_projections_with_nothing_to_tell():
    edit = {"id": "a1", "tool": "edit", "input": "", "intent": "", "changed": ["a.py"]}
    unset = ["packages", "exit_code", "background", "result", "ambiguous_with", "arrival"]
    unset += ["by_operator", "worktrees"]
    report = {
        "session": {"id": "s1", "host": "exec", "accepted": ""},
        "outcome": "verified",
        "actions": [edit | dict.fromkeys([*unset, "unprotected"], ())],
        "observers": [observer("debt", 3), observer("scaling", 0), observer("surface")],
        **dict.fromkeys(["findings", "other_findings", "sent_back", "signals", "checkpoints"], ()),
        **dict.fromkeys(["plan", "adaptations", "mission", "reasons", "files"], ()),
        "worktrees": (),
    }

    assert (
        "## Outlook\n\n"
        "- debt, the next weeks: It grows.\n"
        "- At zero: scaling.\n"
        "- Not enough data: surface.\n\n"
    ) in markdown(report)
