"""Fresh virtual environments, for tests that install the project as a user does."""

import os
import subprocess
import tomllib
import venv
from pathlib import Path

from tests.support.processes import program

ROOT = Path(__file__).parents[2]
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def run(*command, env=None, **options):
    """The standard output of a command that must succeed."""
    command = [str(part) for part in command]
    env = os.environ | (env or {})
    result = subprocess.run(command, env=env, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}{result.stderr}"
    return result.stdout


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.programs = folder / "bin"

    def pip_install(self, *arguments, **options):
        pip = [program("pip"), "--python", self.programs / "python"]
        run(*pip, "install", "--no-compile", *arguments, **options)
