"""What each stage of a mission cost. Pure."""

from typing import Any

from knockon.schemas.missions import DocumentKind, Mission, Stage

_ORDER: tuple[Stage, ...] = (
    *("understand", "plan", "review", "route"),
    *("execute", "verify", "apply", "learn"),
)
_WRITES: dict[Stage, DocumentKind] = {"understand": "research", "plan": "plan"}


def by_stage(mission: Mission) -> list[dict[str, Any]]:
    """A row for each stage that had a turn, or that the failure traces to, in the stages' order.

    `reread` counts files that an earlier stage had read too, `edited` the lines of the stage's
    document that a person changed, and `failed` says whether the failure traces to it.
    `tokens` and `reread` are `None` where they are not known.
    """
    rows: list[dict[str, Any]] = []
    earlier: set[str] | None = None
    for stage in _ORDER:
        turns = [turn for turn in mission.turns if turn.stage == stage]
        if not turns and stage != mission.traced_to:
            continue
        tokens = [turn.tokens for turn in turns if turn.tokens is not None]
        readings = [turn.read for turn in turns if turn.read is not None]
        read = {path for reading in readings for path in reading}
        is_known = bool(readings) and (earlier is not None or not rows)
        document = mission.document(_WRITES[stage]) if stage in _WRITES else None
        rows.append(
            {
                "stage": stage,
                "turns": len(turns),
                "duration_s": round(sum(turn.duration_s for turn in turns), 3),
                "tokens": sum(tokens) if tokens else None,
                "handoff_chars": sum(turn.handoff_chars for turn in turns),
                "reread": len(read.intersection(earlier or ())) if is_known else None,
                "edited": document.edited if document else 0,
                "failed": stage == mission.traced_to,
            }
        )
        if readings:
            earlier = read.union(earlier or ())
    return rows
