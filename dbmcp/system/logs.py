"""JSON lines on standard error, with no secret in them."""

import logging
import sys
import traceback
from datetime import UTC, datetime

import orjson

from dbmcp.system.secrets import scrub


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": timestamp(), "level": record.levelname.lower(), "message": scrub(record.getMessage())}
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's text can quote a statement or a row, so only its type and place are kept.
            places = [f"{frame.name}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)[-3:]]
            line["error"] = f"{type(error).__name__} in {' > '.join(places)}"
        return orjson.dumps({key: text.encode(errors="replace").decode() for key, text in line.items()}).decode()


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def start_logging(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    set_level(level)
    # sqlglot's warnings quote the statement that it could not parse.
    logging.getLogger("sqlglot").setLevel(logging.CRITICAL)
    logging.captureWarnings(True)


def set_level(level: str) -> None:
    # Below warning, libraries log whole requests, and so passwords and parameter values.
    logging.getLogger().setLevel(logging.ERROR if level == "error" else logging.WARNING)
    logging.getLogger("dbmcp").setLevel(level.upper())
