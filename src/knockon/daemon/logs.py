"""The daemon's own log: JSON lines, bounded in size, and redacted."""

import logging
import logging.handlers
from pathlib import Path

import structlog
from structlog.typing import EventDict, Processor

from knockon.store.redact import Redactor


def start_logging(folder: Path | None, redactor: Redactor) -> None:
    """With no folder, to stderr."""

    def redact(logger: object, method: str, event: EventDict) -> EventDict:
        return {
            key: value if isinstance(value, int | float | None) else redactor.text(str(value))
            for key, value in event.items()
        }

    stamps: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    formatter = structlog.stdlib.ProcessorFormatter
    structlog.configure(
        processors=[*stamps, formatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler: logging.Handler = (
        logging.handlers.RotatingFileHandler(folder / "daemon.log", "a", 5 * 2**20, backupCount=1)
        if folder
        else logging.StreamHandler()
    )
    rendering: list[Processor] = [
        formatter.remove_processors_meta,
        redact,
        structlog.processors.JSONRenderer(),
    ]
    handler.setFormatter(formatter(processors=rendering, foreign_pre_chain=stamps))
    logging.basicConfig(handlers=[handler], level=logging.INFO, force=True)
    logging.getLogger("uvicorn").setLevel(logging.WARNING)
