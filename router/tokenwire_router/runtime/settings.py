"""The router's settings. `commands/flags.py` gives each its flag, default and meaning."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tokenwire_common.security import Certificate, LinkSecurity


@dataclass(frozen=True)
class Settings:
    """The values of a router's flags. Times are in seconds."""

    host: str
    port: int
    batch_size: int
    flush_interval: float | None
    heartbeat_interval: float
    heartbeat_style: Literal["comment", "chunk", "off"]
    whitespace_after: float | None
    tool_format: str
    tool_stream: bool
    stall_timeout: float
    failover_timeout: float
    drain_timeout: float
    max_queue: int
    lookahead: int
    codec: str | None
    snac: str
    codec_device: str
    voices_dir: Path
    store: str | None = field(repr=False)  # a URL, which may hold a password
    grpc_port: int | None
    api_keys: tuple[str, ...]
    api_key_file: Path | None
    cors_origin: tuple[str, ...]
    tls: Certificate | None
    link: LinkSecurity
