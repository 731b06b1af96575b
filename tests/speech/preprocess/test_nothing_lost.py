"""What is to be spoken is spoken: only what is surely markup, or a closed block, is left out."""

import random
import re
import time
from collections import Counter
from pydoc_data.topics import topics

import pytest

from tests.speech.preprocess.reading import build, split, spoken
from tokenwire_router.speech.preprocess.blocks import BlockFilter
from tokenwire_router.speech.preprocess.segments import SegmentBuilder

WORDS = re.findall(
    r"\w+",
    """the and of it was guest enter harbour winter import make note title name link time table
    option quiet danger well morning button letter never source people yellow 你好 café""",
)
SIGNS = [
    *"<>[](){}~$*_`#|&\\^=+-:;/@%\"'",
    *("<!--", "<?", "<!", "![", "](", "][", "[^", "::", "..", "...", "~~", "**", "$$", "🙂"),
    *("<pre>", "<script>", "<style", "<a b=c", ">>>", "&amp", "5", "$5", "~~~"),
]
WRAPPERS = [
    *("<{}>", "[{}]", "[{}]:", "({})", "${}$", "~{}~", "*{}*", "`{}`", ":{}:", "&{}x;", "<!{}>"),
    *("[{}]({})", "[{}][{}]", "<{} {}>", "{}...{}", "{}/{}", "{}<{}>", "{}::", "{}(s)"),
    *("https://a.example/{}?{}={}#{}", "a.com/" + "x" * 40 + "/{}%20{}"),
]
LINE_STARTS = ["", "", "", "", "    ", "\t", "> ", ">>> ", "- ", "# ", ".. ", "| ", "~~~ "]
STRAY_LINES = ["~~~", "~~~~", "---", "<!--", "<pre>", "<script>", "<svg", "<img"]
CLOSED_BLOCKS = ["```sh\nhidden. Hidden\n\nhidden\n```", "~~~py\nhidden\n~~~", "<!--\nhidden\n-->"]


def random_prose(dice):
    """Gives a text, and the words that must be heard. No stray mark in it is ever closed."""
    words = []

    def word():
        words.append(dice.choice(WORDS))
        return words[-1]

    def part():
        if (kind := dice.random()) < 0.15:
            return f"{dice.choice(SIGNS)} {word()}"
        if kind < 0.3:
            wrapper = dice.choice(WRAPPERS)
            return wrapper.format(*(word() for _ in range(wrapper.count("{}")))) + f" {word()}"
        return word()

    def line():
        if (kind := dice.random()) < 0.2:
            return dice.choice(STRAY_LINES)
        if kind < 0.3:
            return "\n" + dice.choice(CLOSED_BLOCKS)
        sentences = (
            " ".join(part() for _ in range(dice.choice([1, 3, 8, 70]))) + dice.choice(".?!")
            for _ in range(dice.randint(1, 2))
        )
        return dice.choice(LINE_STARTS) + " ".join(sentences)

    lines = [line() for _ in range(dice.randint(1, 8))]
    lines.insert(dice.randint(0, len(lines)), dice.choice(["", "```", "```text", "````"]))
    return "".join(each + dice.choice(["\n", "\n\n", "\r\n"]) for each in lines), words


def missing(words, said):
    heard = " ".join(said)
    return [word for word, count in Counter(words).items() if heard.count(word) < count]


@pytest.mark.parametrize("normalize", [False, True])
def test_every_word_of_random_prose_is_in_some_prompt(normalize):
    for seed in range(60 if normalize else 300):
        text, words = random_prose(random.Random(seed + 1000 * normalize))
        said = spoken(text, normalize)
        assert not missing(words, said), (seed, text)
        assert "hidden" not in " ".join(said).lower(), (seed, text)


def test_the_words_do_not_depend_on_how_the_text_arrives():
    for seed in range(30):
        dice = random.Random(seed)
        text, _ = random_prose(dice)
        cuts = sorted(dice.choices(range(len(text)), k=30))
        parts = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        segments = build(SegmentBuilder(normalize=False), split(*parts))
        assert "".join(segment.text for segment in segments) == text
        assert [each.words for each in segments if each.words] == spoken(text, normalize=False)


@pytest.mark.parametrize("topic", ["assignment", "exceptions", "naming", "strings", "with"])
def test_every_word_of_the_prose_in_pythons_manual_is_spoken(topic):
    lines = [line for line in topics[topic].splitlines() if not line.startswith("   ")]
    words = re.findall("[A-Za-z]{3,}", "\n".join(lines))
    assert not missing(words, spoken(topics[topic], normalize=False))


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("He left.\n\n~~~\n\nDawn came.\n\n~~~\n\nThe end.", "He left. Dawn came. The end."),
        ("He left.\n~~~\nDawn came.\n~~~\nThe end.", "He left. Dawn came. The end."),
        ("rain\n~~~\nsoft snow\n~~~\nsun", "rain. soft snow. sun"),
        ("~~~ Later ~~~\nHe woke.\n~~~\n", "Later. He woke."),
        ("API\n~~~\nCall f(x) to begin.\n\nFAQ\n~~~\n", "API. Call f(x) to begin. FAQ."),
        ("[Guest]: Well...no, it is dangerous.", "Guest: Well...no, it is dangerous."),
        ("[Ann]: Yes/no\n[Bob]: example.com", "Ann: Yes/no. Bob: example.com"),
        ("```\nIt never closes. So it is read.", "It never closes. So it is read."),
        ("```\n\nStray.\n\n```\nx = 1\n```\nEnd.", "Stray. End."),
        ("<!-- Stray.\nKept.\n<!-- Not this. -->\nEnd.", "Stray. Kept. End."),
        ("Press <Enter> or <Ctrl+C> to go on.", "Press Enter or Ctrl+C to go on."),
        ("If a <b c=1 then stop.\nIf a > 2, go.", "If a <b c=1 then stop. If a > 2, go."),
        (":warning: It is hot.\n:Author: Ann", ":warning: It is hot. :Author: Ann"),
        (".. note:: be careful", "note: be careful"),
        (">>> I never said that.", "I never said that."),
        ("    import duties rose\n    last year.", "import duties rose last year."),
        ("Hi.\n```\nIt is late.\n```\nThen\n```\nx = 1\n```\nEnd.", "Hi. It is late. Then. End."),
        ("Send this:\n```\nDear Ann,\nI am late.\n```", "Send this: Dear Ann, I am late."),
        ("```\nIt is late.\n```\nSet x = 1\n```\ny = 2\n```", "It is late. Set x = 1."),
        ("Send this:\n```\nQUIT\n```\nEnd.", "Send this: End."),
        ("Set items[1] to grid[i][2].", "Set items 1 to grid i 2."),
        ('Take [1,2],[3,4] or "[5]".', 'Take 1,2,3,4 or "5".'),
        ("Rock &notable; R&D;", "Rock &notable; R&D;"),
    ],
)
def test_what_only_looks_like_markup_is_spoken(written, said):
    assert " ".join(spoken(written, normalize=False)) == said


@pytest.mark.parametrize("code", ["x = 1", "make all", "# Count.\nprint('One. Two.')", "a\n\nb()"])
def test_a_tilde_block_directly_under_a_line_is_code(code):
    assert spoken(f"Run this\n~~~\n{code}\n~~~\nDone.") == ["Run this.", "Done."]


@pytest.mark.parametrize("start", ["Node.js", "https://a.example/b?c=d"])
@pytest.mark.parametrize("count", [10, 200])
def test_an_address_is_spoken_to_its_end_however_long(start, count):
    said = "".join(spoken(f"Use {start}{'/Ember' * count} now."))
    assert said.count("Ember") == count and said.endswith("now.")


def test_a_scene_break_holds_nothing_back_and_an_open_block_waits_for_its_end():
    def passed(*sentences):
        return "".join(text for each in sentences for _, text in blocks.feed(each))

    blocks = BlockFilter()
    assert passed("~~~\n", "Dawn came.") == "---\nDawn came."
    assert passed("\n", "```\n", "Kept.") == "\n"
    assert list(blocks.finish()) == [("```\n", "---\n"), ("Kept.", "Kept.")]


@pytest.mark.parametrize(
    "line", ["<!--\n", "```a\n", "~~~\na\n", "<a b=c\n", "<pre>\n````a\n```b\n"]
)
def test_stray_marks_cost_no_more_than_their_number(line):
    def cost(count):
        blocks, started = BlockFilter(), time.thread_time()
        assert len([*blocks.feed(line * count), *blocks.finish()]) == 1
        return time.thread_time() - started

    # A square would be 400 times. The least of three runs has no garbage collection in it.
    assert min(map(cost, [8000] * 3)) < 80 * cost(400)
