"""Replays the differences between successive releases of real packages, one action to a release.

Prints the findings of each observer that only reads the tree, and the debt projection's error
beside that of "no change".
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from benchmarks.support.checkouts import Checkout, Release, run
from benchmarks.support.command import print_table, progress, throwaway_state
from benchmarks.support.driving import Json, running
from benchmarks.support.histories import HISTORIES, files_of

PACKAGES = ("click", "marshmallow")
OBSERVERS = (
    *("integrity", "security", "dependencies", "complexity", "coupling", "regression"),
    *("operations", "maintenance", "surface", "debt", "scaling", "architecture"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Replay:
    findings: list[tuple[str, Json]]
    """Each with the release that opened it, as it was then."""
    debts: list[float | None]
    projections: list[Json | None]
    """One of each for every release."""
    unknown: list[tuple[str, str, str]]
    """The observer, the release and the note of each check that could not be made."""


def replay(name: str, observers: Sequence[str]) -> Replay:
    versions = HISTORIES[name].split()
    releases = [files_of(name, version) for version in versions]
    result = Replay(findings=[], debts=[], projections=[], unknown=[])
    with tempfile.TemporaryDirectory(prefix="knockon-releases-") as scratch:
        checkout = Checkout(Release(f"{name}=={versions[0]}"), Path(scratch))
        _change(checkout.root, {}, releases[0])
        run(sys.executable, "-m", "venv", "--without-pip", checkout.root / ".venv")
        with running(checkout, f"[observers]\nonly = {json.dumps(observers)}\n") as daemon:
            for position, version in enumerate(versions):
                progress(f"{name} {version}")
                if position:
                    with daemon.sidecar.action("edit", intent=f"Release {version}", wait_s=0):
                        _change(checkout.root, releases[position - 1], releases[position])
                daemon.wait()
                for finding in daemon.items("/v1/findings", all=True):
                    if finding["state"] == "open":
                        result.findings.append((version, finding))
                        # Left open, it would be replayed again whenever its lines were rewritten.
                        daemon.connection.post(
                            "/v1/acceptances", finding=finding["id"], note="Released"
                        )
                _note(result, version, daemon.connection.get("/v1/observers")["items"])
    return result


def _change(root: Path, old: Mapping[str, bytes], new: Mapping[str, bytes]) -> None:
    for path in old.keys() - new.keys():
        (root / path).unlink()
        for folder in (root / path).parents:
            if folder == root or any(folder.iterdir()):
                break
            folder.rmdir()
    for path, content in new.items():
        if old.get(path) != content:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content)


def _note(result: Replay, version: str, observers: Sequence[Json]) -> None:
    result.unknown.extend((o["name"], version, o["note"]) for o in observers if not o["checked"])
    debt = next((each for each in observers if each["name"] == "debt"), None)
    result.debts.append(debt and debt["measures"].get("debt"))
    result.projections.append(next(iter(debt["projections"]), None) if debt else None)


def forecast_errors(
    debts: Sequence[float | None], projections: Sequence[Json | None]
) -> list[tuple[float, float, bool]]:
    """For each projection whose horizon was reached: its error, that of "no change", and whether
    its interval held what came."""
    errors = []
    for position, projection in enumerate(projections):
        if projection and projection["value"] is not None:
            inputs = dict(projection["inputs"])
            due = position + round(inputs["steps_ahead"])
            if due < len(debts) and (came := debts[due]) is not None:
                held = projection["low"] <= came <= projection["high"]
                errors.append(
                    (abs(projection["value"] - came), abs(inputs["current"] - came), held)
                )
    return errors


def _print_findings(result: Replay, observers: Sequence[str], *, show: bool) -> None:
    rows = []
    for name in observers:
        own = [(version, f) for version, f in result.findings if f["observer"] == name]
        weights = Counter(_weight(finding) for _, finding in own)
        rows.append(
            (
                name,
                *(weights[weight] for weight in ("binding", "advice", "low advice")),
                len({version for version, _ in own}),
                sum(finding["verdict"] == "confirmed" for _, finding in own),
                sum(observer == name for observer, _, _ in result.unknown),
            )
        )
    header = ("Observer", "Binding", "Advice", "Low advice", "In releases", "Confirmed", "Unknown")
    print_table(header, rows)
    if show:
        for version, each in sorted(result.findings, key=lambda pair: pair[1]["observer"]):
            label = f"{each['observer']} {version} {each['rule']} ({_weight(each)})"
            print(f"{label} {each['subject']}: {each['message']}")
        for observer, version, note in result.unknown:
            print(f"{observer} {version} unknown: {note}")
        if "debt" in observers:
            print("Debt:", *result.debts)


def _weight(finding: Json) -> str:
    if not finding["advice"]:
        return "binding"
    return "low advice" if finding["severity"] == "low" else "advice"


def _print_debt(results: Mapping[str, Replay]) -> None:
    rows = []
    for name, result in results.items():
        if errors := forecast_errors(result.debts, result.projections):
            ours, plain, held = zip(*errors, strict=True)
            span = f"{result.debts[0]} to {result.debts[-1]}"
            rows.append((name, span, len(errors), fmean(ours), fmean(plain), f"{fmean(held):.0%}"))
    header = ("Package", "Debt", "Projections", "Mean error", "No change", "Within 80% interval")
    print_table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--package",
        action="append",
        choices=HISTORIES,
        help=f"may be repeated (default: {', '.join(PACKAGES)})",
    )
    parser.add_argument("--observer", action="append", choices=OBSERVERS, help="may be repeated")
    parser.add_argument("--show", action="store_true", help="print the findings themselves")
    options = parser.parse_args()
    observers = options.observer or OBSERVERS
    results = {}
    with throwaway_state("Successive releases"):
        for name in options.package or PACKAGES:
            began, versions = time.monotonic(), HISTORIES[name].split()
            results[name] = replay(name, observers)
            print(f"\n{name} {versions[0]} to {versions[-1]}: {len(versions) - 1} actions", end="")
            print(f" in {time.monotonic() - began:.0f} s")
            _print_findings(results[name], observers, show=options.show)
    if "debt" in observers:
        _print_debt(results)


if __name__ == "__main__":
    main()
