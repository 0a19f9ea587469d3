"""Judges an installed distribution's licence by the operator's lists."""

import re
from collections.abc import Sequence
from enum import IntEnum
from fnmatch import fnmatchcase

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from knockon.project.installed_environment import Distribution

# The first that fits a classifier or a licence's name. Several give only a family of licences.
_NAMES = (
    (r"affero.*3|\bagpl\W*v?3", "AGPL-3.0"),
    (r"affero|\bagpl", "AGPL"),
    (r"lesser general.*3|\blgpl\W*v?3", "LGPL-3.0"),
    (r"(lesser|library) general|\blgpl", "LGPL"),
    (r"general public.*2|\bgpl\W*v?2", "GPL-2.0"),
    (r"general public.*3|\bgpl\W*v?3", "GPL-3.0"),
    (r"general public|\bgpl", "GPL"),
    (r"mit no attribution", "MIT-0"),
    (r"\bmit\b", "MIT"),
    (r"apache.*2", "Apache-2.0"),
    (r"apache", "Apache"),
    (r"zero-clause bsd", "0BSD"),
    (r"bsd\W*3|3\W*clause bsd|(new|modified) bsd", "BSD-3-Clause"),
    (r"bsd\W*2|2\W*clause bsd|simplified bsd", "BSD-2-Clause"),
    (r"\bbsd", "BSD"),
    (r"(mozilla|\bmpl).*2", "MPL-2.0"),
    (r"mozilla|\bmpl\b", "MPL"),
    (r"eclipse public", "EPL"),
    (r"european union public", "EUPL"),
    (r"\biscl?\b", "ISC"),
    (r"python software foundation|\bpsfl?\b", "PSF-2.0"),
    (r"boost software", "BSL-1.0"),
    (r"server side public", "SSPL-1.0"),
    (r"\bunlicense\b", "Unlicense"),
    (r"\bcc0\b", "CC0-1.0"),
    (r"\bzlib\b", "Zlib"),
    (r"public domain", "LicenseRef-Public-Domain"),
    (r"proprietary", "LicenseRef-Proprietary"),
)


class LicenceVerdict(IntEnum):
    """Of a choice of licences the best counts, and of several that all apply, the worst."""

    BARRED = 0
    UNCLEAR = 1
    FINE = 2


def licences_of(distribution: Distribution) -> list[str]:
    """SPDX expressions or families. Classifiers do not say whether several are a choice."""
    title = distribution.licence_text.partition("\n")[0]
    for text in filter(None, (distribution.licence_expression, title)):
        try:
            return [canonicalize_license_expression(text)]
        except InvalidLicenseExpression:
            continue
    if distribution.licence_expression:  # It may be from a newer list than ours.
        return [distribution.licence_expression]
    named = {_name(each.rpartition("::")[2]) for each in distribution.licence_classifiers} - {""}
    written = {
        _name(part) for part in re.split(r"\b(?:or|and)\b(?! later)|[/;]|,(?! *v)", title.lower())
    }
    written -= {""}
    # The text may say which of a family it is.
    exact = {next((w for w in sorted(written) if _is_in(w, name)), name) for name in named}
    return sorted(exact or written)


def judge(licences: Sequence[str], allowed: Sequence[str], denied: Sequence[str]) -> LicenceVerdict:
    def of_one(name: str) -> LicenceVerdict:
        base = name.partition(" WITH ")[0].removesuffix("+")
        if any(_is_in(base, rule) for rule in denied):
            return LicenceVerdict.BARRED
        if allowed and not any(_is_in(base, rule) for rule in allowed):
            is_vague = any(_is_in(rule, base) for rule in allowed)
            return LicenceVerdict.UNCLEAR if is_vague else LicenceVerdict.BARRED
        return (
            LicenceVerdict.UNCLEAR
            if any(_is_in(rule, base) for rule in denied)
            else LicenceVerdict.FINE
        )

    def of_choice(tokens: list[str]) -> LicenceVerdict:
        best, worst = LicenceVerdict.BARRED, LicenceVerdict.FINE
        while tokens and (token := tokens.pop()) != ")":
            if token == "OR":
                best, worst = max(best, worst), LicenceVerdict.FINE
            elif token != "AND":
                worst = min(worst, of_choice(tokens) if token == "(" else of_one(token))
        return max(best, worst)

    tokenised = (re.findall(r"[()]|[^\s()]+(?: WITH [^\s()]+)?", each) for each in licences)
    standings = {of_choice(tokens[::-1]) for tokens in tokenised}
    return standings.pop() if len(standings) == 1 else LicenceVerdict.UNCLEAR


def _name(text: str) -> str:
    return next((name for pattern, name in _NAMES if re.search(pattern, text.lower())), "")


def _is_in(licence: str, family: str) -> bool:
    licence, family = licence.lower(), family.lower()
    return fnmatchcase(licence, family) or licence.startswith(f"{family}-")
