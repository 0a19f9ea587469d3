"""The manual's links lead somewhere, and its commands are ones that the real parser takes."""

import re
import shlex
from itertools import takewhile

import pytest

from tests.compatibility.commands import choices_of, every_command, root, subcommands
from tests.manual.blocks import COMPARED, NOT_RUN, SESSIONS
from tests.manual.pages import PAGES, TOP, anchors, block, blocks, links, spans

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def parse(arguments, *, whole):
    """Raises unless `knockon` takes them. Prose names commands without all that they need."""
    command = root()
    while command:
        context = command.context_class(command, **command.context_settings)
        given, arguments, _ = command.make_parser(context).parse_args(list(arguments))
        for parameter in command.params:
            value = given.get(parameter.name)
            assert value or not (whole and parameter.required), f"{parameter.name} is missing"
            if isinstance(value, str) and not value.isupper() and choices_of(parameter):
                assert value in choices_of(parameter)
        if not arguments:
            return
        command = subcommands(command).get(name := arguments.pop(0))
        assert command, f"{name} is not a command, or is one word too many"


def calls_in(text):
    """The arguments of each `knockon` in some shell text."""
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = list(lexer)
    starts = (n + 1 for n, word in enumerate(words) if word == "knockon")
    return [list(takewhile(lambda word: word[:1] not in "|&;<>()", words[n:])) for n in starts]


def parse_usage(text):
    """Brackets mark what is optional. A flag at the end may be named without its value."""
    for arguments in calls_in(re.sub(r"[\[\]]", "", text).replace("…", "X").replace("...", "X")):
        try:
            parse(arguments, whole=False)
        except Exception as error:
            if "requires an argument" not in str(error):
                error.add_note(text)
                raise


def test_every_block_is_run_or_has_a_reason_not_to_be():
    listed = [block(beginning) for beginning in (*SESSIONS, *COMPARED, *NOT_RUN)]

    others = [each for each in blocks() if each.language != "toml" and each not in listed]

    assert [each.name for each in others] == [], "Add it to tests/manual/blocks.py."
    assert len(set(listed)) == len(listed)


@pytest.mark.parametrize("session", blocks("sh", "console"), ids=str)
def test_the_commands_of_a_block_parse(session):
    for command, _ in session.commands():
        for arguments in calls_in(command):
            parse(arguments, whole=True)


@each_page
def test_commands_in_prose_parse(page):
    for span in spans(page):
        if span.startswith("knockon "):
            parse_usage(span)


@pytest.mark.parametrize(
    "wrong", ["udno a1", "undo a1 --dry", "undo a1 a2", "show", "plan rnu x", "start --mode advice"]
)
def test_a_wrong_command_would_be_noticed(wrong):
    with pytest.raises(Exception, match=r"not a command|No such option|is missing|advice"):
        parse(wrong.split(), whole=True)


def test_the_table_of_commands_has_them_all_with_flags_that_exist():
    table = (TOP / "docs/api.md").read_text().partition("\n## JSON")[0]
    cells = re.findall(r"^\| (`.*?`) \|", table, re.MULTILINE)
    usages = [f"knockon {usage} " for cell in cells for usage in re.findall("`(.*?)`", cell)]

    for usage in usages:
        parse_usage(usage)
    names = [f"{name} " for name, _ in every_command()]
    assert [name for name in names if not any(u.startswith(name) for u in usages)] == []


def test_the_make_targets_and_benchmarks_that_are_named_exist():
    text = "\n".join(
        [*(span for page in PAGES for span in spans(page)), *(b.text for b in blocks("sh"))]
    )
    targets = set(re.findall(r"^([\w-]+):", (TOP / "Makefile").read_text(), re.MULTILINE))
    modules = {file.stem for file in (TOP / "benchmarks").iterdir()}

    assert {"demo"} <= set(re.findall(r"^make ([\w-]+)", text, re.MULTILINE)) <= targets
    assert {"gate"} <= set(re.findall(r"-m benchmarks\.(\w+)", text)) <= modules


@each_page
def test_links_and_their_anchors_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if "://" not in link and not resolves(link)] == []


def test_the_readme_leads_to_every_page():
    linked = {TOP / link.partition("#")[0] for link in links(PAGES[0])}

    assert [page.name for page in PAGES[1:] if page not in linked] == []
