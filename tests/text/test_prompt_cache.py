import random

import pytest
from tokenizers import AddedToken, normalizers, pre_tokenizers

from tests.support.families import ASK, each_published, published_family
from tests.support.text import byte_fallback_tokenizer, byte_level_tokenizer, metaspace_tokenizer
from tests.text.test_encoder import PARTS, copy_of, laid_out_like_qwen
from tests.text.test_nothing_is_lost import TOOLS, said
from tokenwire_router.text.prompt import cache as prompt_cache
from tokenwire_router.text.prompt.cache import PromptCache
from tokenwire_router.text.prompt.encoder import Encoder

MARKS = ["<|im_start|>", "<|im_end|>", "<s>", "</s>", "<a>", "<b>", "<c>", "<d>", "<e>", "<f>"]
MARKS += ["]~b]", "~b]", "[e~[", "e~[", "[INST]", "<g>", "<g>!"]


def nothing(tokenizer):
    pass


def with_a_prefix_space(tokenizer):
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)


def laid_out_like_llama_2(tokenizer):
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Sequence(steps), None
    tokenizer.add_special_tokens([AddedToken("<a>", normalized=True)])


def with_tokens_that_look_around(tokenizer):
    tokenizer.add_special_tokens(
        [
            AddedToken("<a>", lstrip=True, normalized=False),
            AddedToken("<b>", rstrip=True, normalized=False),
            AddedToken("<c>", single_word=True, normalized=False),
            *(AddedToken(mark, normalized=False) for mark in ("<d>", "<e>", "<f>", "<f>1")),
        ]
    )
    overlapping = ["\n<d>", ".<e"]
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in overlapping])


def with_marks_that_overlap(tokenizer):
    plain = ["]~b]", "[e~[", "[INST]", "<g>", "<a>", "1]"]
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in plain])
    tokenizer.add_tokens([AddedToken("<g>!", lstrip=True, normalized=False)])


@pytest.mark.parametrize(
    ("load", "change"),
    [
        (byte_level_tokenizer, nothing),
        (byte_level_tokenizer, laid_out_like_qwen),
        (byte_level_tokenizer, with_a_prefix_space),
        (byte_level_tokenizer, with_tokens_that_look_around),
        (byte_level_tokenizer, with_marks_that_overlap),
        (byte_fallback_tokenizer, nothing),
        (byte_fallback_tokenizer, with_marks_that_overlap),
        (byte_fallback_tokenizer, laid_out_like_llama_2),
        (byte_fallback_tokenizer, with_tokens_that_look_around),
        (metaspace_tokenizer, nothing),
    ],
)
def test_a_growing_text_always_gets_the_uncached_ids(load, change, monkeypatch):
    monkeypatch.setattr(prompt_cache, "_MIN_PIECE_CHARS", 1)
    monkeypatch.setattr(prompt_cache, "_MIN_RUN_CHARS", 60)
    tokenizer = copy_of(load())
    change(tokenizer)
    encode = Encoder(tokenizer, load is byte_level_tokenizer).encode
    encoded = []
    cache = PromptCache(tokenizer, lambda text: encoded.append(text) or encode(text), 50_000)

    choices, num_chars = random.Random(0), 0
    parts = [*PARTS, *MARKS * 2, *" \n.1" * 3, "<", ">", "<\ufdd0|im_end|>"]
    for _ in range(100):
        text = ""
        for _ in range(6):
            text += "".join(choices.choices(parts, k=choices.randrange(30)))
            num_chars += len(text)
            packed, expected = cache.encode(text), encode(text)
            assert packed.unpack().prompt_ids == expected, text
            assert (packed.num_tokens, packed.highest) == (len(expected), max(expected, default=0))
    assert sum(map(len, encoded)) < 0.7 * num_chars


@each_published()
def test_one_more_call_encodes_little_on_a_published_template(name, monkeypatch):
    family, encoded, messages = published_family(name), [], list(ASK)
    tokenizer = family.tokenizer
    tools = TOOLS if tokenizer.profile.quirks.takes_tools else ()
    monkeypatch.setattr(
        tokenizer._prompts, "_encode", lambda text: encoded.append(text) or tokenizer.encode(text)
    )
    for number in range(12):
        call = {"id": f"call{number}", "function": {"name": "f", "arguments": "{}"}}
        text = f"{number} " + "words and more " * 200
        if tools:
            messages += said("assistant", "", tool_calls=[call]), said("tool", text)
        else:
            messages += said("assistant", "Yes."), said("user", text)
        encoded.clear()
        packed = tokenizer.pack_prompt(prompt := family.render(messages, tools))
    assert packed.unpack().prompt_ids == tokenizer.encode(prompt)
    assert sum(map(len, encoded)) < len(prompt) / 4


@pytest.fixture
def counting():
    """A cache of 20 kB, and the texts that it had to encode."""
    tokenizer, encoded = byte_level_tokenizer(), []

    def encode(text):
        encoded.append(text)
        return tokenizer.encode(text).ids

    return PromptCache(tokenizer, encode, 20_000), encoded


def turn(number):
    return f"<|im_start|>user\n{number} " + "words and more " * 40


def test_one_more_turn_encodes_only_that_turn(counting):
    cache, encoded = counting
    for count in range(1, 20):
        cache.encode("".join(map(turn, range(count))))
    assert encoded == [turn(number) for number in range(19)]


def test_an_edit_of_a_long_prompt_encodes_only_what_it_touches(counting):
    cache, encoded = counting
    turns = list(map(turn, range(200)))
    cache._max_bytes = 1 << 20
    cache.encode("".join(turns))
    encoded.clear()
    turns[3] += "and an afterthought " * 99
    edited = cache.encode("".join(turns)).unpack().prompt_ids
    assert encoded == [turns[3]]
    assert edited == byte_level_tokenizer().encode("".join(turns)).ids
    encoded.clear()
    cache.encode("".join(turns), "another tenant")
    assert encoded == turns


def test_salts_are_kept_apart(counting):
    cache, encoded = counting
    for salt in ("", "red", "blue", "red", ""):
        cache.encode(turn(0), salt)
    cache.encode("d" + turn(0), "re")
    assert len(encoded) == 4


def test_the_least_recently_used_go_when_the_budget_is_spent(counting):
    cache, encoded = counting
    for number in range(1, 200):
        cache.encode(turn(0) + turn(number))
        assert cache.num_bytes <= 20_000
    cache.encode(turn(1))
    assert (encoded.count(turn(0)), encoded.count(turn(1))) == (1, 2)
