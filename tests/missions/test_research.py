import json
import random
import textwrap
from unicodedata import normalize

import pytest

from knockon.adaptation.plans.file.reading import read_plan
from knockon.missions.documents import research
from tests.support.documents import Project, step

CART = "RATE = 2\n\n\nclass Cart:\n    def total(self):\n        return RATE\n"
FILES = {
    "src/shop/__init__.py": "",
    "src/shop/cart.py": CART,
    "src/shop/till.py": "from shop.cart import Cart\n",
    "src/shop/conf.py": "A = 1\n",
    "src/other/conf.py": "B = 1\nC = 2\n",
    "tests/test_till.py": "import shop.till\n\n\ndef test_bill(): ...\n",
    "tests/helpers.py": "import shop.cart\n",
    "my docs/read me.md": b"\xef\xbb\xbfone\r\ntwo\r\n",
    normalize("NFD", "café.txt"): "one\ntwo".encode("utf-16"),
    "web/[id].ts": "export function show() {}\n",
    "Makefile": "all:\n",
    "bin/redis": "#!/bin/sh\n",
    ".env": "KEY=hunter22\n",
}
PLAN = 'goal = "g"\nscope = ["a"]\nacceptance = ["x"]\n\n[[steps]]\nid = "a"\nintent = "b"\n'


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("shop"), FILES)


@pytest.mark.parametrize(
    ("form", "last"),
    [
        ("See src/shop/cart.py:{}.", 6),
        ("(./src/shop/cart.py:1-{})", 6),
        ("**shop/cart.py:1\N{EN DASH}{}**", 6),
        ("`cart.py`:{}", 6),
        ("cart.py:1,{}", 6),
        ("cart.py:{}:99: error", 6),
        ("[the cart](src/shop/cart.py#L1-L{})", 6),
        ("/home/a/my shop/src/shop/cart.py:{}", 6),
        ("[it](file:///tmp/shop/src/shop/cart.py:{})", 6),
        ("`my docs/read me.md:{}`", 2),
        ("[it](my%20docs/read%20me.md#L{})", 2),
        ("\ufeffIn café.txt:{}\r\n", 2),
        ("| web/[id].ts:{} |", 1),
        ("Makefile:{}", 1),
        ("tests/test\\_till.py:{}", 4),
        ("src/other/conf.py has it, at conf.py:{}", 2),
    ],
)
def test_a_reference_resolves_up_to_the_last_line_however_it_is_written(shop, form, last):
    assert shop.faults(form.format(last)) == []
    (fault,) = shop.faults(form.format(last + 1))
    assert f"whose last line is {last}." in fault


@pytest.mark.parametrize(
    "text",
    [
        *("localhost:8080", "redis:6379", "db.example.com:5432", "127.0.0.1:80", "at 12:30:45"),
        *("https://example.com/src/shop/cart.py:99", "https://x.org/a/cart.py#L99", "std::vector"),
        *("python:3.11", "ghcr.io/a/b.js:1.2", "v1.2:3", "../cart.py:99", "json/decoder.py:10"),
        *("/usr/lib/python3.11/os.py:9", ".venv/lib/site-packages/cart.py:99", "src/shop/cart.py"),
    ],
)
def test_hosts_times_versions_and_outside_files_are_no_references(shop, text):
    assert shop.faults(f"{text} and cart.py:1") == []
    (fault,) = shop.faults(text)
    assert fault.startswith("The research has no reference to the project's code.")


def test_an_empty_project_needs_no_reference(tmp_path):
    assert Project(tmp_path, {}).faults("Nothing is here yet.") == []


def test_symbols_that_exist_resolve_in_any_language(shop):
    text = (
        "cart.py::Cart.total, `cart.py::total()`, cart.py::RATE. web/[id].ts::show "
        "`pytest tests/test_till.py::test_bill[1]` tests/test_till.py::test_*"
    )
    assert shop.faults(text) == []


def test_each_fault_is_told_once_with_its_remedy(shop):
    text = "src/shop/crat.py:1 cart.py::Cart.totl conf.py:1 cart.py:0 cart.py:0 .env::hunter2"
    assert shop.faults(text) == [
        "`src/shop/crat.py:1` names a file that does not exist. Did you mean `src/shop/cart.py`? "
        "Cite a new file with no line or symbol, and one outside the project by its absolute path.",
        "`cart.py::Cart.totl` names a symbol that `src/shop/cart.py` does not have. "
        "Did you mean `Cart.total`? Cite only what exists.",
        "`conf.py:1` could be in `src/other/conf.py`, `src/shop/conf.py`. Write the whole path.",
        "`cart.py:0` names line 0. Lines are counted from 1.",
        "`.env::hunter2` names a symbol that `.env` does not have. Cite only what exists.",
    ]


@pytest.mark.parametrize(
    "missing", ["nope.py:1", "lib/cart.py:1", "`my docs/other one.md:1`", "/w/src/nope.py::a"]
)
def test_a_missing_file_is_a_fault(shop, missing):
    (fault,) = shop.faults(f"/w/src/shop/cart.py:1 and {missing}")
    assert "names a file that does not exist" in fault


def test_a_flood_of_bad_references_gives_a_bounded_list(shop):
    assert len(shop.faults(" ".join(f"gone{n}.py:1" for n in range(2_000)))) == 21


def test_files_are_mentioned_by_path_unique_ending_or_module_name(shop):
    text = "`shop.till`, cart.py. And my docs/read me.md, café.txt; not conf.py, redis or xtill.py"
    assert research.mentioned(text, shop.tree) == {
        *("src/shop/till.py", "src/shop/cart.py"),
        *("my docs/read me.md", normalize("NFD", "café.txt")),
    }


def test_a_plan_goes_back_until_the_research_has_met_the_importers(shop):
    def unmet(text, *touches):
        return research.unmet_dependents(text, [step("a", *touches)], shop.dependents)

    faults = unmet("cart.py:1", "src/shop/cart.py", "src/shop/new.py")
    assert [each.fault for each in faults] == [
        "The plan changes `src/shop/cart.py`, but the research never met `src/shop/till.py`, which "
        "imports it. Read it, and say with `path:line` references what the change means for it."
    ]
    assert (faults[0].path, faults[0].importers) == ("src/shop/cart.py", ["src/shop/till.py"])
    assert unmet("cart.py:1", "src/**/c*.py") == faults
    assert unmet("till.py:1", "src/shop/cart.py", "src/shop/till.py") == []


def test_five_importers_are_enough_for_a_hub(tmp_path):
    hub = Project(tmp_path, {"hub.py": "", **{f"u{n}.py": "import hub\n" for n in range(9)}})
    four, five = (
        research.unmet_dependents(text, [step("a", "hub.py")], hub.dependents)
        for text in ("u0.py u1.py u2.py u3.py", "u0.py u1.py u2.py u3.py u8.py")
    )
    assert "Read at least 1 of them" in four[0].fault
    assert five == []


@pytest.mark.parametrize(
    ("text", "asked"),
    [
        ("## Questions\nNone.\n\n## Risks\n- Why?", []),
        ("## Questions\n- _None_ — the task is clear.\n\n---", []),
        ("## Open questions\nNo open questions.", []),
        ("## Questions\nNone for the user.", []),
        ("## The file in question\n- a\n```\n# Questions\n- b\n```", []),
        ("\ufeff# Questions\r\n1. Up\r\n   or down?\r\n2. Cents?\r\n", ["Up or down?", "Cents?"]),
        ("**Questions for the user:**\nThese:\n- Up?\n  - I assume so.", ["Up? - I assume so."]),
        ("Questions\n---\nUp?\nDown?", ["Up?", "Down?"]),
        ("## Questions\n- None, or zero?", ["None, or zero?"]),
        ("## Questions\n### Up?\nI assume so.\n## Risks\n- x", ["Up? I assume so."]),
        ("Question: Up?\n## Questions\n- **Question:** Up?\nQuestion: none", ["Up?"]),
    ],
)
def test_questions_are_the_items_under_their_heading_and_marked_lines(text, asked):
    assert research.questions(text) == asked


def test_missing_headings_are_named():
    text = "# Current behavior\nrisks\n**Constraints**\n## Unstated requirements\n"
    assert research.missing_sections(text) == ["Risks", "Questions"]


@pytest.mark.parametrize(
    "answer",
    [
        PLAN,
        "\ufeff" + PLAN.replace("\n", "\r\n"),
        f"Here it is:\n\n{PLAN}\nTell me if it suits.",
        f"```sh\nls\n```\n```toml\n[tool.x]\n```\n```TOML\n{PLAN}```\n```\ngoal = 1 steps\n```",
        f"```toml\n{PLAN.replace('g', 'draft', 2)}```\nBetter:\n~~~toml\n{PLAN}~~~",
        f"```toml\n{PLAN}```\nNote its line\n```toml\ngoal = 'other'\n```",
        f"Unclosed:\n```\n{PLAN}",
        f"<plan>\n```toml\n{PLAN}```\n</plan>\nIts last line is\nid = 'a'",
        "Plan:\n" + textwrap.indent(f"```toml\n{PLAN}```", "    ") + "\nIts last line is\nid = 'a'",
        "1. Plan:\n   ```toml\n" + "".join(f"   {line}\n" for line in PLAN.splitlines()) + "   ```",
        'So {"a": 1}:\n{"goal": "g", "scope": ["a"], "acceptance": ["x"],\n'
        '"steps": [{"id": "a", "intent": "b"}]}\nDone.',
    ],
)
def test_the_plan_is_found_amid_prose_and_other_fences(answer):
    assert read_plan(research.plan_in(answer)) == (read_plan(PLAN)[0], [])


def test_a_fence_inside_a_bare_plan_is_left_alone():
    text = f"{PLAN}run = '''\n```toml\ngoal = 'steps'\n```\n'''\n"
    assert research.plan_in(text) == text


def test_a_broken_last_step_is_a_fault_and_is_not_dropped():
    assert read_plan(research.plan_in(f'Here:\n{PLAN}[[steps]]\nid = "b\n'))[0] is None


def test_the_map_gives_the_tasks_files_with_their_importers_and_tests(shop):
    text = research.code_map(shop.dependents, "Round the totals")
    assert text.endswith(
        "Files that the task's words point to:\n"
        "- `src/shop/cart.py`; has `Cart.total (line 5)`; imported by `src/shop/till.py`; "
        "tests `tests/test_till.py`\n\n"
        "Hubs, which the most files import:\n"
        "- `src/shop/cart.py`, imported by `src/shop/till.py`"
    )


def test_the_map_of_a_large_tree_with_no_python_is_short_and_useful(tmp_path):
    files = {f"part{n % 40}/page{n}.ts": "" for n in range(200)}
    web = Project(tmp_path, files | {"ui/userCart.ts": "", "ui/userCart.test.ts": ""})
    text = research.code_map(web.dependents, "Fix the cart page")
    assert "- `part0/` (5 files): `page0.ts`" in text
    assert "point to:\n- `ui/userCart.ts`; tests `ui/userCart.test.ts`\n" in text
    assert len(text) < 3_000


def test_no_answer_makes_the_readers_raise(shop):
    bits = [*"`*#:/.-[](){}<>\"' \n\n\r\0%é\udc80", "```", "cart.py", "::", "9", "goal =", "# "]
    bits += ["Questions", "Question:", '{"goal":', "---", "- ", "%ff"]
    chance = random.Random(7)
    for _ in range(1_500):
        text = "".join(chance.choices(bits, k=chance.randrange(30)))
        told = [*shop.faults(text), *research.questions(text), *research.missing_sections(text)]
        assert all(each.isprintable() for each in told), json.dumps(text)
        assert isinstance(research.plan_in(text), str)
