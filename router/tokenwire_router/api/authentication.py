"""Finds the key that a request brings, on any edge."""

from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from tokenwire_common.security import Key, Keyring
from tokenwire_router.context import DEFAULT_TENANT
from tokenwire_router.errors import Failure, Kind

# A page cannot give its WebSocket any header, so OpenAI's SDKs offer the key as a subprotocol.
_KEY_SUBPROTOCOL = "openai-insecure-api-key."
# A subprotocol cannot hold the "/" or "=" of a key in base64, so this one is percent-encoded.
_ENCODED_KEY_SUBPROTOCOL = "encoded-api-key."
_NO_KEY_NEEDED = Key(b"", DEFAULT_TENANT)


def find_key(keyring: Keyring, headers: Mapping[str, str]) -> Key | None:
    """The first valid key among `headers`, which are looked up by their names in lower case."""
    if keyring.is_open:
        return _NO_KEY_NEEDED
    return next(filter(None, map(keyring.find, _authorizations(headers))), None)


def wrong_key() -> Failure:
    message = "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'."
    return Failure(Kind.UNAUTHENTICATED, message, code="invalid_api_key")


def offered_subprotocols(headers: Mapping[str, str]) -> list[str]:
    offered = headers.get("sec-websocket-protocol")
    return [] if offered is None else [name.strip() for name in offered.split(",")]


def _authorizations(headers: Mapping[str, str]) -> Iterator[str]:
    """Yields each key that the request offers, in the form of an `Authorization` header."""
    yield headers.get("authorization", "")
    yield f"Bearer {headers.get('x-api-key', '')}"  # Anthropic's way
    for name in offered_subprotocols(headers):
        if name.startswith(_KEY_SUBPROTOCOL):
            yield f"Bearer {name.removeprefix(_KEY_SUBPROTOCOL)}"
            return  # one guess for each request
        if name.startswith(_ENCODED_KEY_SUBPROTOCOL):
            yield f"Bearer {unquote(name.removeprefix(_ENCODED_KEY_SUBPROTOCOL))}"
            return
