"""A module of ten functions with their tests, for actions of many hunks."""

PLAIN = "def f{n}(x):\n{body}\n\n"
TOUCHED = "def f{n}(x: int):\n{body}\n\n"


def module(form=PLAIN, **bodies):
    """`TOUCHED` differs from `PLAIN` by one harmless hunk in each function."""
    usual = {f"f{n}": f"    x = abs(x)\n    return x + {n}\n" for n in range(10)}
    heads = (f'    """Adds {n}."""\n' for n in range(10))
    return "".join(
        form.format(n=n, body=head + body)
        for n, (head, body) in enumerate(zip(heads, (usual | bodies).values(), strict=True))
    )


CALC = {
    "calc.py": module(),
    "rate.txt": "1",
    "test_calc.py": "import pathlib\n\nimport calc\n\n\n"
    "def test_f2():\n    assert calc.f2(-1) == 3\n\n\n"
    "def test_f7():\n    assert calc.f7(-1) == 8\n\n\n"
    "def test_rate():\n    assert pathlib.Path('rate.txt').read_text() == '1'\n",
}


def places(project):
    """Each open finding's guilty hunks, by its symbol."""
    return {
        finding["symbol"]: [
            (hunk["path"], hunk["line"], tuple(hunk["lines"]))
            for cause in finding["causes"]
            for hunk in cause["hunks"]
        ]
        for finding in project.findings()
    }
