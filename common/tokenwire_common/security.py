"""API keys, TLS certificates, and the security settings of the link from router to worker."""

import hashlib
import hmac
import ipaddress
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import grpc

from tokenwire_common.commands import FILE, StartupError


class Keyring:
    """The keys that a server accepts. With none, it accepts every request."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._digests = [_digest(check_key(key)) for key in keys]

    @property
    def is_open(self) -> bool:
        return not self._digests

    def accepts(self, authorization: str) -> bool:
        """Whether an `Authorization` header holds one of the keys as a bearer token."""
        if self.is_open:
            return True
        scheme, _, key = authorization.partition(" ")
        # Digests have one length, and all are compared, so the time taken tells nothing.
        offered = _digest(key.strip())
        matches = [hmac.compare_digest(offered, digest) for digest in self._digests]
        return scheme.lower() == "bearer" and any(matches)


def check_key(key: str) -> str:
    """Gives the key without surrounding whitespace, or raises if no header could carry it."""
    key = key.strip()  # a Secret made from a file ends with a newline
    if not (key and key.isascii() and key.isprintable()):
        raise StartupError("A key or token must be printable ASCII, and not empty.")
    return key


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Certificate:
    """A certificate chain and its private key, as PEM files."""

    chain: Path
    key: Path

    @classmethod
    def of(cls, chain: Path | None, key: Path | None, flag: str) -> "Certificate | None":
        """Checks the files given as `FLAG-cert` and `FLAG-key`. Gives None if neither was given."""
        if chain is None and key is None:
            return None
        if chain is None or key is None:
            raise StartupError(f"{flag}-cert and {flag}-key go together.")
        certificate = cls(chain, key)
        certificate.ssl_context()  # gRPC would only say that it cannot listen or connect
        return certificate

    def ssl_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.chain, self.key, password="")
        except OSError as error:
            message = f"{self.chain} and {self.key} are not a PEM certificate and its key: {error}"
            raise StartupError(message) from error
        return context

    def server_credentials(self, client_ca: Path | None = None) -> grpc.ServerCredentials:
        return grpc.ssl_server_credentials(
            [(self.key.read_bytes(), self.chain.read_bytes())],
            root_certificates=client_ca.read_bytes() if client_ca else None,
            require_client_auth=client_ca is not None,
        )


@dataclass(frozen=True)
class LinkSecurity:
    """The token and TLS settings of one end of a router's link to a worker."""

    token: str | None = None
    certificate: Certificate | None = None
    peer_ca: Path | None = None

    @staticmethod
    def flags() -> list[click.Parameter]:
        return [
            click.Option(["--link-token"], help="A secret that routers must show to workers."),
            click.Option(["--link-cert"], type=FILE, help="This end's TLS certificate (PEM)."),
            click.Option(["--link-key"], type=FILE, help="That certificate's private key."),
            click.Option(["--link-ca"], type=FILE, help="Who signed the other end's certificate."),
        ]

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> "LinkSecurity":
        """Removes the `--link-*` values from `flags`, and builds the settings from them."""
        token = flags.pop("link_token")
        certificate = Certificate.of(flags.pop("link_cert"), flags.pop("link_key"), "--link")
        return cls(None if token is None else check_key(token), certificate, flags.pop("link_ca"))

    def server_credentials(self) -> grpc.ServerCredentials | None:
        """Gives the worker's TLS credentials, or None for plain text."""
        if self.peer_ca and not self.certificate:
            raise StartupError("On a worker, --link-ca needs --link-cert and --link-key.")
        return self.certificate.server_credentials(self.peer_ca) if self.certificate else None

    @property
    def uses_tls(self) -> bool:
        return bool(self.peer_ca or self.certificate)

    def client_context(self) -> ssl.SSLContext | None:
        """Gives the router's TLS context, or None for plain text."""
        if not self.uses_tls:
            return None
        context = ssl.create_default_context(cafile=self.peer_ca)
        context.set_alpn_protocols(["h2"])
        if self.certificate:
            context.load_cert_chain(self.certificate.chain, self.certificate.key)
        return context

    def call_metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()
