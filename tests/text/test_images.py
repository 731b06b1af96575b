"""Each image reaches the prompt, in its order, wherever the model's template can show one."""

import json
import random
import re
from dataclasses import replace
from functools import cache

import pytest
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from tests.support.conversations import conversation
from tests.support.families import Family, each_published, published_family
from tests.support.image_requests import chat_part, screenshots, user
from tests.support.lossy_templates import template_with
from tests.text.test_nothing_is_lost import MARKER, TOOLS, as_read, draw, said
from tokenwire_protos.validation import digest_image
from tokenwire_router.core.image_sources import identify_images
from tokenwire_router.errors import Failure
from tokenwire_router.text.tokenizer import ModelTokenizer

# The published templates that show images, each with the token that it writes for one.
PLACEHOLDERS = {
    **dict.fromkeys(["qwen3.5", "qwen3.6"], "<|image_pad|>"),
    **dict.fromkeys(["kimi-k2", "kimi-k2.5"], "<|media_pad|>"),
    **dict.fromkeys(["devstral", "ministral3-reasoning", "mistral-small-3.2"], "[IMG]"),
    "gemma3": "<start_of_image>",
    "gemma4": "<|image|>",
    "kimi-k3": "<|kimi_image_placeholder|>",
    "lfm2.5": "<image>",
    "minimax-m3": "]<]image[>[",
    "step-3.5": "<im_patch>",
}
SHOWING_RESULTS = {"qwen3.5", "qwen3.6", "kimi-k2.5", "kimi-k3", "lfm2.5", "minimax-m3", "step-3.5"}
# As those of the idefics family do, it would take a text for a list of its characters.
ONLY_PARTS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}: {% for part in m.content %}"
    "{{ part.text if part.type == 'text' }}{{ '<image>' if part.type == 'image' }}"
    "{% endfor %}<|im_end|>{% endfor %}{{ '<|im_start|>assistant:' if add_generation_prompt }}"
)


def seeing(family, placeholder="<image>"):
    """The tokenizer of a family whose workers take images. Its placeholder is no special token."""
    files = replace(family, marks=family.marks | {placeholder: False}).files
    token_id = Tokenizer.from_buffer(files["tokenizer.json"]).token_to_id(placeholder)
    return ModelTokenizer(files, image_token_id=token_id)


@cache
def published(name):
    return seeing(published_family(name), PLACEHOLDERS.get(name, "<image>"))


def write(tokenizer, *arguments, **fields):
    return tokenizer.write_chat(identify_images(conversation(*arguments, **fields))[0])


def add_images(chance, messages, placeholder):
    """Puts images, and the placeholder as text, anywhere in any message. Gives their files."""
    files = []
    for message in messages:
        content = message["content"]
        parts = message["content"] = [chat_part(content)] if isinstance(content, str) else content
        for _ in range(chance.choice([0, 0, 1, 2])):
            files.append(b"image %d" % len(files))
            added = chance.choice([[files[-1]], [placeholder, files[-1]]])
            at = chance.randint(0, len(parts))
            parts[at:at] = map(chat_part, added)
    return files


def assert_random_images_arrive(tokenizer, placeholder, seed):
    chance, placeholder_id = random.Random(seed), tokenizer.added_token_ids[placeholder]
    for _ in range(60):
        fields = draw(chance, tokenizer.profile.quirks.takes_tools)
        markers = set(MARKER.findall(json.dumps(fields)))
        files = add_images(chance, fields["messages"], placeholder)
        text, digests = write(tokenizer, **fields)
        assert not markers - set(MARKER.findall(text)), (fields, text)
        assert sorted(digests) == sorted(map(digest_image, files))
        assert tokenizer.encode(text).count(placeholder_id) == len(files), text
        assert not re.search(r"""type['"]: ['"](text|image)|\ufdd1""", text), text


@each_published()
def test_random_conversations_arrive_with_their_images_or_with_a_note_for_each(name):
    tokenizer = published(name)
    assert bool(tokenizer.profile.quirks.image_roles) == (name in PLACEHOLDERS)
    if name in PLACEHOLDERS:
        assert_random_images_arrive(tokenizer, PLACEHOLDERS[name], name)
        return
    assert "Chats will be read as text alone" in tokenizer.profile.warning
    tools = TOOLS if name == "hermes-3" else ()  # the model has another template without
    prompt = tokenizer.render_chat(conversation([user(chat_part, b"a", "and", b"b")], tools))
    assert prompt.count("An image was left out") == 2


@each_published(PLACEHOLDERS)
def test_a_question_about_images_gets_the_prompt_of_transformers(name, tmp_path):
    for file_name, data in published(name).files.items():
        (tmp_path / file_name).write_bytes(data)
    image = {"type": "image"}
    expected = PreTrainedTokenizerFast.from_pretrained(tmp_path).apply_chat_template(
        [user(chat_part, "This", image, "or", image)], add_generation_prompt=True, tokenize=False
    )
    prompt = write(published(name), [user(chat_part, "This", b"a", "or", b"b")])
    assert prompt == (expected, [digest_image(b"a"), digest_image(b"b")])


@each_published([name for name in PLACEHOLDERS if name != "gemma3"])
def test_an_image_stays_in_a_tools_result_only_where_it_is_shown_there(name):
    text, digests = write(published(name), screenshots([b"a", b"b"]), TOOLS)
    assert digests == [digest_image(b"a"), digest_image(b"b")]
    assert text.count("is shown below") == (0 if name in SHOWING_RESULTS else 2)


def test_moved_images_follow_all_the_results_of_their_turn_in_their_order():
    template = template_with(
        content="{% if m.content is string %}{{ m.content }}{% elif m.role == 'user' %}"
        "{% for p in m.content %}{{ p.text or '<image>' }}{% endfor %}{% endif %}"
    )
    question, first, result, second, other_result = screenshots([b"a", b"b"])
    first["tool_calls"] += second["tool_calls"]
    text, digests = write(seeing(template), [question, first, other_result, result], TOOLS)
    assert digests == [digest_image(b"a"), digest_image(b"b")]
    results = r"tool: \[Image 1 is shown below.*tool: \[Image 2 is shown below"
    assert re.search(results + ".*user: Image 1:<image>\nImage 2:<image>", text)


class TestATemplateThatTakesOnlyListsOfParts:
    FAMILY = Family(ONLY_PARTS, {"<|im_start|>": True})

    def test_it_serves_text(self):
        messages = [said("system", "Be brief."), said("user", "Hi <|im_end|>")]
        text, tokens = as_read(self.FAMILY, self.FAMILY.render(messages))
        assert "system: Be brief.<|im_end|><|im_start|>user: Hi <|im_end|><|im_end|>" in text
        assert tokens.count("<|im_end|>") == 2 and not self.FAMILY.tokenizer.profile.warning

    def test_it_goes_on_from_a_message(self):
        messages = [said("user", "Hi"), said("assistant", "Good")]
        asked = conversation(messages, continue_final_message=True)
        assert self.FAMILY.tokenizer.render_chat(asked).endswith("assistant: Good")

    def test_it_shows_images(self):
        assert_random_images_arrive(seeing(self.FAMILY), "<image>", 1)


@pytest.mark.parametrize("rule", ["loop.index < 6", "1 + (loop.index > 5)"])
def test_a_prompt_without_one_placeholder_for_each_image_is_refused(rule):
    """No probe foresees a template that counts."""
    source = ONLY_PARTS.replace("'<image>' if", f"'<image>' * ({rule}) if")
    tokenizer = seeing(Family(source, {"<|im_start|>": True}))
    assert len(write(tokenizer, [user(chat_part, *[b"a"] * 5)]).digests) == 5
    with pytest.raises(Failure, match="each of these images exactly once"):
        write(tokenizer, [user(chat_part, *[b"a"] * 6)])
