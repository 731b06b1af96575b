import logging
import random
from types import SimpleNamespace

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers, processors

from tests.support.text import SAMPLE, byte_level_tokenizer
from tokenwire_router.text.prompt import encoder as encoder_module
from tokenwire_router.text.prompt.encoder import Encoder

QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PARTS = [
    *SAMPLE.split(),
    *" \t\n\0\x04\x85\xa0\u2028\u0301'.1²ſ",
    *["  ", "\r\n", "'s", "'LL", "2345", "=" * 70, "<|", "<|im_end|>", "<think>", "<mask>"],
]


def copy_of(tokenizer):
    return Tokenizer.from_str(tokenizer.to_str())


def as_published(tokenizer):
    pass


def laid_out_like_qwen(tokenizer):
    tokenizer.normalizer = normalizers.NFC()
    words = pre_tokenizers.Split(Regex(QWEN_WORDS), "isolated")
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, to_bytes])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])


def with_an_opening_token(tokenizer):
    opening = [("<|im_start|>", 1)]
    tokenizer.post_processor = processors.TemplateProcessing("<|im_start|> $A", None, opening)
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True, rstrip=True)])


def with_a_step_that_fastokens_lacks(tokenizer):
    steps = [pre_tokenizers.UnicodeScripts(), tokenizer.pre_tokenizer]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)


@pytest.mark.parametrize(
    ("change", "is_fast"),
    [
        (as_published, True),
        (laid_out_like_qwen, True),
        (with_an_opening_token, True),
        (with_a_step_that_fastokens_lacks, False),
    ],
)
def test_any_text_gets_the_ids_that_tokenizers_gives(change, is_fast):
    reference = copy_of(byte_level_tokenizer())
    change(reference)
    encoder = Encoder(copy_of(reference), is_byte_level=True)
    assert encoder.is_fast == is_fast

    choices = random.Random(0)
    texts = ["".join(choices.choices(PARTS, k=choices.randrange(20))) for _ in range(2000)]
    for number, text in enumerate([*texts, "".join(texts)]):
        adds = number % 2 == 0
        assert encoder.encode(text, adds) == reference.encode(text, add_special_tokens=adds).ids


def test_a_text_that_fastokens_gives_up_on_is_still_encoded():
    text = " " * 1_000_000 + "x"
    encoder = Encoder(copy_of(byte_level_tokenizer()), is_byte_level=True)
    assert encoder.encode(text) == byte_level_tokenizer().encode(text).ids


def test_a_twin_that_gives_other_ids_is_not_used(monkeypatch, caplog):
    other = copy_of(byte_level_tokenizer())
    other.normalizer = normalizers.NFC()
    twin = encoder_module.fastokens.Tokenizer.from_json_str(other.to_str())
    loader = SimpleNamespace(from_json_str=lambda _: twin)
    monkeypatch.setattr(encoder_module.fastokens, "Tokenizer", loader)
    with caplog.at_level(logging.INFO):
        encoder = Encoder(copy_of(byte_level_tokenizer()), is_byte_level=True)
    assert encoder.encode("e\u0301") == byte_level_tokenizer().encode("e\u0301").ids
    assert "other IDs" in caplog.text
