"""What a finding about the checks themselves, and not about the code, means for others."""

from knockon.schemas.records import Finding


def is_silencing(finding: Finding) -> bool:
    """Whether it says that a test or a checker was made to see less."""
    return finding.observer == "integrity"


def may_be_meant(finding: Finding) -> bool:
    """The task may well call for a test to be changed or deleted."""
    return is_silencing(finding) and finding.sighting.rule in ("changed", "deleted")
