"""What the observers that only read the tree and its history have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from knockon.codemap.modules import is_test
from knockon.observers.base import ImmediateObserver
from knockon.observers.protocol import Access
from knockon.observers.protocol_context import Context
from knockon.project.file_kinds import VENDOR_FOLDERS
from knockon.project.project import Interpreter
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Observation
from knockon.schemas.tree import Change
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror

MAX_FILE_BYTES = 1_000_000
_TEST_FOLDERS = frozenset({"tests", "test", "testing"})
_NOT_OURS = VENDOR_FOLDERS | {"site-packages"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Scene:
    sources: Sources
    interpreter: Interpreter
    roots: Sequence[str]
    changes: Sequence[Change]
    """From the baseline to this tree."""

    def code(self) -> list[str]:
        """The project's own Python files: no tests, and nothing ignored, vendored or huge."""
        tree = self.sources.tree
        return self.sources.not_ignored(
            path
            for path in self.sources.paths(".py")
            if tree[path].kind == "file"
            and tree[path].size <= MAX_FILE_BYTES
            and not is_test(path)
            and (_TEST_FOLDERS | _NOT_OURS).isdisjoint(path.split("/")[:-1])
        )


class Analysis(ImmediateObserver):
    """It reports all that it sees, old and new. Sightings that score too low are dropped."""

    access: ClassVar[Access] = "tree"
    suffixes: ClassVar[tuple[str, ...]] = (".py",)
    default_timeout_s: ClassVar[float] = 600
    default_threshold: ClassVar[float] = 0
    description: ClassVar[str]

    def __init__(self, context: Context) -> None:
        super().__init__(context.project, context.codemap)
        self._past = context.past
        configured = context.settings.threshold
        self._threshold = self.default_threshold if configured is None else configured

    async def _describe(self, mirror: Mirror, sources: Sources) -> str:
        return self.description

    async def _check(self, mirror: Mirror, sources: Sources, *, afresh: bool) -> Observation:
        interpreter = await self._project.interpreter()
        scene = Scene(
            sources=sources,
            interpreter=interpreter,
            roots=self._project.roots_of(interpreter, mirror.tree),
            changes=await self._past.changes(mirror),
        )
        seen = await in_thread(lambda: self._analyse(scene))
        kept = (s for s in seen.sightings if s.score is None or s.score >= self._threshold)
        return replace(seen, sightings=tuple(kept))

    @abstractmethod
    def _analyse(self, scene: Scene) -> Observation:
        """Runs in a thread, for past trees too. It should cost what changed: cache by blob."""
