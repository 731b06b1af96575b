"""The text model, which never learnt these dialects, is made to write valid calls in them."""

import json
from dataclasses import replace

import jsonschema
import pytest

from tests.engines.client import request
from tests.support.chat_models import WEATHER
from tests.support.conversations import conversation
from tests.support.families import each_published, own_family, published_family
from tests.support.processes import text_model_folder
from tests.text.replies import read
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.text.reply.grammar import write_grammar
from tokenwire_router.text.tokenizer import ModelTokenizer

TOOLS = [{"type": "function", "function": WEATHER}]
QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]


def check_a_forced_call(client, family):
    files = {
        "tokenizer.json": (text_model_folder() / "tokenizer.json").read_bytes(),
        "tokenizer_config.json": json.dumps({"bos_token": "", "eos_token": "<|im_end|>"}).encode(),
        "chat_template.jinja": family.template.encode(),
    }
    tokenizer = ModelTokenizer(files)
    asked = conversation(QUESTION, TOOLS, tool_choice="required", parallel_tool_calls=False)
    prompt = tokenizer.render_chat(asked)
    spec = replace(
        tokenizer.reply_spec(asked, prompt), reasoning="off"
    )  # it would never close a thought
    grammar = pb.Grammar(lark=write_grammar(spec, None, tokenizer.added_token_ids))

    token_ids = client.tokens(request(tokenizer.encode(prompt), 120, grammar=grammar))[0]
    text = tokenizer.decode(token_ids).removesuffix("<|im_end|>")
    reply = read(spec, [text])
    ((name, arguments),) = reply.calls
    assert name == "get_weather" and not reply.content, text
    jsonschema.validate(arguments, WEATHER["parameters"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["glm-4.7"])
def test_with_a_template_of_our_own(client, name):
    check_a_forced_call(client, own_family(name))


@pytest.mark.slow
@each_published(["qwen3-coder", "gemma4", "lfm2.5"])
def test_with_a_published_template(client, name):
    check_a_forced_call(client, published_family(name))
