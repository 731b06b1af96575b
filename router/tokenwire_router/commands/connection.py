"""Calls a router over HTTP, and turns whatever goes wrong into one line."""

import json
import ssl
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from typing import Any, TypeVar
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit

import click
import msgspec

from tokenwire_common.commands import CommaSeparated

T = TypeVar("T")

_JSON = "application/json"
_QUICK_REPLY_S = 10
_LONGEST_SILENCE_S = 600  # a router may have its heartbeats turned off
_MAX_MESSAGE_BYTES = 16 << 20


class Failure(msgspec.Struct):
    message: str


class _ErrorBody(msgspec.Struct):
    error: Failure


class ClientError(click.ClickException):
    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


def printable(text: str) -> str:
    """What a server sent must not move the cursor or start a new line."""
    return "".join(char if char.isprintable() else " " for char in text)


def connection_flags() -> list[click.Parameter]:
    return [
        click.Option(["--url"], default="http://127.0.0.1:8000", help="The router."),
        click.Option(["--api-key"], type=CommaSeparated(), multiple=True, help="Its key, if any."),
    ]


@dataclass(frozen=True)
class RouterClient:
    url: str
    api_key: str | None

    @classmethod
    def from_flags(cls, url: str, api_key: tuple[str, ...]) -> "RouterClient":
        """Takes a base URL as OpenAI's clients have it, and a router's own list of keys."""
        url = url if "://" in url else f"http://{url}"
        if not url.lower().startswith(("http://", "https://")):
            raise ClientError(f"{url} is not an http or https URL.")
        key = api_key[0].strip() if api_key else None
        if key and not (key.isascii() and key.isprintable()):
            raise ClientError("The API key holds a character that no key can have.")
        return cls(url.rstrip("/").removesuffix("/v1"), key)

    def get(self, path: str, shape: type[T], *, is_slow: bool = False) -> T:
        timeout_s = _LONGEST_SILENCE_S if is_slow else _QUICK_REPLY_S
        with self._open("GET", path, None, timeout_s) as response:
            return msgspec.json.decode(response.read(_MAX_MESSAGE_BYTES), type=shape)

    def post(self, path: str, body: bytes, content_type: str = _JSON) -> None:
        with self._open("POST", path, body, _LONGEST_SILENCE_S, content_type) as response:
            msgspec.json.decode(response.read(_MAX_MESSAGE_BYTES), type=dict)

    def delete(self, path: str) -> None:
        with self._open("DELETE", path, None, _QUICK_REPLY_S) as response:
            msgspec.json.decode(response.read(_MAX_MESSAGE_BYTES), type=dict)

    def stream(self, path: str, body: dict[str, Any], shape: type[T]) -> Iterator[T | None]:
        """The reply's events, with None for each comment."""
        with self._open("POST", path, json.dumps(body).encode(), _LONGEST_SILENCE_S) as response:
            while (line := response.readline(_MAX_MESSAGE_BYTES)).endswith(b"\n"):
                if line.startswith(b"data:"):
                    yield msgspec.json.decode(line.removeprefix(b"data:"), type=shape)
                elif line.startswith(b":"):
                    yield None

    @contextmanager
    def _open(
        self,
        method: str,
        path: str,
        body: bytes | None,
        timeout_s: float,
        content_type: str = _JSON,
    ) -> Iterator[HTTPResponse]:
        try:
            headers = {"Content-Type": content_type}
            request = urllib.request.Request(self.url + path, body, headers, method=method)
            if self.api_key:
                request.add_unredirected_header("Authorization", f"Bearer {self.api_key}")
            with urllib.request.urlopen(request, timeout=timeout_s) as response:
                yield response
        except HTTPError as error:
            raise ClientError(self._explain_refusal(error, request)) from None
        except URLError as error:
            raise ClientError(self._explain_no_answer(error.reason, request)) from None
        except ConnectionResetError as error:
            raise ClientError(self._explain_no_answer(error, request)) from None
        except msgspec.MsgspecError:
            raise ClientError(f"{self.url} does not answer as a tokenwire router does.") from None
        except (OSError, HTTPException, ValueError) as error:
            raise ClientError(f"The request to {self.url} failed: {error}.") from None

    def _explain_refusal(self, error: HTTPError, request: urllib.request.Request) -> str:
        if error.code == 401:
            return "The API key is missing or wrong. Give it with --api-key or TOKENWIRE_API_KEY."
        try:
            return msgspec.json.decode(
                error.read(_MAX_MESSAGE_BYTES), type=_ErrorBody
            ).error.message
        except (msgspec.MsgspecError, OSError, HTTPException, ValueError):
            answer = f"{error.code} {error.reason}"
            return self._blame_proxy(request, answer) or f"{self.url} answered {answer}."

    def _explain_no_answer(self, error: object, request: urllib.request.Request) -> str:
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                f"The certificate of {self.url} is not trusted: {error.verify_message.rstrip('.')}."
                " SSL_CERT_FILE names a file of the certificates to trust."
            )
        if isinstance(error, ssl.SSLError):
            return f"TLS failed at {self.url}: {error.reason}. If it has no TLS, use http://."
        cause = str(getattr(error, "strerror", None) or error)
        if blame := self._blame_proxy(request, cause):
            return blame
        if isinstance(error, ConnectionResetError):
            advice = " If it has TLS, use https://." if request.type == "http" else ""
            return f"The connection broke at {self.url}: {cause}.{advice}"
        is_refused = isinstance(error, ConnectionRefusedError)
        advice = "Start one with 'tokenwire serve', or give" if is_refused else "Check"
        return f"Cannot reach a router at {self.url}: {cause}. {advice} its --url."

    def _blame_proxy(self, request: urllib.request.Request, cause: str) -> str | None:
        """urllib shows that it took a proxy by changing `host`, which holds no password."""
        if request.host == urllib.request.Request(self.url).host:
            return None
        url = urlsplit(self.url)
        return (
            f"Cannot reach {self.url} through the proxy {request.host}, which {url.scheme}_proxy "
            f"names: {cause}. Set no_proxy={url.hostname} to connect directly."
        )
