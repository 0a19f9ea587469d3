"""Trees and records for the documents of missions."""

from knockon.codemap.codemap import CodeMap
from knockon.codemap.imports import Dependents
from knockon.missions.documents import research
from knockon.schemas.missions import Mission
from knockon.schemas.plans import Footing, Step
from tests.support.trees import Scene


class Project:
    def __init__(self, folder, files):
        self.scene = Scene(folder, files)
        self.tree = dict(self.scene.mirror.tree)
        self.codemap = CodeMap(self.scene.blobs.get)
        self.dependents = Dependents(self.tree, ["", "src"], self.codemap.outline)
        self.dependents.catch_up()

    def faults(self, text):
        return research.reference_faults(text, self.tree, self.codemap.read, self.codemap.outline)


def step(name, *touches, reach=0, risk=0, **more):
    footing = Footing(writes=touches, opaque=not touches, reach=reach, risk=risk)
    return Step(id=name, intent=f"Do {name}", touches=touches, footing=footing, **more)


def mission(**fields):
    usual = {"id": "m1", "session": "s1", "task": "Round the totals", "source": "", "base": 1}
    return Mission(**usual | {"stage": "verify", "isolation": "copy", "started": 0} | fields)
