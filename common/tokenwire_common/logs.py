"""Formats log records as text or JSON, escaped so that no message can forge another line."""

import json
import logging
import re
import sys
from typing import Any

import click

LOG_FORMAT_FLAG = click.Option(
    ["--log-format"], type=click.Choice(["text", "json"]), default="text", help="For every line."
)

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_NEEDS_QUOTES = re.compile(r"[^\w./:-]|^$")
_announcements = logging.getLogger("tokenwire")


def start_logging(package: str, log_format: str) -> None:
    """Sends the log to standard error: `package` from INFO up, and libraries from WARNING up."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger(package).setLevel(logging.INFO)

    output = logging.StreamHandler(sys.stdout)
    output.setFormatter(_JsonFormatter() if log_format == "json" else _BannerFormatter())
    _announcements.handlers, _announcements.propagate = [output], False
    _announcements.setLevel(logging.INFO)


def announce(address: str, advice: str = "") -> None:
    """Says on standard output where the process listens, for whoever started it.

    `advice` is for a person at a terminal, so JSON logs leave it out.
    """
    _announcements.info("Listening on %s", address, extra={"advice": advice})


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


class _BannerFormatter(logging.Formatter):
    """Writes an announcement as plain text, which scripts can read."""

    def format(self, record: logging.LogRecord) -> str:
        advice = getattr(record, "advice", "")
        return f"\n{record.getMessage()}\n\n{advice}" if advice else record.getMessage()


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
