"""An environment variable has one meaning, whichever command reads it."""

from collections import defaultdict

import click
from click.testing import CliRunner

from tokenwire_router.cli import router, tokenwire
from tokenwire_worker.cli import worker

COMMANDS = {"router": router, "worker": worker, **tokenwire.commands}

# A variable that two kinds of command read is added here only if one value suits them both.
SHARED = {
    ("router", "worker"): {
        *("host", "port", "log_format", "stall_timeout", "drain_timeout", "tool_format"),
        *("link_token", "link_cert", "link_key", "link_ca", "no_auth"),
    },
    ("client", "router"): {"api_key"},
    ("client",): {"url"},
    ("serve", "worker"): {
        *("model", "served_name", "engine", "dtype", "revision", "lora", "gpu_memory_utilization"),
    },
}


def test_commands_share_only_the_variables_that_mean_the_same_to_them():
    readers = defaultdict(set)
    for name, command in COMMANDS.items():
        for flag in command.params:
            if isinstance(flag, click.Option) and flag.allow_from_autoenv:
                readers[flag.name].add(name)

    shared = defaultdict(set)
    for variable, names in readers.items():
        names -= {"serve"} if "router" in names else set()  # it runs a router, with the same flags
        if len(names) > 1:
            kinds = {name if name in ("router", "worker", "serve") else "client" for name in names}
            shared[tuple(sorted(kinds))].add(variable)
    assert shared == SHARED


def test_a_version_in_the_environment_is_not_the_flag():
    result = CliRunner().invoke(tokenwire, ["status", "-h"], env={"TOKENWIRE_VERSION": "0.2.0"})
    assert result.exit_code == 0
