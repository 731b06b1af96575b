import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.speech.preprocess.reading import split, spoken
from tokenwire_router.speech.preprocess.sentences import (
    MAX_SPOKEN_LENGTH,
    SentenceSplitter,
    spoken_length,
)


@pytest.mark.parametrize(
    "sentences",
    [
        ["One.", "Two!", "Three?", "Four"],
        ["Dr. Smith met Mrs. Jones at 5 p.m. on Jan. 3.", "It cost 3.50, e.g. for tea."],
        ["J. K. Rowling lives in the U.K. now.", "So do I.", "See fig. 2 at example.com."],
        ['"Why?" she asked.', '"Go home."', "Well... maybe.", "No.", "It is 42.", "Really."],
        ['"Why?" Tom asked.', '"No!" Mr. Hyde cried.', '"Go!"', "Tom went home."],
        ["Acme Inc. CEO Jane read the 1st ed. No. 5.", "She is in the U.S.", "It is big."],
        [
            "Take vitamin C.",
            "It is on Baker St.",
            "I met Bob Jr.",
            "He opens at 9 a.m.",
            "Then go.",
        ],
        ["J. A. Smith joined the U.S. Army.", "यह ठीक है।", "हाँ"],
        ["“走吧？”他问。", "好"],
        ["hello there!", "how are you?", "fine"],
        ["你好。", "今天是3.5度！", "他说：“走吧？”", "好"],
    ],
)
def test_text_is_split_at_sentences(sentences):
    for gap in (" ", "  ", "\n", "\r\n\r\n"):
        assert spoken(gap.join(sentences), normalize=False) == sentences


def test_chinese_needs_no_spaces():
    assert spoken("你好。再见！真的?是的") == ["你好。", "再见！", "真的?", "是的"]


def test_a_wrapped_line_is_one_sentence_and_a_paragraph_ends_one():
    assert spoken("It was a\r\ndark night\n\nThe end") == ["It was a dark night.", "The end"]
    line = "This line is about as wide as those of a text that names"
    for first, second in (("", ""), ("- ", "  "), ("> ", "> ")):
        assert spoken(f"{first}{line}\n{second}London.") == [f"{line} London."]
    assert spoken("好" * 30 + "\n的。") == ["好" * 30 + "的。"]


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("Chapter 1\nIt was dark.", ["Chapter one.", "It was dark."]),
        ("Name: Bob\r\nAge: 42\r\n", ["Name: Bob.", "Age: forty two."]),
        ("Roses are red,\nViolets are blue", ["Roses are red, Violets are blue"]),
        ("- eggs\n    - milk", ["eggs.", "milk."]),
        ("第一章\n天黑了。", ["第一章。", "天黑了。"]),
        ("Open at 9 a.m. Then go.", ["Open at nine AM.", "Then go."]),
        ("Open at 9 a.m. Monday.", ["Open at nine AM Monday."]),
    ],
)
def test_a_short_line_is_a_sentence_and_keeps_or_gains_its_full_stop(written, said):
    assert spoken(written) == said


def test_a_long_sentence_is_cut_after_a_clause_or_else_a_word():
    clause = "and then " * 20 + "stop,"
    assert spoken(f"{clause} {clause}") == [clause, clause]
    assert {word for sentence in spoken("wordy " * 500) for word in sentence.split()} == {"wordy"}
    assert [len(sentence) for sentence in spoken("好" * 250)] == [100, 100, 50]


FRAGMENTS = st.sampled_from(
    [
        *'.!?。？”,"*#|>-1好说aB \n\r',
        *("Dr.", "U.S.", " It", " Tom", " asked", '?"', "\n\n", "\n- ", "\n1. ", "\n> ", "```"),
        *("</p>", "</b>", "[1]", "<break", ' time="1.5s"', "/>", "word " * 30, "." * 320, " " * 33),
    ]
)


@settings(max_examples=300)
@given(st.lists(FRAGMENTS, max_size=60).map("".join), st.integers(1, 20))
def test_sentences_are_bounded_lose_nothing_and_do_not_depend_on_arrival(text, size):
    sentences = split(text)
    assert "".join(sentences) == text
    assert all(spoken_length(sentence) <= MAX_SPOKEN_LENGTH for sentence in sentences)
    assert split(*(text[start : start + size] for start in range(0, len(text), size))) == sentences


@pytest.mark.parametrize(
    ("sentence", "settled_by"),
    [("Sure.", " H"), ("你好。", "我"), ("In the U.S.", " It "), ("Title\n", "\n")],
)
def test_a_sentence_is_given_out_as_soon_as_what_follows_settles_it(sentence, settled_by):
    splitter = SentenceSplitter()
    assert not list(splitter.feed(sentence + settled_by[:-1]))
    assert list(splitter.feed(settled_by[-1])) == [sentence]
