"""How sentences are joined and cut into segments."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.speech.preprocess.reading import build
from tokenwire_router.speech.preprocess.segments import SegmentBuilder, SegmentJoiner
from tokenwire_router.speech.preprocess.sentences import SentenceSplitter

TAGS = ("<sad>", "<happy>")
CLAUSE = "When the long winter had at last come to its bitter end,"


def segments(*parts, max_length=300):
    splitter = SentenceSplitter(max_length, TAGS, cuts_first_clause=True)
    builder, joiner = SegmentBuilder(normalize=False, tags=TAGS), SegmentJoiner()
    sentences = [
        *(sentence for part in parts for sentence in splitter.feed(part)),
        *splitter.finish(),
    ]
    joined = [segment for built in build(builder, sentences) for segment in joiner.feed(built)]
    return joined + joiner.finish()


@pytest.mark.parametrize(
    "expected",
    [
        ["Hi.", "OK. Yes. No.", "Well. That is all.", "Bye."],
        [CLAUSE, "we went out.", f"{CLAUSE} we did so again."],
        [f"{CLAUSE} Bob."],
        [f"{CLAUSE[:-1]} on May 5, 2027, we all went out."],
        ["Well, a short clause stays with its sentence."],
        ["It has gone. <sad>", "It is back! <happy>", "That is all."],
    ],
)
def test_short_sentences_are_joined_and_a_long_first_one_is_cut(expected):
    assert [segment.words for segment in segments(" ".join(expected))] == expected


def test_chinese_is_joined_with_no_space():
    assert [segment.words for segment in segments("你好。好。是的。")] == ["你好。", "好。是的。"]


def test_nothing_is_joined_across_a_pause():
    said = [(segment.words, segment.pause_s) for segment in segments("Hi. OK.\n\nYes. No.")]
    assert said == [("Hi.", 0), ("OK.", 0), ("Yes. No.", 0.7)]


def test_the_first_clause_is_released_before_its_sentence_ends():
    assert list(SentenceSplitter(cuts_first_clause=True).feed(f"{CLAUSE} we all went")) == [CLAUSE]


def test_a_model_may_ask_for_shorter_segments():
    assert max(len(segment.words) for segment in segments("word " * 100, max_length=120)) == 119


BITS = [
    CLAUSE,
    "OK.",
    "。",
    "，",
    "好",
    "<sad>",
    "<",
    " ",
    " ",
    "\n",
    "5",
    ",",
    "🙂.",
    "we all go",
    "!",
]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(BITS), max_size=25).map("".join), st.sampled_from([120, 300]))
def test_segments_do_not_depend_on_how_the_text_arrives(text, max_length):
    whole = segments(text, max_length=max_length)
    assert segments(*text, max_length=max_length) == whole
    assert all(segment.text in text for segment in whole)
