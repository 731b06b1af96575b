"""The flags that `tokenwire-router` and `tokenwire serve` share, and their `Settings`."""

import re
from pathlib import Path
from typing import Any

import click
import platformdirs

from tokenwire_common.commands import (
    FILE,
    PORT,
    CommaSeparated,
    PortOption,
    Seconds,
)
from tokenwire_common.logs import LOG_FORMAT_FLAG
from tokenwire_common.security import (
    NO_AUTH_FLAG,
    Certificate,
    LinkSecurity,
    SecretOption,
    check_may_be_open,
)
from tokenwire_router.bicodec.spec import DEFAULT_LOOKAHEAD, EXACT_LOOKAHEAD, MIN_LOOKAHEAD
from tokenwire_router.runtime.settings import Settings
from tokenwire_router.snac.spec import PUBLISHED_NAME as SNAC_NAME
from tokenwire_router.text.reply.dialects.table import DIALECTS


def router_flags() -> list[click.Parameter]:
    return [
        click.Option(["--host"], default="127.0.0.1", help="The address to listen on."),
        PortOption(["--port"], type=PORT, default=8000, help="The HTTP port. 0 picks a free one."),
        PortOption(["--grpc-port"], type=PORT, help="Also serve token IDs to gRPC clients."),
        SecretOption(
            ["--api-key"],
            type=CommaSeparated(),
            multiple=True,
            help="A key that clients must send. Repeats.",
        ),
        SecretOption(
            ["--api-key-file"],
            type=FILE,
            help="More keys, as lines of KEY [TENANT]. It is read again when it changes.",
        ),
        NO_AUTH_FLAG,
        click.Option(["--tls-cert"], type=FILE, help="Serve HTTP and gRPC over TLS (PEM)."),
        click.Option(["--tls-key"], type=FILE, help="That certificate's private key."),
        click.Option(
            ["--cors-origin"],
            type=CommaSeparated(),
            multiple=True,
            help="An origin whose web pages may call the API, or *. Repeats.",
        ),
        LOG_FORMAT_FLAG,
        click.Option(
            ["--batch-size"],
            type=click.IntRange(min=1),
            default=32,
            help="The most tokens in one streamed event.",
        ),
        click.Option(
            ["--flush-interval"],
            type=Seconds(allow_zero=True),
            help="The longest that text is held, to share an event with later tokens. By default "
            "0.016, and up to 0.05 with many streams.",
        ),
        click.Option(
            ["--heartbeat-interval"],
            type=Seconds(),
            default=5,
            help="The silence after which a stream gets a heartbeat.",
        ),
        click.Option(
            ["--heartbeat-style"],
            type=click.Choice(["comment", "chunk", "off"]),
            default="comment",
            help="An SSE comment, or an empty data event for clients that cannot take comments.",
        ),
        click.Option(
            ["--whitespace-after"],
            type=Seconds(allow_zero=True),
            help="Send status 200 and spaces for a whole reply that takes longer than this.",
        ),
        click.Option(
            ["--tool-format"],
            type=click.Choice(["auto", *sorted(DIALECTS)]),
            metavar="NAME",
            default="auto",
            help="How the models write tool calls. auto goes by each model's templates.",
        ),
        click.Option(
            ["--tool-stream"],
            is_flag=True,
            help="Stream the arguments of tool calls as they are written, on chat and Responses.",
        ),
        click.Option(
            ["--stall-timeout"],
            type=Seconds(),
            default=120,
            help="Give up on a worker that holds requests and makes no step for this long.",
        ),
        click.Option(
            ["--failover-timeout"],
            type=Seconds(allow_zero=True),
            default=20,
            help="How long accepted requests wait when their model has no worker left.",
        ),
        click.Option(
            ["--drain-timeout"],
            type=Seconds(allow_zero=True),
            default=120,
            help="After SIGTERM, fail the requests that have not finished in this time.",
        ),
        click.Option(
            ["--max-queue"],
            type=click.IntRange(min=0),
            default=1024,
            help="How many requests may wait for a model's busy workers. Further ones get 429.",
        ),
        click.Option(
            ["--lookahead"],
            type=click.IntRange(MIN_LOOKAHEAD, EXACT_LOOKAHEAD),
            default=DEFAULT_LOOKAHEAD,
            help=f"Speech tokens awaited after each one played. {EXACT_LOOKAHEAD} is exact.",
        ),
        click.Option(
            ["--codec"],
            help="Another checkpoint to take a speech model's own codec from.  [default: its own]",
        ),
        click.Option(
            ["--snac"],
            default=SNAC_NAME,
            help="The SNAC checkpoint, for speech models of the Orpheus family.",
        ),
        click.Option(
            ["--codec-device"],
            metavar="auto|cpu|cuda[:N]",
            default="auto",
            callback=_check_device,
            help="Where the audio codecs run. auto is the first GPU, if torch finds one.",
        ),
        click.Option(
            ["--voices-dir"],
            type=click.Path(file_okay=False, path_type=Path),
            default=platformdirs.user_data_path("tokenwire") / "voices",
            help="Where voices are stored. Routers may share it.",
        ),
        SecretOption(
            ["--store"],
            metavar="URL",
            help="A redis:// or rediss:// server for stored responses.  [default: in memory]",
        ),
    ]


def make_settings(flags: dict[str, Any], link: LinkSecurity) -> Settings:
    """Builds the settings from the parsed flags, and checks the certificate."""
    api_keys, no_auth = flags.pop("api_key"), flags.pop("no_auth")
    if not (api_keys or flags["api_key_file"]):
        check_may_be_open(flags["host"], no_auth, "--api-key or --api-key-file")
    tls = Certificate.of(flags.pop("tls_cert"), flags.pop("tls_key"), "--tls")
    origins = tuple(origin.lower().rstrip("/") for origin in flags.pop("cors_origin"))
    return Settings(**flags, api_keys=api_keys, cors_origin=origins, tls=tls, link=link)


def _check_device(context: click.Context, flag: click.Parameter, name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise click.BadParameter(f"{name!r} is not auto, cpu, cuda, or a GPU such as cuda:1.")
    return name
