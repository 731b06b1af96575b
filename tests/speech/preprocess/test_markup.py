import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.speech.preprocess.reading import segments_of, spoken
from tokenwire_router.speech.orpheus.styles import STYLES

LONG = "x1y2" * 200


@pytest.mark.parametrize(
    ("written", "said"),
    [
        (
            "# Title\nSome **bold**, *slanted* and `coded` words.",
            ["Title.", "Some bold, slanted and coded words."],
        ),
        ("**One. Two.** __Three__ ~~four~~.", ["One.", "Two.", "Three four."]),
        (
            "List:\n- red\n* [x] green\n1. blue\n> said",
            ["List:", "red.", "green.", "1. blue.", "said."],
        ),
        (
            "See [the docs](https://a.example/b_(c)) or ![a cat](cat.png).",
            ["See the docs or a cat."],
        ),
        ("See [this][1].\n\n[1]: https://a.example\n", ["See this."]),
        ("| a | b |\n|---|:-:|\n|Pro|✅|$10|\n\n---\n", ["a, b.", "Pro, $10."]),
        ("Keep snake_case, C#, 2 * 3 and 2*3.", ["Keep snake_case, C#, 2 * 3 and 2*3."]),
        ("A note,[1] on[^a] it.[2][3] Next", ["A note, on it.", "Next"]),
        ("\ufeffHi\x00 there", ["Hi there"]),
        ("*** ... 🙂", []),
        ("Great job! 🎉 See you 😊 soon 👩🏽‍💻🇫🇷❤️.", ["Great job!", "See you soon."]),
        ("好的👍我来 :tada:", ["好的我来"]),
        (
            '<p class="a">Tom &amp; <b>J</b>erry</p><p>Bye<br>now</p>',
            ["Tom & Jerry.", "Bye.", "now."],
        ),
        ("Use `<br>`, <your name>, List<int> or a < b.", ["Use br, your name, List int or a < b."]),
        ('<img\n  alt="Hi. There"\n  src="a.png">\nText', ["Text"]),
        ("<!-- One.\nTwo. -->\n<style>\np { a: b }\n</style>\nText", ["Text"]),
        ("The <script> tag runs. So beware.", ["The script tag runs.", "So beware."]),
    ],
)
def test_marks_tags_and_emoji_are_not_read_aloud(written, said):
    assert spoken(written, normalize=False) == said


@pytest.mark.parametrize(
    "code",
    [
        "```python\nprint(x). More\n\n# Note\n```",
        "```\r\nprint(x)\r\n```\r",
        "~~~\nprint(x)\n```\n~~~",
        "````md\n```\nprint(x)\n```\n````",
        "  - ```sh\n    make\n    ```",
        "```\nprint(x)```",
        "    import this\n    more of it\n\n    print(1. + 2)",
        ".. code-block:: sh\n   :caption: A\n\n   make all",
        ".. |badge| image:: https://a.example/b.svg\n   :target: https://a.example",
        '[the-docs]: https://a.example/docs "Docs"',
        "    def f(x):\n        a = 1\n\n        return a",
        ">>> print(1. + 2)",
        "<pre>\nmake all\n</pre>",
    ],
)
def test_code_blocks_are_skipped(code):
    assert spoken(f"Before.\n\n{code}\n\nAfter.") == ["Before.", "After."]


@pytest.mark.parametrize(
    "text",
    [
        "API\n~~~\nKept.",
        "Usage\n`````\nKept.",
        "```a``` b.\nKept.",
        "One.\n\n    Kept.",
        "If a <b then.\n\nKept.",
    ],
)
def test_what_only_looks_like_code_hides_nothing(text):
    assert spoken(text)[-1] == "Kept."


@pytest.mark.parametrize(
    "link",
    [f"[this](https://a.com/{LONG})", f'<img src="data:{LONG}">this'],
)
def test_a_links_target_longer_than_a_sentence_is_not_read_out(link):
    assert " ".join(spoken(f"See {link} now.")) == "See this now."


def test_the_models_own_tags_pass_through():
    tags = ["<laugh>", "<laugh_harder>", "<v2>"]
    text = "It is 5 <laugh_harder> <sigh> <v2>. <laugh>"
    assert spoken(text, tags=tags) == ["It is five <laugh_harder> <v2>.", "<laugh>"]
    assert spoken(text) == ["It is five v two."]
    assert spoken("a \ue000 b", tags=tags) == ["a b"]


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
def test_the_tags_of_another_model_are_not_read_aloud(style):
    tags = style.text_rules.tags + style.text_rules.closing_tags
    assert spoken(f"Oh {' '.join(tags)} no.") == ["Oh no."]


@pytest.mark.parametrize(
    ("written", "pauses_s"),
    [
        ("A b. C d.\nE f.", [0, 0, 0]),
        ("\n\nA b.\r\n \r\n\r\nC d.\n\n", [0, 0.7]),
        ("A b.\n# Title. More\nC d.", [0, 0.7, 0, 1]),
        ("Title\n=====\n\nC d.\n\n---\n\nE f.", [0, 1, 1]),
        ("- a\n- b\n\n🙂\n\nC d.", [0, 0, 0.7]),
        ("<h1>Title</h1><p>A b.</p><p>C d.</p>", [0, 1, 0.7]),
        ('A <break time="1.5s"/> b.\n\n<break time="200ms" />C <break/> d', [0, 1.5, 0.2, 0.5]),
        ('<break time="9s"/><break time="9s"/>A <break strength="weak"/> b', [10, 0.25]),
    ],
)
def test_paragraphs_headings_and_break_tags_get_a_pause(written, pauses_s):
    assert [segment.pause_s for segment in segments_of(written)] == pauses_s


@settings(max_examples=200)
@given(st.text(max_size=40) | st.text('<>[]()`~|#*&;:/="!-. \n\r\tab1好🙂²', max_size=60))
def test_any_text_gives_lines_with_something_to_say(text):
    for words in spoken(text):
        assert any(map(str.isalnum, words)) and words == " ".join(words.split())
