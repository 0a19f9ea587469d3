"""Scans the project's code with our own ruff's security rules, and all its text for secrets."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar, TypeVar

from knockon.codemap.modules import is_test
from knockon.codemap.parsing import decode, parse
from knockon.observers.base import CheckFailedError, ImmediateObserver
from knockon.observers.base_analysis import MAX_FILE_BYTES, Scene
from knockon.observers.protocol import Access
from knockon.observers.protocol_context import Context
from knockon.observers.ruff import parse_output
from knockon.observers.security_rules import CERTAIN, DOUBTFUL, LIKELY, RULES, Diagnostic, judged
from knockon.observers.security_secrets import Secret, secrets_in
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Layer, Observation, Severity, Sighting
from knockon.threads import giving_way, in_thread
from knockon.workspace.mirror.mirror import Mirror

T = TypeVar("T")

_SEVERITIES: dict[int, Severity] = {CERTAIN: "high", LIKELY: "medium", DOUBTFUL: "low"}
_TEST_PLACES = frozenset({"tests", "test", "testing", "__tests__", "fixtures", "testdata"})
_BATCH = 500
_SPARE_RESULTS = 2000


class SecurityObserver(ImmediateObserver):
    """Each file's content is looked at once, whichever trees and paths it turns up in."""

    name = "security"
    layer: ClassVar[Layer] = "short-term"
    access: ClassVar[Access] = "tree"
    suffixes: ClassVar[tuple[str, ...]] = ("",)
    default_timeout_s: ClassVar[float] = 600

    def __init__(self, context: Context) -> None:
        super().__init__(context.project, context.codemap)
        self._diagnostics: dict[str, tuple[Diagnostic, ...] | None] = {}
        """By blob. `None` for code that does not parse."""
        self._secrets: dict[str, tuple[Secret, ...]] = {}
        self._sightings: dict[tuple[str, str, Diagnostic | Secret], Sighting] = {}

    def _nothing_to_check(self) -> str:
        return "There are no files to check."

    async def _describe(self, mirror: Mirror, sources: Sources) -> str:
        return "Looks for unsafe Python with ruff's security rules, and for secrets in text files."

    async def _check(self, mirror: Mirror, sources: Sources, *, afresh: bool) -> Observation:
        interpreter = await self._project.interpreter()
        scene = Scene(sources=sources, interpreter=interpreter, roots=(), changes=())
        code = {path: sources.tree[path].blob for path in await in_thread(scene.code)}
        due = sorted(set(code.values()) - self._diagnostics.keys())
        for start in range(0, len(due), _BATCH):
            await self._lint(due[start : start + _BATCH], sources)
        texts = await in_thread(lambda: self._texts(sources))
        due = sorted(set(texts.values()) - self._secrets.keys())
        for start in range(0, len(due), _BATCH):
            await in_thread(partial(self._scan, due[start : start + _BATCH]))
        return await in_thread(lambda: self._report(sources, code, texts))

    async def _lint(self, blobs: Sequence[str], sources: Sources) -> None:
        # Copies under neutral names: no settings, ignore file or odd path of the project has a say.
        with tempfile.TemporaryDirectory(dir=self._project.scratch, prefix="security-") as folder:
            await in_thread(lambda: self._write(blobs, Path(folder)))
            options = ["--isolated", "--no-fix", "--no-cache", "--no-respect-gitignore"]
            options += ["--exit-zero", "--output-format=json", f"--select={','.join(RULES)}"]
            done = await self._project.processes.run(
                [*_ruff(), "check", *options, "."],
                cwd=Path(folder),
                env={k: v for k, v in os.environ.items() if not k.startswith("RUFF_")},
                timeout_s=self._timeout_s,
            )
        if done.code is None:
            raise TimeoutError
        if done.code:
            raise CheckFailedError(
                f"Knockon's own ruff could not run: {done.excerpt()}. Install Knockon again."
            )
        await in_thread(lambda: self._take(blobs, done.stdout, sources))

    def _write(self, blobs: Iterable[str], folder: Path) -> None:
        for blob in blobs:
            text = decode(self._codemap.read(blob))
            (folder / f"{blob}.py").write_bytes(text.encode("utf-8", "replace"))

    def _take(self, blobs: Iterable[str], output: str, sources: Sources) -> None:
        found = {Path(path).stem: each for path, each in parse_output(output, sources).items()}
        for blob in blobs:
            if blob not in found:
                self._diagnostics[blob] = ()
                continue
            known = [Diagnostic(d.code, d.line, d.message) for d in found[blob] if d.code in RULES]
            self._diagnostics[blob] = self._codemap.offload(
                _judged, self._codemap.read(blob), known
            )

    def _texts(self, sources: Sources) -> dict[str, str]:
        """The files that may have a secret. One that is known to have none is not asked about."""
        paths = (
            path
            for path, entry in giving_way(sources.tree.items())
            if entry.kind == "file"
            and entry.size <= MAX_FILE_BYTES
            and self._secrets.get(entry.blob) != ()
        )
        return {path: sources.tree[path].blob for path in sources.not_ignored(sorted(paths))}

    def _scan(self, blobs: Iterable[str]) -> None:
        for blob in blobs:
            content = self._codemap.read(blob)
            is_text = b"\0" not in content
            found = self._codemap.offload(secrets_in, decode(content)) if is_text else ()
            self._secrets[blob] = found

    def _report(
        self, sources: Sources, code: Mapping[str, str], texts: Mapping[str, str]
    ) -> Observation:
        def found() -> Iterator[tuple[str, str, Diagnostic | Secret]]:
            yield from (
                (p, b, each) for p, b in code.items() for each in self._diagnostics[b] or ()
            )
            yield from ((p, b, each) for p, b in texts.items() for each in self._secrets[b])

        known = self._sightings
        self._sightings = {k: known.get(k) or _sighting(sources, k[0], k[2]) for k in found()}
        least = self._settings.threshold or 0
        observation = Observation(
            status="complete",
            sightings=tuple(s for s in self._sightings.values() if (s.score or 0) >= least),
            unchecked=frozenset(p for p, blob in code.items() if self._diagnostics[blob] is None),
        )
        self._diagnostics = _trimmed(self._diagnostics, sources)
        self._secrets = _trimmed(self._secrets, sources)
        return observation


def _judged(content: bytes, known: Sequence[Diagnostic]) -> tuple[Diagnostic, ...] | None:
    module = parse(decode(content))
    return None if module is None else tuple(judged(each, module) for each in known)


def _sighting(sources: Sources, path: str, found: Diagnostic | Secret) -> Sighting:
    if isinstance(found, Diagnostic):
        rule, identity, message, score = found.code, found.code, found.message, found.score
        # A doubtful call that is made a certain one is a new problem, even if the old was there.
        identity += str(score)
    else:
        in_tests = is_test(path) or not _TEST_PLACES.isdisjoint(path.split("/")[:-1])
        in_tests = in_tests or ".test." in path or ".spec." in path
        score = CERTAIN if found.certain else LIKELY
        score = DOUBTFUL if in_tests and found.usual_in_tests else score
        rule, identity = "secret", found.identity
        message = (
            f"{found.kind} {'is' if score == CERTAIN else 'may be'} in a file that git does not "
            "ignore. Read it from the environment instead."
        )
    return sources.sighting(
        path,
        found.line,
        rule=rule,
        message=message,
        identity=identity,
        severity=_SEVERITIES[score],
        score=score,
        advice=score < CERTAIN,
    )


def _ruff() -> list[str]:
    program = Path(sys.executable).with_name("ruff")
    return [str(program)] if program.is_file() else [sys.executable, "-P", "-m", "ruff"]


def _trimmed(results: dict[str, T], sources: Sources) -> dict[str, T]:
    """Results for other trees are kept for replay, until there are many."""
    if len(results) <= len(sources.tree) + _SPARE_RESULTS:
        return results
    return {e.blob: results[e.blob] for e in sources.tree.values() if e.blob in results}
