from knockon.client.library import connect
from knockon.errors import Denied, KnockonError
from knockon.observers.identity import answers_from
from knockon.observers.protocol import Context, Observer, Traits
from knockon.schemas.observations import Answer, Observation, Projection, Sighting, fingerprint
from knockon.workspace.mirror.mirror import Mirror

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
