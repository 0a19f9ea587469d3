"""Failures whose cause lies outside the project's files."""

import re
from collections.abc import Iterable
from itertools import islice, takewhile

from knockon.causation.estimate import describe_packages
from knockon.schemas.records import MAX_CAUSES, Action, Cause, Finding
from knockon.store.catalog import Catalog

MISSING_MODULE = re.compile(r"No module named|ImportError|ModuleNotFoundError")
_ALTERS_ENVIRONMENT = re.compile(
    r"\b(pip[\dx.]*|uv|poetry|pdm|conda|mamba|micromamba|apt|apt-get|brew|npm|docker|systemctl"
    r"|kill|pkill|site-packages|venv)\b"
)
_MAX_ACTIONS_BACK = 500


def any_removed(packages: Iterable[str]) -> bool:
    """If so, an old snapshot may fail on today's packages although it passed on its own."""
    return any(package.startswith("-") for package in packages)


def environment_suspects(finding: Finding, catalog: Catalog) -> list[Cause]:
    """The actions that could have changed the environment, likeliest first."""
    recent = takewhile(
        lambda action: action.after is None or action.after >= finding.absent_at,
        islice(catalog.actions(newest_first=True), _MAX_ACTIONS_BACK),
    )
    actions = [a for a in recent if a.paths is None and a.started <= finding.opened]
    named = set(re.findall(r"\w+", finding.sighting.message.lower()))

    def removed_it(action: Action) -> bool:
        return any(p[1:].partition("-")[0].lower() in named for p in action.packages)

    def installed(action: Action) -> bool:
        return bool(action.packages) and action.after != finding.absent_at

    for confidence, could in (
        (0.9, lambda action: installed(action) and removed_it(action)),
        (0.7, installed),
        (0.4, lambda action: not action.packages and _ALTERS_ENVIRONMENT.search(action.input)),
        (0.2, lambda action: not action.packages and not action.changed),
    ):
        if found := list(filter(could, actions))[:MAX_CAUSES]:
            return [
                Cause(
                    action=action.id,
                    confidence=round(confidence / len(found), 4),
                    mechanism=describe_packages(action.packages)
                    if action.packages
                    else "may have changed something outside the workspace",
                )
                for action in found
            ]
    return []
