"""Formats log records as text or JSON, escaped so that no message can forge another line."""

import json
import logging
import re
import sys
import time
from contextlib import suppress
from functools import lru_cache
from typing import Any

import click

LOG_FORMAT_FLAG = click.Option(
    ["--log-format"], type=click.Choice(["text", "json"]), default="text", help="For every line."
)

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_NEEDS_NO_QUOTES = re.compile(r"[\w./:-]+").fullmatch
_announcements = logging.getLogger("tokenwire")


def start_logging(package: str, log_format: str) -> None:
    """Sends the log to standard error: `package` from INFO up, and libraries from WARNING up."""
    _formatter.is_json = log_format == "json"
    handler = logging.StreamHandler()
    handler.setFormatter(_formatter)
    logging.basicConfig(handlers=[handler])
    logging.getLogger(package).setLevel(logging.INFO)

    output = logging.StreamHandler(sys.stdout)
    output.setFormatter(_formatter if _formatter.is_json else _BannerFormatter())
    _announcements.handlers, _announcements.propagate = [output], False
    _announcements.setLevel(logging.INFO)


def announce(address: str, advice: str = "") -> None:
    """Says on standard output where the process listens, for whoever started it.

    `advice` is for a person at a terminal, so JSON logs leave it out.
    """
    _announcements.info("Listening on %s", address, extra={"advice": advice})


def log_fields(log: logging.Logger, message: str, fields: dict[str, Any]) -> None:
    """Logs `message` at INFO with structured fields. Those that are None are left out.

    Each request has such a line, so it skips `logging`'s record, which costs more than the line.
    """
    if log.isEnabledFor(logging.INFO):
        line = _formatter.write(time.time(), "INFO", log.name, message, fields)
        with suppress(OSError):  # a full disk or a closed pipe must fail no request
            sys.stderr.write(f"{line}\n")


class _Formatter(logging.Formatter):
    """Writes a record as one line: a JSON object, or text with its fields as `key=value`."""

    is_json = False

    def format(self, record: logging.LogRecord) -> str:
        head = record.created, record.levelname, record.name, record.getMessage()
        traceback = self.formatException(record.exc_info) if record.exc_info else None
        if self.is_json or not traceback:
            return self.write(*head, {"traceback": traceback})
        # Indented, a traceback's lines cannot pass for log lines of their own.
        return "\n    ".join([self.write(*head, {}), *map(_escape, traceback.split("\n"))])

    def write(self, at: float, level: str, name: str, message: str, fields: dict[str, Any]) -> str:
        if self.is_json:
            head = {"time": round(at, 3), "level": level, "logger": name, "message": message}
            return json.dumps(head | {k: v for k, v in fields.items() if v is not None})
        line = f"{_local_time(int(at))},{int(at % 1 * 1000):03} {level} {name}: {_escape(message)}"
        for key, value in fields.items():
            if value is not None:
                is_plain = not isinstance(value, str) or _NEEDS_NO_QUOTES(value)
                line += f" {key}={value if is_plain else _escape(json.dumps(value))}"
        return line


class _BannerFormatter(logging.Formatter):
    """Writes an announcement as plain text, which scripts can read."""

    def format(self, record: logging.LogRecord) -> str:
        advice = getattr(record, "advice", "")
        return f"\n{record.getMessage()}\n\n{advice}" if advice else record.getMessage()


_formatter = _Formatter()


def _escape(text: str) -> str:
    return _UNPRINTABLE.sub(lambda char: ascii(char[0])[1:-1], text)


@lru_cache(maxsize=1)
def _local_time(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
