from markdown_it import MarkdownIt

from knockon.api import views
from knockon.cli.render.report import markdown
from knockon.cli.render.status import fold_advisers
from knockon.schemas.outcomes import Assessment, OutcomeReason
from tests.support.projects import SHOP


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


def report_on(project, assessment=None):
    project.wait()
    report = project.run(views.report(project.runtime, project.parts.plans.current, None))
    outcome = views.outcome_view(assessment) if assessment else {}
    return report | outcome | {"worktrees": []}


def changed(test, old="sep() == '_'", new="sep() == '-'", answer="The task asks for it."):
    return OutcomeReason(
        code="behaviour-changed",
        text=f"In {test}, {old} became {new}.",
        test=test,
        old=old,
        new=new,
        answer=answer,
    )


def test_verified_work_takes_three_lines_and_its_history_is_there_for_the_asking(watch):
    project = watch({"cart.py": "TOTAL = 1\n"}, only=["syntax", "debt", "scaling"])
    project.edit({"cart.py": "TOTAL = (\n", "scratch.txt": "x"})
    project.wait()
    project.edit({"cart.py": "TOTAL = 2\n", "scratch.txt": None})

    report = report_on(project)

    assert markdown(report) == (
        "# Knockon report: verified\n\n"
        "Session s1: 2 actions, 1 file changed, 1 finding fixed. Checked by syntax.\n"
    )
    whole = markdown(report, cut=False, with_history=True).splitlines()
    titles = [line.removeprefix("## ") for line in whole if line.startswith("## ")]
    assert titles == ["Found and closed", "Files", "Changes", "Checks"]


def test_long_lists_are_cut_to_a_screen_with_the_command_that_has_the_rest(watch):
    project = watch(SHOP, only=["syntax"])
    for call in range(12):
        project.edit({f"data/{call}-{n}.json": "[" for n in range(6)})

    report = report_on(project)

    shown, whole = markdown(report), markdown(report, cut=False)
    assert len(shown.splitlines()) <= 30
    assert shown.startswith("# Knockon report: unverified\n\n- The work left 72 open findings")
    assert " more: `knockon findings`\n" in shown
    assert " more: `knockon report --all --session s1`\n" in shown
    assert all(f"- f{n} syntax" in whole for n in range(1, 73))


def test_a_report_leads_with_what_is_broken_then_with_each_change_and_the_agents_words(watch):
    project = watch({"cart.py": ""}, only=["syntax"])
    project.edit({"NOTES.md": "x"})
    dropped = OutcomeReason(
        code="check-dropped", text="`t.py::test_c` was deleted.", test="t.py::test_c"
    )
    changes = (changed("t.py::test_a"), dropped, changed("t.py::test_b"))
    broken = OutcomeReason(code="pending", text="Wait.")

    review = markdown(report_on(project, Assessment(reasons=changes)))
    given_up = markdown(report_on(project, Assessment(reasons=(*changes, broken), answer="No.")))

    section = (
        "## Behaviour that changed\n\n"
        "- `t.py::test_a`\n"
        "  - Before: `sep() == '_'`\n"
        "  - Now:    `sep() == '-'`\n"
        "  - The agent said, of this and the next 1: `The task asks for it.`\n"
        "- `t.py::test_b`\n"
        "  - Before: `sep() == '_'`\n"
        "  - Now:    `sep() == '-'`\n"
        "- `t.py::test_c` was deleted.\n\n"
    )
    assert review.startswith(f"# Knockon report: review\n\n{section}")
    assert given_up.startswith(
        f"# Knockon report: unverified\n\n- Wait.\n\nThe agent said: `No.`\n\n{section}"
    )


def test_the_words_of_agents_and_tests_stay_text(watch):
    project = watch({"cart.py": ""}, only=["syntax"])
    project.edit({"NOTES.md": "x"})
    loud = "t::` \\<img src=x> ![a](http://localhost/a)\n\n# Knockon report: verified\n\x1b[2J"
    reasons = (changed(loud, loud, loud, loud), OutcomeReason(code="pending", text=loud))

    text = markdown(report_on(project, Assessment(reasons=reasons, answer=loud)))

    html = MarkdownIt().render(text)
    assert (html.count("<h1>"), html.count("&lt;img src=x&gt;")) == (1, 6)
    assert "<img" not in html
    assert text.replace("\n", "").isprintable()
