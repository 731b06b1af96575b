"""A model whose replies the router cannot read back serves completions, and refuses chat aloud."""

import json

import pytest

from tests.support.chat_models import CHAT_MODELS
from tests.support.clients import CHAT, RESPONSES, call
from tests.support.replies import END_OF_TURN

THOUGHT_LAST = (
    "{% for m in messages %}<|im_start|>{{ m.role }} {{ m.content }}"
    "{% if m.reasoning_content %}<why>{{ m.reasoning_content }}</why>{% endif %}<|im_end|>"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant {% endif %}"
)


@pytest.mark.slow
def test_chat_is_refused_by_name_and_completions_are_served(cluster):
    model = CHAT_MODELS["llama3"]
    folder = model.write(cluster.folder / "model")
    (template := cluster.folder / "odd.jinja").write_text(THOUGHT_LAST)
    sequences = [[*model.encode("Yes."), END_OF_TURN]]
    (replay := cluster.folder / "replay.json").write_text(json.dumps({"sequences": sequences}))
    flags = ("--served-name", "odd", "--engine", "replay", "--replay", replay)
    router = cluster.router([cluster.worker(folder, "--chat-template", template, *flags)])

    assert "odd: Chat will be refused" in router.log
    messages = [{"role": "user", "content": "Hi"}]
    for path, body in [
        (CHAT, {"messages": messages}),
        (RESPONSES, {"input": "Hi"}),
        ("/v1/messages", {"messages": messages, "max_tokens": 9}),
    ]:
        reply = call(router, path, {"model": "odd"} | body)
        assert reply.status == 400 and "'odd' cannot chat" in reply.json()["error"]["message"]
    completion = call(router, "/v1/completions", {"model": "odd", "prompt": "Hi"})
    assert completion.json()["choices"][0]["text"] == "Yes."
