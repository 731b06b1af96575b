"""Formats log records as text or JSON, escaped so that no message can forge another line."""

import json
import logging
import re
from typing import Any

import click

LOG_FORMAT_FLAG = click.Option(
    ["--log-format"], type=click.Choice(["text", "json"]), default="text", help="For every line."
)

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_NEEDS_QUOTES = re.compile(r"[^\w./:-]|^$")


def start_logging(package: str, log_format: str) -> None:
    """Sends the log to standard error: `package` from INFO up, and libraries from WARNING up."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger(package).setLevel(logging.INFO)


def log_fields(log: logging.Logger, message: str, fields: dict[str, Any]) -> None:
    """Logs `message` at INFO with structured fields. Those that are None are left out."""
    log.info(message, extra={"fields": {k: v for k, v in fields.items() if v is not None}})


class _TextFormatter(logging.Formatter):
    """Writes a record as one line, with its fields as `key=value`."""

    def format(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record)} {record.levelname} {record.name}: {record.getMessage()}"
        for key, value in getattr(record, "fields", {}).items():
            needs_quotes = isinstance(value, str) and _NEEDS_QUOTES.search(value)
            line += f" {key}={json.dumps(value) if needs_quotes else value}"
        lines = [line]
        if record.exc_info:
            lines += self.formatException(record.exc_info).split("\n")
        # Indented, a traceback's lines cannot pass for log lines of their own.
        return "\n    ".join(_UNPRINTABLE.sub(lambda c: ascii(c[0])[1:-1], text) for text in lines)


class _JsonFormatter(logging.Formatter):
    """Writes a record as one JSON object."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": round(record.created, 3),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)
