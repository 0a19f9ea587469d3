from knockon.client.sidecar import connect
from knockon.errors import Denied, KnockonError
from knockon.observers.context import Context
from knockon.observers.identity import answers_from
from knockon.observers.protocol import Observer, Traits
from knockon.schemas.sightings import Answer, Observation, Projection, Sighting, fingerprint
from knockon.workspace.mirror import Mirror

__all__ = [
    "Answer",
    "Context",
    "Denied",
    "KnockonError",
    "Mirror",
    "Observation",
    "Observer",
    "Projection",
    "Sighting",
    "Traits",
    "answers_from",
    "connect",
    "fingerprint",
]
