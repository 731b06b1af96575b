"""Runs the examples in the docs, as they stand there."""

import re
import subprocess
import sys
from pathlib import Path

from tests.support.clients import grpc_address

DOCS = Path(__file__).parents[2] / "docs"


def run_example(router, folder, page, language, index=0):
    example = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[index]
    example = example.replace("127.0.0.1:50050", grpc_address(router))
    example = example.replace("http://127.0.0.1:8000", router.address)
    interpreter = sys.executable if language == "python" else language
    return subprocess.check_output([interpreter, "-c", example], cwd=folder, text=True, timeout=60)
