"""How HTTP encodes a failure: a status, and a body in OpenAI's shape."""

from tokenwire_router.errors import Failure, Kind
from tokenwire_router.typedefs import Json

STATUS = {
    Kind.INVALID: 400,
    Kind.PROMPT_TOO_LONG: 400,
    Kind.UNAUTHENTICATED: 401,
    Kind.FORBIDDEN: 403,
    Kind.NOT_FOUND: 404,
    Kind.WRONG_METHOD: 405,
    Kind.TOO_SLOW: 408,
    Kind.CONFLICT: 409,
    Kind.TOO_LARGE: 413,
    Kind.OVERLOADED: 429,
    Kind.INTERNAL: 500,
    Kind.UNAVAILABLE: 503,
}


def error_json(failure: Failure) -> Json:
    if failure.kind is Kind.OVERLOADED:
        name = "rate_limit_error"
    else:
        name = "server_error" if failure.kind.is_ours else "invalid_request_error"
    details = {"message": str(failure), "type": name, "param": failure.param, "code": failure.code}
    return {"error": details}
