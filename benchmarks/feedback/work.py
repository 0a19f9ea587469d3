"""The real work that is replayed: which commits, which fixes and which recorded runs."""

from dataclasses import dataclass

from benchmarks.feedback.projects import Project

TENACITY = Project(name="tenacity", python="3.12", needs=("pytest", "tornado", "trio", "typeguard"))
FLASK = Project(
    name="flask",
    python="3.12",
    needs=("pytest==8.4.*", "click==8.2.1", "asgiref", "python-dotenv", "greenlet", "cryptography"),
    installed_at="a31e6b73",
)
DOTENV = Project(
    name="python-dotenv",
    python="3.12",
    needs=("pytest", "click", "sh", "ipython"),
    installed_at="bca6644",
    generated=("*.egg-info",),
)

COMMITS = {
    TENACITY: "21189c7 3233040 1106b9a e5179bd 868c60b 4ee186c 4213bad 29d398b 40fad18 c650fb4",
    FLASK: (
        "5e621a28 e82db2ca d98eb69a c17f3793 a411a243 7b008869 fbb6f0bc a29f88ce 91c6b3fe a31e6b73"
    ),
    DOTENV: "f54d29f 9f3b8b5 7bd9e3d 43340da 790c5c0 36004e0 da0c820 fa4e6a9 68ea2d1 bca6644",
}
"""Ten in a row of each project's commits that touch Python, merges aside."""
LOSES_A_CHECK = "4ee186c"
"""It drops half of `test_wait_chain_multiple_invocations`, which a reviewer should hear of."""


@dataclass(frozen=True, slots=True)
class Regression:
    """A bug fix that is taken out of the source again, while later commits are made."""

    project: Project
    fix: str
    among: str

    @property
    def base(self) -> str:
        return f"{self.among.split()[0]}^"


_FLASK_NEXT = "5e621a28 e82db2ca d98eb69a"
REGRESSIONS = (
    Regression(TENACITY, "42b70f9", "3233040 1106b9a"),
    Regression(TENACITY, "e5179bd", "4213bad 29d398b"),
    Regression(TENACITY, "4ee186c", "29d398b 40fad18 c650fb4"),
    Regression(FLASK, "53b8f082", _FLASK_NEXT),
    Regression(FLASK, "fb541598", _FLASK_NEXT),
    Regression(FLASK, "4f7156f2", _FLASK_NEXT),
    Regression(DOTENV, "da0c820", "fa4e6a9 68ea2d1 bca6644"),
)
"""For flask and python-dotenv, the candidates are the four newest commits that change one source
file and a test, and have three of `COMMITS` after them. Those are kept whose reversal applies, and
makes a test fail without hanging."""


@dataclass(frozen=True, slots=True)
class Run:
    """A real agent's work on one SWE-bench task."""

    task: str
    project: Project
    base: str
    tests: tuple[str, ...] = ()
    """Those of the files that it touches, where the whole suite takes minutes."""

    @property
    def trajectory(self) -> str:
        folder = "swebench_results/20251118_gemini-3-pro-74pct/trajs"
        return f"{folder}/{self.task}/{self.task}.traj.json"


def _pytest(version: str, commit: str, *needs: str) -> Project:
    return Project(
        name="pytest",
        python="3.9",
        needs=("hypothesis<6.80", "xmlschema", "setuptools<70", *needs),
        installed_at=commit,
        version=version,
        generated=("*.egg-info", "/src/_pytest/_version.py"),
    )


_FLASK_2 = Project(
    name="flask",
    python="3.10",
    needs=("Werkzeug==2.2.3", "pytest==7.4.*", "click<8.2", "asgiref", "python-dotenv"),
    installed_at="7ee9ceb71e86",
    generated=("*.egg-info",),
)
_PYTEST_6 = _pytest("6.0.0", "422685d0bdc1", "pluggy==0.13.1", "wcwidth")
_PYTEST_7 = _pytest("7.2.0", "aa55975c7d3f")

RUNS_AT = "d12a71a"
"""The commit of mini-swe-agent that holds the trajectories."""
RUNS = (
    Run("pallets__flask-5014", _FLASK_2, "7ee9ceb71e86"),
    Run(
        "pytest-dev__pytest-10051", _PYTEST_7, "aa55975c7d3f", ("testing/logging/test_fixture.py",)
    ),
    Run("pytest-dev__pytest-10081", _PYTEST_7, "da9a2b584eb7", ("testing/test_unittest.py",)),
    Run("pytest-dev__pytest-7324", _PYTEST_6, "19ad5889353c", ("testing/test_mark_expression.py",)),
    Run("pytest-dev__pytest-7521", _PYTEST_6, "41d211c24a67", ("testing/test_capture.py",)),
    Run("pytest-dev__pytest-7571", _PYTEST_6, "422685d0bdc1", ("testing/logging/test_fixture.py",)),
    Run("pytest-dev__pytest-7490", _PYTEST_6, "7f7a36478abe", ("testing/test_skipping.py",)),
)
