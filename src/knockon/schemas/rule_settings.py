"""The operator's rules for the code."""

from knockon.schemas.observer_settings import ObserverSettings


class AuditSettings(ObserverSettings):
    enabled: bool = False


class ComplianceSettings(ObserverSettings):
    protected: tuple[str, ...] = ()
