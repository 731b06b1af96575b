"""Finds the key that a request brings, on any edge, and ends the request if that is revoked."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tokenwire_common.security import Key, Keyring
from tokenwire_router.context import DEFAULT_TENANT, RequestContext
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.runtime.api_keys import ApiKeys

# A page cannot give its WebSocket any header, so OpenAI's SDKs offer the key as a subprotocol.
_KEY_SUBPROTOCOL = "openai-insecure-api-key."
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


@contextmanager
def until_revoked(keys: ApiKeys, key: Key, context: RequestContext) -> Iterator[None]:
    """Interrupts the block with a `Failure` if `key` is revoked while it runs."""
    task = asyncio.current_task()
    assert task

    def end() -> None:
        context.is_revoked = True
        task.cancel()

    keys.running[end] = key.digest
    try:
        with failing_if_revoked(context):
            yield
    finally:
        keys.running.pop(end, None)


@contextmanager
def failing_if_revoked(context: RequestContext) -> Iterator[None]:
    """Makes a `Failure` of a revoked request's cancellation, where its client can still be told."""
    try:
        yield
    except asyncio.CancelledError:
        if not (context.is_revoked and (task := asyncio.current_task())):
            raise
        task.uncancel()
        message = "The API key has been revoked."
        raise Failure(Kind.UNAUTHENTICATED, message, code="invalid_api_key") from None


def _authorizations(headers: Mapping[str, str]) -> Iterator[str]:
    """Yields each key that the request offers, in the form of an `Authorization` header."""
    yield headers.get("authorization", "")
    yield f"Bearer {headers.get('x-api-key', '')}"  # Anthropic's way
    for name in offered_subprotocols(headers):
        if name.startswith(_KEY_SUBPROTOCOL):
            yield f"Bearer {name.removeprefix(_KEY_SUBPROTOCOL)}"
            return  # one guess for each request
