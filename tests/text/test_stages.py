"""Whatever the tokens, their grouping and the batch settings, the text is the one-shot decode's."""

from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.text import (
    SAMPLE,
    byte_fallback_tokenizer,
    byte_level_tokenizer,
    cut_at_first_stop,
    encode,
    metaspace_tokenizer,
)
from tokenwire_router.text.reply.detokenizer import Vocabulary
from tokenwire_router.text.reply.spec import PLAIN_TEXT
from tokenwire_router.text.reply.stops import StopMatcher
from tokenwire_router.text.reply.token_reader import TokenReader, TokenTables

each_tokenizer = pytest.mark.parametrize(
    "load", [byte_level_tokenizer, byte_fallback_tokenizer, metaspace_tokenizer]
)


@cache
def vocabulary_of(load):
    return Vocabulary(load())


def token_sequences(tokenizer):
    """Runs of real text, cut anywhere, among stray bytes, special tokens and unknown IDs."""
    real = tokenizer.encode(SAMPLE).ids
    runs = st.tuples(st.integers(0, len(real)), st.integers(1, 12))
    strays = st.integers(0, 300) | st.integers(0, tokenizer.get_vocab_size() + 5)
    parts = runs.map(lambda run: real[run[0] : run[0] + run[1]]) | st.lists(strays, max_size=5)
    return st.lists(parts, max_size=8).map(lambda lists: [n for part in lists for n in part])


def stop_strings(text):
    inside = st.tuples(st.integers(0, len(text)), st.integers(1, 6), st.sampled_from(["", "", "x"]))
    stops = inside.map(lambda cut: text[cut[0] : cut[0] + cut[1]] + cut[2])
    return st.lists(stops.filter(bool), max_size=3)


def new_reader(load, stops=(), after_text=False):
    detokenizer = vocabulary_of(load).detokenizer(after_text=after_text)
    return TokenReader(detokenizer, PLAIN_TEXT, TokenTables({}, "", {}, frozenset()), stops)


def pieces_of(reader, token_ids):
    return [text for n in token_ids if not reader.stop_string for text in reader.feed(n)]


def last_pieces(reader):
    return reader.finish(False, "", owes_answer=False)


@pytest.mark.slow
@each_tokenizer
@settings(max_examples=300)
@given(data=st.data())
def test_joined_deltas_equal_a_one_shot_decode_cut_at_the_first_stop(load, data):
    token_ids = data.draw(token_sequences(load()))
    one_shot = load().decode(token_ids)
    stops = data.draw(stop_strings(one_shot))
    reader = new_reader(load, stops)

    deltas, rest = [], token_ids
    while rest and not reader.stop_string:
        count = data.draw(st.integers(0, 6))
        deltas += pieces_of(reader, rest[:count])
        rest = rest[count:]
    deltas += last_pieces(reader)

    assert "".join(deltas) == cut_at_first_stop(one_shot, stops)
    assert bool(reader.stop_string) == any(stop in one_shot for stop in stops)
    assert all(deltas)


@each_tokenizer
@given(data=st.data())
def test_a_completion_reads_on_from_its_prompt(load, data):
    tokenizer = load()
    prompt_ids = tokenizer.encode("good morning").ids
    token_ids = data.draw(token_sequences(tokenizer))
    reader = new_reader(load, after_text=True)

    text = "".join(pieces_of(reader, token_ids) + last_pieces(reader))

    assert "good morning" + text == tokenizer.decode(prompt_ids + token_ids)


@given(
    st.lists(st.text("ab", max_size=3), max_size=10),
    st.lists(st.text("ab", min_size=1, max_size=5), min_size=1, max_size=3),
)
@settings(max_examples=500)
def test_overlapping_stop_strings_cut_at_the_earliest_start(pieces, stops):
    matcher, sent = StopMatcher(stops), ""
    for piece in pieces:
        if not matcher.matched:
            sent += matcher.feed(piece)
    sent += matcher.finish()
    assert sent == cut_at_first_stop("".join(pieces), stops)


def test_only_a_possible_stop_string_is_held_back():
    matcher = StopMatcher(["END HERE"])
    assert [matcher.feed(text) for text in ("The END", " HE", "N, E", "ND HERE!")] == [
        "The ",
        "",
        "END HEN, ",
        "",
    ]
    assert matcher.matched


def test_the_reader_stops_at_a_stop_string():
    reader = new_reader(byte_level_tokenizer, [" three"])
    assert pieces_of(reader, encode("one two three four five")) == ["one", " two"]
    assert reader.stop_string == " three"


def test_a_split_character_is_sent_as_soon_as_it_is_whole():
    token_ids = encode("🎉")
    detokenizer = vocabulary_of(byte_level_tokenizer).detokenizer()
    assert len(token_ids) > 1
    assert [detokenizer.feed(n) for n in token_ids] == [""] * (len(token_ids) - 1) + ["🎉"]
