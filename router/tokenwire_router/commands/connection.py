"""The HTTP client of the commands that call a router. It turns each failure into one line."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from urllib.request import getproxies, proxy_bypass

import click
import httpx2
import msgspec

from tokenwire_common.commands import CommaSeparated
from tokenwire_common.security import is_loopback

T = TypeVar("T")

_TIMEOUT_S = 10
_SLOW_TIMEOUT_S = 600  # a router may have its heartbeats turned off
_MAX_MESSAGE_BYTES = 16 << 20
_ANY_ADDRESS = ("0.0.0.0", "::")  # a router may print these, and they reach this machine


class ApiError(msgspec.Struct):
    """The `error` object of a reply or an event."""

    message: str


class _ErrorBody(msgspec.Struct):
    error: ApiError


class ClientError(click.ClickException):
    """Ends a client command with one line and the status 1."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


def printable(text: str) -> str:
    """Replaces control characters, so that a server's text cannot move the terminal's cursor."""
    return "".join(char if char.isprintable() else " " for char in text)


def connection_flags() -> list[click.Parameter]:
    return [
        click.Option(["--url"], default="http://127.0.0.1:8000", help="The router."),
        click.Option(["--api-key"], type=CommaSeparated(), multiple=True, help="Its key, if any."),
    ]


def find_proxy(url: httpx2.URL) -> httpx2.Proxy | None:
    """Gives the environment's proxy for `url`. Loopback gets none, or it would see the key."""
    if is_loopback(url.host) or url.host in _ANY_ADDRESS or proxy_bypass(url.netloc.decode()):
        return None
    proxy = getproxies().get(url.scheme)
    try:
        return httpx2.Proxy(_with_scheme(proxy)) if proxy else None
    except (httpx2.InvalidURL, ValueError):  # their messages may quote the password
        raise ClientError(f"{url.scheme}_proxy is not the URL of an HTTP proxy.") from None


class RouterClient:
    """Calls one router's HTTP API. It follows no redirect, so the key goes nowhere else."""

    def __init__(self, url: str, api_key: tuple[str, ...]) -> None:
        """`url` may end in `/v1`. `api_key` may be a router's whole list, and the first is sent."""
        self.url = _with_scheme(url).rstrip("/").removesuffix("/v1")
        try:
            self._target = httpx2.URL(self.url)
        except (httpx2.InvalidURL, ValueError) as error:
            raise ClientError(f"{url} is not a valid URL: {error}.") from None
        if self._target.scheme not in ("http", "https"):
            raise ClientError(f"{url} is not an http or https URL.")
        key = api_key[0].strip() if api_key else ""
        if not (key.isascii() and key.isprintable()):
            raise ClientError("The API key holds a character that no key can have.")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._proxy = find_proxy(self._target)

    def get(self, path: str, shape: type[T], *, is_slow: bool = False) -> T:
        with self._request("GET", path, _SLOW_TIMEOUT_S if is_slow else _TIMEOUT_S) as response:
            return _read_json(response, shape)

    def post(self, path: str, **body: Any) -> None:
        """Posts a body that is given as httpx takes it: `json`, or `data` and `files`."""
        with self._request("POST", path, _SLOW_TIMEOUT_S, **body) as response:
            _read_json(response, dict)

    def delete(self, path: str) -> None:
        with self._request("DELETE", path, _TIMEOUT_S) as response:
            _read_json(response, dict)

    def stream(self, path: str, shape: type[T], **body: Any) -> Iterator[T]:
        """Posts a body as `post` does, and yields the reply's server-sent events."""
        with self._request("POST", path, _SLOW_TIMEOUT_S, **body) as response:
            for event in httpx2.EventSource(response, _MAX_MESSAGE_BYTES):
                yield msgspec.json.decode(event.data, type=shape)

    @contextmanager
    def _request(
        self, method: str, path: str, timeout_s: float, **body: Any
    ) -> Iterator[httpx2.Response]:
        """Opens a successful response. A failure, also while it is read, is a `ClientError`."""
        try:
            with httpx2.stream(
                method,
                self.url + path,
                headers=self._headers,
                timeout=timeout_s,
                proxy=self._proxy,
                trust_env=False,
                verify=ssl.create_default_context(),
                follow_redirects=False,
                **body,
            ) as response:
                if not response.is_success:
                    raise ClientError(self._explain_status(response))
                yield response
        except (msgspec.MsgspecError, httpx2.SSEError, httpx2.DecodingError):
            raise ClientError(f"{self.url} does not answer as a tokenwire router does.") from None
        except httpx2.TransportError as error:
            raise ClientError(self._explain_transport_error(error)) from None
        except (httpx2.InvalidURL, ValueError, ImportError) as error:  # SOCKS needs a package
            raise ClientError(f"The request to {self.url} failed: {error}.") from None

    def _explain_status(self, response: httpx2.Response) -> str:
        if response.status_code == 401:
            return "The API key is missing or wrong. Give it with --api-key or TOKENWIRE_API_KEY."
        if response.has_redirect_location:
            location = response.headers["Location"]
            return f"{self.url} redirects to {location}. If that is the router, change --url."
        with suppress(msgspec.MsgspecError, ValueError):
            return _read_json(response, _ErrorBody).error.message
        answer = f"{response.status_code} {response.reason_phrase}"
        return self._explain_proxy_error(answer) or f"{self.url} answered {answer}."

    def _explain_transport_error(self, error: httpx2.TransportError) -> str:
        root: BaseException = error
        while not isinstance(root, OSError) and (inner := root.__cause__ or root.__context__):
            root = inner
        if isinstance(root, ssl.SSLCertVerificationError):
            return (
                f"The certificate of {self.url} is not trusted: {root.verify_message.rstrip('.')}."
                " SSL_CERT_FILE names a file of the certificates to trust."
            )
        is_connecting = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
        if is_connecting and isinstance(root, ssl.SSLError):
            return f"TLS failed at {self.url}: {root.reason}. If it has no TLS, use http://."
        cause = str(getattr(root, "strerror", None) or error).rstrip(".")
        if message := self._explain_proxy_error(cause):
            return message
        if isinstance(root, ConnectionRefusedError):
            advice = "Start one with 'tokenwire serve', or give its --url."
            return f"Cannot reach a router at {self.url}: {cause}. {advice}"
        if is_connecting or isinstance(error, httpx2.TimeoutException):
            return f"Cannot reach a router at {self.url}: {cause}. Check its --url."
        advice = " If it has TLS, use https://." if self._target.scheme == "http" else ""
        return f"The connection broke at {self.url}: {cause}.{advice}"

    def _explain_proxy_error(self, cause: str) -> str | None:
        if not self._proxy:
            return None
        return (
            f"Cannot reach {self.url} through the proxy {self._proxy.url.netloc.decode()}, which "
            f"{self._target.scheme}_proxy names: {cause}. Set no_proxy={self._target.host} to "
            "connect directly."
        )


def _with_scheme(url: str) -> str:
    return url if "://" in url else f"http://{url}"


def _read_json(response: httpx2.Response, shape: type[T]) -> T:
    return msgspec.json.decode(next(response.iter_bytes(_MAX_MESSAGE_BYTES), b""), type=shape)
