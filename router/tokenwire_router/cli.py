"""The `tokenwire` and `tokenwire-router` commands. Slow imports wait, so `--help` is quick."""

import os
import secrets
from typing import Any

import click
import uvloop

from tokenwire_common.commands import (
    CONTEXT_SETTINGS,
    CommaSeparated,
    model_flags,
    stop_on_signals,
    version_flag,
)
from tokenwire_common.logs import start_logging
from tokenwire_common.security import LinkSecurity
from tokenwire_router.commands.flags import make_settings, router_flags
from tokenwire_router.commands.say import say
from tokenwire_router.commands.status import status
from tokenwire_router.commands.transcribe import transcribe
from tokenwire_router.commands.voices import voices

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The worker's flags that `tokenwire serve` lacks. Its workers read them from the environment.
WORKER_ONLY_FLAGS = (
    "--cache-gib",
    "--chat-template",
    "--device",
    "--metrics-port",
    "--replay",
    "--speech-style",
    "--trust-remote-code",
    "--voice",
)


class _ServeCommand(click.Command):
    """A command that says where a flag of the worker's, or of vLLM's, belongs."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            flag = error.option_name
            if flag in WORKER_ONLY_FLAGS:
                variable = "TOKENWIRE_" + flag[2:].replace("-", "_").upper()
                message = f"{flag} is a worker's flag, so set the variable {variable} instead."
            else:
                message = f"{error.format_message()} vLLM's engine arguments go after '--'."
            raise click.UsageError(message, ctx) from None


@click.command(context_settings=CONTEXT_SETTINGS, params=router_flags() + LinkSecurity.flags())
@click.option(
    "--worker",
    type=CommaSeparated(),
    metavar="HOST:PORT",
    multiple=True,
    required=True,
    help="A worker, or a name that resolves to several. Repeats.",
)
@version_flag
def router(worker: tuple[str, ...], **flags: Any) -> None:
    """Serve the OpenAI API in front of workers.

    Each flag is also an environment variable: --batch-size is TOKENWIRE_BATCH_SIZE.
    """
    stop_on_signals()
    _configure_libraries()
    from tokenwire_router.commands.server import run_router
    from tokenwire_router.fleet.discovery import Target

    try:
        targets = [Target.parse(address) for address in worker]
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--worker") from None
    start_logging("tokenwire_router", flags.pop("log_format"))
    link = LinkSecurity.take_from(flags)
    uvloop.run(run_router(make_settings(flags, link), targets))


@click.group(context_settings=CONTEXT_SETTINGS, commands=[say, status, transcribe, voices])
@version_flag
def tokenwire() -> None:
    """OpenAI-compatible text and speech from your own models."""


@tokenwire.command(
    cls=_ServeCommand, context_settings=CONTEXT_SETTINGS, params=router_flags() + model_flags()
)
@click.option(
    "--model",
    type=CommaSeparated(),
    multiple=True,
    default=[DEFAULT_MODEL],
    help="A Hugging Face name or a folder. Repeats.",
)
@click.option(
    "--served-name",
    type=CommaSeparated(),
    multiple=True,
    help="The name that clients ask for. Repeats, to add aliases.  [default: --model]",
)
@click.option(
    "--gpu-memory-utilization",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.9,
    help="The share of the GPU's memory to divide among the workers and codecs.",
)
@click.argument("vllm_arguments", nargs=-1, metavar="[-- VLLM_ARGUMENTS]")
def serve(
    model: tuple[str, ...],
    served_name: tuple[str, ...],
    vllm_arguments: tuple[str, ...],
    engine: str,
    dtype: str,
    revision: str | None,
    lora: dict[str, str],
    gpu_memory_utilization: float,
    **flags: Any,
) -> None:
    """Run a router, and a local worker for each model.

    Each flag is also an environment variable: --batch-size is TOKENWIRE_BATCH_SIZE. The workers
    see the same environment, so their own flags can be given that way. What follows -- goes to
    vLLM, such as --max-model-len 32768.
    """
    stop_on_signals()
    _configure_libraries()
    from tokenwire_router.commands.local import run_locally, share_of_gpu

    log_format = flags.pop("log_format")
    start_logging("tokenwire_router", log_format)
    # Otherwise any local user could pass by the router's keys, and call the workers.
    link = LinkSecurity(token=secrets.token_hex())
    settings, models = make_settings(flags, link), list(dict.fromkeys(model))
    for flag, value in {
        "--revision": revision,
        "--served-name": served_name,
        "--lora": lora,
    }.items():
        if value and len(models) > 1:
            raise click.UsageError(f"{flag} belongs to one model, so it needs a single --model.")
    share = share_of_gpu(models, gpu_memory_utilization, revision)
    worker_flags = ["--engine", engine, "--dtype", dtype, f"--revision={revision or ''}"]
    worker_flags += ["--gpu-memory-utilization", str(share), "--log-format", log_format]
    worker_flags.append("--tool-format=")  # or else its variable would win over the router's flag
    worker_flags += [f"--lora={name}={folder}" for name, folder in lora.items()]
    worker_flags += [*(f"--served-name={name}" for name in served_name), "--", *vllm_arguments]
    uvloop.run(run_locally(settings, models, worker_flags))


def _configure_libraries() -> None:
    """Sets the environment variables that libraries read as they are imported."""
    # Without this, transformers warns that torch is missing, as it should be here.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    # Prompts are encoded one at a time, so a pool of threads would only spin.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
