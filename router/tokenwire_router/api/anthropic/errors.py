"""How Anthropic encodes a failure. The statuses are those of every other route."""

import re

from tokenwire_router.errors import Failure, Kind
from tokenwire_router.typedefs import Json

_TYPES = {
    Kind.UNAUTHENTICATED: "authentication_error",
    Kind.FORBIDDEN: "permission_error",
    Kind.NOT_FOUND: "not_found_error",
    Kind.TOO_SLOW: "timeout_error",
    Kind.TOO_LARGE: "request_too_large",
    Kind.OVERLOADED: "rate_limit_error",
    Kind.INTERNAL: "api_error",
    Kind.UNAVAILABLE: "overloaded_error",
}
# The refusal may be a worker's, and then the counts arrive only in its words.
_LENGTHS = re.compile(r"context length is (\d+)\D+(\d+)")


def error_json(failure: Failure) -> Json:
    message = str(failure)
    if failure.kind is Kind.PROMPT_TOO_LONG:
        message = _too_long(message)
    details = {"type": _TYPES.get(failure.kind, "invalid_request_error"), "message": message}
    return {"type": "error", "error": details}


def _too_long(message: str) -> str:
    """Says that a prompt is too long in Anthropic's words, on which clients compact it."""
    if lengths := _LENGTHS.search(message):
        message = f"{lengths[2]} tokens > {int(lengths[1]) - 1} maximum"
    return f"prompt is too long: {message}"
