"""Streams whose every token is different, so that one lost or repeated cannot go unseen."""

import json
import shutil
from contextlib import ExitStack

from tests.support.clients import (
    CHAT,
    COMPLETIONS,
    chat_body,
    deltas_of,
    finish_reasons_of,
    open_request,
    read_events,
)
from tests.support.processes import text_model_folder
from tests.support.text import encode

TEXT = "".join(f"{n}: 안녕 🎉 " for n in range(25))
TOKENS = encode(TEXT)
COMPLETION = {"model": "replay", "prompt": "Hello", "max_tokens": 1000}


def model_with_another_template(cluster, comment="upgraded", original=None):
    """A model, by default the text model, with one more comment in its chat template."""
    folder = cluster.folder / comment
    original = original or text_model_folder()
    shutil.copytree(original, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config["chat_template"] += f"{{# {comment} #}}"
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


class Stream(ExitStack):
    def __init__(self, router, *, spread=False, **fields):
        """Equal chats keep to one worker. With `spread` it is a completion, for the least busy."""
        super().__init__()
        path, body = (COMPLETIONS, COMPLETION) if spread else (CHAT, chat_body())
        body = body | {"stream": True, "stream_options": {"include_usage": True}} | fields
        self.response = self.enter_context(open_request(router, path, body)).getresponse()
        assert self.response.status == 200, self.response.read()
        self.events = []
        self._arriving = read_events(self.response)

    def read_some_text(self):
        num_deltas = len(deltas_of(self.events))
        while len(deltas_of(self.events)) == num_deltas:
            self.events.append(next(self._arriving))
        return self

    def read_all(self):
        with self:
            self.events += self._arriving
        return self

    @property
    def text(self):
        return "".join(deltas_of(self.events))

    @property
    def num_failovers(self):
        return self.events.count(": failover")

    def assert_whole(self):
        self.read_all()
        assert (self.text, finish_reasons_of(self.events)) == (TEXT, ["stop"]), self.events[-1]
        assert self.events[-2]["usage"]["completion_tokens"] == len(TOKENS)
        assert self.events[-1] == "[DONE]"

    def assert_failed(self, words):
        self.read_all()
        assert words in self.events[-1]["error"]["message"]
        assert not finish_reasons_of(self.events) and TEXT.startswith(self.text)
