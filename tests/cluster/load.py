"""The files that replay workers and `traffic.py` share, and a check of the traffic's report."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.text import byte_fallback_tokenizer, write_model

KINDS = {f"{p} {length}" for p in ("Http", "Grpc", "Realtime") for length in ("short", "long")}


def write_files(folder, long_s, step_s):
    """Writes a model that fits a ConfigMap, `replay.json`, `replies.json` and `traffic.py`."""
    tokenizer = byte_fallback_tokenizer()
    write_model(folder, tokenizer)
    counting = ",".join(map(str, range(1000)))
    texts = {"short": "ok.", "long": counting[: round(long_s / step_s)]}
    replies = {
        length: {"seed": seed, "text": text, "token_ids": [*map(tokenizer.token_to_id, text)]}
        for seed, (length, text) in enumerate(texts.items())
    }
    script = {"sequences": [reply["token_ids"] for reply in replies.values()], "step_s": step_s}
    (folder / "replay.json").write_text(json.dumps(script))
    (folder / "replies.json").write_text(json.dumps(replies))
    shutil.copy(Path(__file__).with_name("traffic.py"), folder)
    return folder


@contextmanager
def nothing_is_lost(command):
    """Runs `traffic.py` by `command` for the length of the block. Every request must succeed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([str(part) for part in command], **pipes) as traffic:
        try:
            assert traffic.stdout.readline() == "started\n"
            yield
            output, _ = traffic.communicate(timeout=240)
        finally:
            traffic.kill()
    print(output)
    report = json.loads(output)
    assert not report["failures"], report["failures"]
    assert set(report["served"]) == KINDS, report["served"]
