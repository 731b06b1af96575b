"""The one error that reaches clients. It has a kind, which each edge encodes in its own way."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError

log = logging.getLogger(__name__)


class Kind(Enum):
    """What went wrong, as far as a protocol's status depends on it."""

    INVALID = auto()
    PROMPT_TOO_LONG = auto()
    TOO_LARGE = auto()
    TOO_SLOW = auto()
    UNAUTHENTICATED = auto()
    FORBIDDEN = auto()
    NOT_FOUND = auto()
    WRONG_METHOD = auto()
    CONFLICT = auto()
    OVERLOADED = auto()
    UNAVAILABLE = auto()
    INTERNAL = auto()

    @property
    def is_ours(self) -> bool:
        """Whether the server failed, rather than refused."""
        return self in (Kind.UNAVAILABLE, Kind.INTERNAL)


_KIND_AND_CODE: dict[int, tuple[Kind, str | None]] = {
    pb.ERROR_CODE_INVALID_REQUEST: (Kind.INVALID, None),
    pb.ERROR_CODE_CONTEXT_LENGTH_EXCEEDED: (Kind.PROMPT_TOO_LONG, "context_length_exceeded"),
    pb.ERROR_CODE_MODEL_NOT_FOUND: (Kind.NOT_FOUND, "model_not_found"),
    pb.ERROR_CODE_OVERLOADED: (Kind.OVERLOADED, "overloaded"),
    pb.ERROR_CODE_IMAGE_MISSING: (Kind.CONFLICT, "image_missing"),
}


class Failure(Exception):
    """Why a request was refused or failed, in words for its client.

    `param` names the field at fault, and `code` is a stable word for programs to match.
    """

    def __init__(
        self, kind: Kind, message: str, *, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.param = param
        self.code = code

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        """What to tell a client about any error. One that nobody foresaw goes to the log."""
        if isinstance(error, ExceptionGroup):
            return cls.of(error.exceptions[0])
        if isinstance(error, Failure):
            return error
        if isinstance(error, RequestError):
            kind, code = _KIND_AND_CODE.get(error.code, (Kind.INTERNAL, "worker_error"))
            return cls(kind, str(error), param=error.field, code=code)
        log.error("A request failed unexpectedly", exc_info=error)
        return cls(Kind.INTERNAL, "The router failed on this request. Its log has the cause.")


def bad_request(message: str, param: str | None = None) -> Failure:
    return Failure(Kind.INVALID, message, param=param)


def unsupported(param: str, what: str | None = None) -> Failure:
    """The refusal of a field, or of `what` it asks for, which no model here can honour."""
    return unsupported_because(f"{what or param} is not supported.", param)


def unsupported_because(message: str, param: str) -> Failure:
    return Failure(Kind.INVALID, message, param=param, code="unsupported_parameter")


@contextmanager
def renaming_params(**names: str) -> Iterator[None]:
    """Makes a refusal name the field that the client sent."""
    try:
        yield
    except (Failure, RequestError) as cause:
        error = Failure.of(cause)
        error.param = names.get(error.param or "", error.param)
        raise error from None


def quoted(text: str) -> str:
    """A client's text, made short and printable enough for a message."""
    return repr(text if len(text) <= 100 else text[:100] + "...")
