"""The `tokenwire-worker` command."""

import os
import signal
import sys
import threading
from dataclasses import fields
from pathlib import Path
from typing import Any

import click
import uvloop
from click.core import ParameterSource

from tokenwire_common.commands import (
    CONTEXT_SETTINGS,
    PORT,
    CommaSeparated,
    PortOption,
    Seconds,
    StartupError,
    model_flags,
    stop_on_signals,
    version_flag,
)
from tokenwire_common.logs import LOG_FORMAT_FLAG, start_logging
from tokenwire_common.security import NO_AUTH_FLAG, LinkSecurity, check_may_be_open
from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.engines import load_engine
from tokenwire_worker.engines.base import EngineSettings
from tokenwire_worker.families import SPEECH_STYLES, Family, SpeechHints
from tokenwire_worker.server import ServerSettings, WorkerServer, check_port
from tokenwire_worker.tokenizer_files import with_overrides


@click.command(
    context_settings=CONTEXT_SETTINGS,
    params=[*model_flags(), *LinkSecurity.flags(), NO_AUTH_FLAG, LOG_FORMAT_FLAG],
)
@click.option("--model", required=True, help="A Hugging Face name or a folder.")
@click.option(
    "--served-name",
    type=CommaSeparated(),
    multiple=True,
    help="The name that clients ask for. Repeats, to add aliases.  [default: --model]",
)
@click.option(
    "--chat-template",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A Jinja file to use in place of the model's chat templates.",
)
@click.option(
    "--tool-format",
    metavar="NAME",
    help="The dialect of this model's tool calls.  [default: as the router has it]",
)
@click.option(
    "--speech-style",
    type=click.Choice(SPEECH_STYLES),
    help="The prompt of a model of the Orpheus family, where its files do not tell.",
)
@click.option(
    "--voice",
    type=CommaSeparated(),
    multiple=True,
    metavar="NAME",
    help="A voice that such a model was trained on. Repeats.  [default: its style's]",
)
@click.option("--replay", type=click.Path(path_type=Path), help="The replay engine's JSON file.")
@click.option(
    "--device",
    type=click.Choice(["cpu", "cuda", "mps"]),
    help="Where the transformers engine runs.  [default: a GPU if there is one]",
)
@click.option(
    "--gpu-memory-utilization",
    type=click.FloatRange(0, 1, min_open=True),
    default=EngineSettings.gpu_memory_utilization,
    help="The share of the GPU's memory for the weights and the attention cache.",
)
@click.option(
    "--cache-gib",
    type=click.FloatRange(0, 1e6, min_open=True),
    help="The attention cache's size.  [default: the rest of the GPU share; up to 4 on a CPU]",
)
@click.option("--trust-remote-code", is_flag=True, help="Run Python code that the model ships.")
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", cls=PortOption, type=PORT, default=50051, help="0 picks a free one.")
@click.option("--metrics-port", cls=PortOption, type=PORT, help="Serve Prometheus metrics.")
@click.option(
    "--stall-timeout",
    type=Seconds(),
    default=120,
    help="Turn unhealthy when the engine holds work and makes no step for this long.",
)
@click.option(
    "--drain-timeout",
    type=Seconds(allow_zero=True),
    default=25,
    help="After SIGTERM, hand back the requests that have not finished in this time.",
)
@click.option("--exit-with-stdin", is_flag=True, hidden=True, allow_from_autoenv=False)
@click.argument("vllm_arguments", nargs=-1, metavar="[-- VLLM_ARGUMENTS]")
@version_flag
def worker(model: str, served_name: tuple[str, ...], exit_with_stdin: bool, **flags: Any) -> None:
    """Run a model, and stream its token IDs over gRPC.

    Each flag is also an environment variable: --served-name is TOKENWIRE_SERVED_NAME.
    What follows -- goes to vLLM, such as --tensor-parallel-size 2.
    """
    stop_on_signals()
    start_logging("tokenwire_worker", flags.pop("log_format"))
    if exit_with_stdin:
        threading.Thread(target=_stop_when_stdin_closes, daemon=True).start()
    link = flags["link"] = LinkSecurity.take_from(flags)
    no_auth = flags.pop("no_auth")
    if not (link.token or link.peer_ca):
        check_may_be_open(flags["host"], no_auth, "--link-token or --link-ca")
    server_settings = ServerSettings(**{f.name: flags.pop(f.name) for f in fields(ServerSettings)})
    revision, adapter_folders = flags.pop("revision"), flags.pop("lora")
    overrides = flags.pop("chat_template"), flags.pop("tool_format")
    hints = SpeechHints(flags.pop("speech_style"), flags.pop("voice"))
    engine_settings = EngineSettings(**flags)

    check_port(server_settings)
    checkpoint = Checkpoint(model, served_name, engine_settings.trust_remote_code, revision, hints)
    _refuse_unused_hints(hints, checkpoint.family)
    checkpoint.tokenizer_files = with_overrides(checkpoint.tokenizer_files, *overrides)
    for name, folder in adapter_folders.items():
        checkpoint.add_adapter(name, folder)
    engine = load_engine(checkpoint, engine_settings)

    async def serve() -> int:
        await engine.start()
        return await WorkerServer(engine, checkpoint.tokenizer_files, server_settings).serve()

    sys.exit(uvloop.run(serve()))


def _refuse_unused_hints(hints: SpeechHints, family: Family) -> None:
    """Refuses a --speech-style or --voice that does not fit the model.

    Only the command line counts, since a variable may be meant for another worker.
    """

    def is_on_command_line(flag: str) -> bool:
        return click.get_current_context().get_parameter_source(flag) is ParameterSource.COMMANDLINE

    found = f"is {family.speech_style}" if family.speech_style else "is not of the Orpheus family"
    if is_on_command_line("speech_style") and hints.style != family.speech_style:
        raise StartupError(f"--speech-style {hints.style} does not fit this model, which {found}.")
    if is_on_command_line("voice") and not family.voices:
        raise StartupError(f"--voice names no voice of this model, which {found}.")


def _stop_when_stdin_closes() -> None:
    """Sends SIGTERM when stdin closes, so that workers end even if `tokenwire serve` is killed."""
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
