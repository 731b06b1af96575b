"""What the router's and the worker's commands have in common: flags and start-up errors."""

import math
import os
import signal
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

CONTEXT_SETTINGS = {
    "auto_envvar_prefix": "TOKENWIRE",
    "help_option_names": ["-h", "--help"],
    "max_content_width": 100,
    "show_default": True,
}


class StartupError(click.ClickException):
    """An error at start-up that the operator can fix. It is printed as one line."""


class PortOption(click.Option):
    """A port flag that ignores the `<SERVICE>_PORT=tcp://...` variables that Kubernetes sets."""

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        value = super().resolve_envvar_value(ctx)
        return None if value and "://" in value else value


class CommaSeparated(click.types.StringParamType):
    """The type of a flag that repeats. In its environment variable, commas separate the values."""

    def split_envvar_value(self, rv: str) -> list[str]:
        return [value.strip() for value in rv.split(",") if value.strip()]


class Seconds(click.FloatRange):
    """The type of a flag that takes a finite duration in seconds."""

    name = "seconds"

    def __init__(self, *, allow_zero: bool = False) -> None:
        super().__init__(min=0, min_open=not allow_zero)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        if not math.isfinite(seconds):
            self.fail(f"{value} is not a number of seconds.", param, ctx)
        return seconds


PORT = click.IntRange(0, 65535)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
# TOKENWIRE_VERSION is likelier to hold an image's tag than to ask for this.
version_flag = click.version_option(package_name="tokenwire", allow_from_autoenv=False)


def stop_on_signals() -> None:
    """Makes SIGINT and SIGTERM stop a process that is starting, wherever it runs.

    A shell starts background jobs with SIGINT ignored, and a container's first process gets only
    the signals that it handles. SIGTERM skips Python's exit, which would wait for downloads.
    """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))


def require_extra(extra: str, *modules: str) -> None:
    """Raises an error that names the pip extra to install, unless all `modules` are installed."""
    if not all(find_spec(module) for module in modules):
        raise StartupError(
            f"This needs the '{extra}' extra: run pip install '.[{extra}]' in tokenwire's folder."
        )


def _parse_adapters(_: click.Context, __: click.Parameter, values: list[str]) -> dict[str, str]:
    """Gives the folder of each --lora by its name."""
    folders: dict[str, str] = {}
    for value in values:
        name, folder = map(str.strip, value.partition("=")[::2])
        if not (name and folder):
            raise click.BadParameter(f"{value!r} is not NAME=FOLDER.")
        if folders.setdefault(name, folder) != folder:
            raise click.BadParameter(f"Two adapters are named {name!r}.")
    return folders


def model_flags() -> list[click.Parameter]:
    """Gives the worker's flags that `tokenwire serve` also takes, and passes to its workers."""
    return [
        click.Option(
            ["--engine"],
            type=click.Choice(["auto", "vllm", "transformers", "replay"]),
            default="auto",
            help="auto takes vLLM where it is installed and has a GPU, else transformers.",
        ),
        click.Option(
            ["--dtype"],
            type=click.Choice(["auto", "float32", "bfloat16", "float16"]),
            default="auto",
            help="The precision that the model runs in. auto goes by the model and the device.",
        ),
        click.Option(
            ["--revision"], help="A branch, tag or commit on Hugging Face.  [default: main]"
        ),
        click.Option(
            ["--lora"],
            type=CommaSeparated(),
            multiple=True,
            metavar="NAME=FOLDER",
            callback=_parse_adapters,
            help="A LoRA adapter to serve as the model NAME, beside its base. Repeats.",
        ),
    ]
