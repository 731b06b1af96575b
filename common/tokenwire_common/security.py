"""API keys, TLS certificates, and the security settings of the link from router to worker."""

import hashlib
import ipaddress
import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import click
import grpc

from tokenwire_common.commands import FILE, StartupError

NO_AUTH_FLAG = click.Option(
    ["--no-auth"], is_flag=True, help="Allow listening beyond loopback with no key or token."
)


class SecretOption(click.Option):
    """A flag that protects a server. click would take its empty variable for one that is unset."""

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        variable = f"{ctx.auto_envvar_prefix}_{self.name}".upper()
        if variable in os.environ and not os.environ[variable].replace(",", "").strip():
            raise StartupError(f"{variable} is set, but empty. Give it a value, or unset it.")
        return super().resolve_envvar_value(ctx)


class Key(NamedTuple):
    """A key that a server accepts, without its secret."""

    digest: bytes
    owner: str


class Keyring:
    """The keys that a server accepts, each with its owner. With none, it accepts every request."""

    def __init__(self, owners: Mapping[str, str]) -> None:
        self.replace(owners)

    def replace(self, owners: Mapping[str, str]) -> None:
        keys = [Key(_digest(secret), owner) for secret, owner in owners.items()]
        self._keys = {key.digest: key for key in keys}
        self.owners = set(owners.values())

    def __contains__(self, digest: bytes) -> bool:
        return digest in self._keys

    @property
    def is_open(self) -> bool:
        return not self._keys

    def find(self, authorization: str) -> Key | None:
        """The key that an `Authorization` header holds as a bearer token, if it is one of ours."""
        scheme, _, secret = authorization.partition(" ")
        # Only digests are compared, so the time taken tells nothing of a key.
        return self._keys.get(_digest(secret.strip())) if scheme.lower() == "bearer" else None

    def accepts(self, authorization: str) -> bool:
        return self.is_open or self.find(authorization) is not None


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


def check_may_be_open(host: str, no_auth: bool, protection: str) -> None:
    """Stops a server that lacks `protection` from listening beyond loopback by accident."""
    if not (no_auth or is_loopback(host)):
        raise StartupError(
            f"Anyone who can reach {host or 'this machine'} could use this server. Give it "
            f"{protection}, or pass --no-auth if the network protects it."
        )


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
            SecretOption(["--link-token"], help="A secret that routers must show to workers."),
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
