"""A chat template that is slow on a long conversation, as some published ones are."""

import json
import signal
import time
from contextlib import ExitStack

import psutil
import pytest
from transformers import PreTrainedTokenizerFast

from tests.limits import floods
from tests.limits.support import WORD_ID, active_requests
from tests.support.clients import CHAT, call, chat_body, open_request
from tests.support.processes import Cluster, text_model_folder, wait_until
from tokenwire_router.errors import Failure
from tokenwire_router.runtime import offload
from tokenwire_router.text.prompt.jinja import TemplateRunner

CUBIC = (
    "{% for m in messages %}"
    "{% for a in messages %}{% for b in messages if a['role'] == 'none' %}{% endfor %}{% endfor %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
ENDLESS = 3000  # turns


@pytest.fixture(scope="module")
def slow_worker():
    with Cluster() as cluster:
        (template := cluster.folder / "cubic.jinja").write_text(CUBIC)
        yield cluster.replay_worker([[WORD_ID]], "--chat-template", template, name="slow")


def conversation(num_turns, **fields):
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant")] * (num_turns // 2)
    return chat_body(model="slow", messages=turns, max_tokens=1, **fields)


def is_idle(router):
    process = psutil.Process(router.process.pid)
    before_s = sum(process.cpu_times()[:2])
    time.sleep(0.5)
    return sum(process.cpu_times()[:2]) - before_s < 0.03


@pytest.mark.slow
def test_it_holds_up_no_request_and_ends_with_its_client_or_the_drain(cluster, worker, slow_worker):
    router = cluster.router([worker, slow_worker], "--drain-timeout", 0.2)
    assert call(router, CHAT, conversation(120)).status == 200  # past both of the quick limits

    continued = {"continue_final_message": True, "add_generation_prompt": False}
    with ExitStack() as stack:
        for fields in {}, {}, continued:
            stack.enter_context(open_request(router, CHAT, conversation(ENDLESS, **fields)))
        wait_until(lambda: active_requests(router) == 3)
        assert floods.agent_turn(router) == 200
        assert active_requests(router) >= 3
    wait_until(lambda: is_idle(router), 15)

    with open_request(router, CHAT, conversation(ENDLESS)) as connection:
        wait_until(lambda: active_requests(router) == 1)
        router.signal(signal.SIGTERM)
        assert json.load(connection.getresponse())["error"]["code"] == "shutting_down"
    assert router.process.wait(15) == 0


async def test_it_is_refused_at_its_limit(monkeypatch):
    monkeypatch.setattr(offload, "QUICK_TEMPLATE_CPU_S", 0.01)
    monkeypatch.setattr(offload, "MAX_TEMPLATE_CPU_S", 0.05)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(text_model_folder(), chat_template=CUBIC)
    runner, messages = TemplateRunner(tokenizer), conversation(ENDLESS)["messages"]
    with pytest.raises(Failure, match=r"template takes more than the limit of 0\.05 s"):
        await offload.offload(0, lambda: runner.run(messages, [], {}), "a")
