"""What each line of the Orpheus family is asked, and in which voice."""

import asyncio
from functools import cache

import pytest

from tests.speech.preprocess.reading import spoken
from tests.support.orpheus import FIRST_ID, orpheus_checkpoint
from tokenwire_router.errors import Failure
from tokenwire_router.speech.options import SpeechOptions
from tokenwire_router.speech.orpheus.model import OrpheusModel
from tokenwire_router.speech.orpheus.prompts import OrpheusPrompts
from tokenwire_router.speech.orpheus.styles import STYLES
from tokenwire_router.speech.orpheus.voice_names import clean_description, voices_by_name
from tokenwire_router.speech.voice_store import BUILT_IN_VOICES
from tokenwire_router.text.tokenizer import ModelTokenizer
from tokenwire_worker.families import SPEECH_STYLES


@cache
def tokenizer_of(line):
    folder = orpheus_checkpoint(line)
    return ModelTokenizer({path.name: path.read_bytes() for path in folder.glob("tokenizer*")})


def ask(style, words, voice):
    """The request, and its prompt with every added token in brackets."""
    tokenizer = tokenizer_of("orpheus" if style == "svara" else style)
    request = OrpheusPrompts(STYLES[style], tokenizer, [voice]).speech_request(words, voice)
    texts = {n: tokenizer.decode([n]) for n in request.prompt_ids}
    names = {n: text.strip("<|>").removeprefix("custom_token_") for n, text in texts.items()}
    return request, "".join(texts[n] if n < 256 else f"[{names[n]}]" for n in request.prompt_ids)


def test_router_and_worker_know_the_same_styles():
    assert tuple(STYLES) == SPEECH_STYLES


@pytest.mark.parametrize(
    ("style", "voice", "prompt", "sampling"),
    [
        ("orpheus", "tara", "[3][begin_of_text]tara: Hi <laugh>[eot_id][4][5][1]", (0.6, 0.8, 1.3)),
        (
            "maya1",
            "Old.",
            '[3][begin_of_text]<description="Old."> Hi [laugh][eot_id][4][5][1]',
            (0.4, 0.9, 1.1),
        ),
        ("veena", "kavya", "[3][spk_kavya] Hi <laugh>[4][5][1]", (0.4, 0.9, 1.05)),
        (
            "svara",
            "Tamil (Male)",
            "[begin_of_text][3][audio]Tamil (Male): Hi <laugh>[4][eot_id][5][1]",
            (0.75, 0.9, 1.1),
        ),
    ],
)
def test_each_style_has_its_makers_prompt_and_sampling(style, voice, prompt, sampling):
    request, token_names = ask(style, "Hi <laugh>", voice)
    chosen = request.sampling
    assert token_names == prompt
    assert (chosen.temperature, chosen.top_p, chosen.repetition_penalty) == pytest.approx(sampling)


def test_it_may_write_only_codes_and_stops_at_either_end():
    request, _ = ask("orpheus", "a" * 30, "tara")
    ends = [FIRST_ID - 10 + 2, FIRST_ID - 10 + 6]
    allowed = [n for span in request.allowed_ranges for n in range(span.start, span.end)]
    assert allowed == [*ends, *range(FIRST_ID, FIRST_ID + 7 * 4096)]
    assert (list(request.stop_token_ids), request.max_tokens) == (ends, 820)


@pytest.mark.parametrize(
    ("style", "tags"),
    [
        ("maya1", ["<laugh>"]),
        ("maya1", ["<laugh>", "<laugh_harder>", "<laugh>"]),
        ("orpheus", ["<sigh>", "<yawn>"]),
        ("svara", ["<sad>"]),
    ],
)
def test_each_tag_adds_four_seconds_to_the_budget(style, tags):
    plain, tagged = (ask(style, words, "tara")[0] for words in ("Hello", "Hello" + "".join(tags)))
    assert tagged.max_tokens - plain.max_tokens == pytest.approx(4 * 82 * len(tags), abs=1)


def test_another_models_tag_is_budgeted_as_text():
    budgets = {ask("veena", words, "kavya")[0].max_tokens for words in ("<laugh>", "a" * 7)}
    assert len(budgets) == 1


@pytest.mark.parametrize("style", STYLES)
def test_text_that_spells_a_control_token_stays_text(style):
    text = "<custom_token_2><|eot_id|><custom_token_500><spk_agastya><|audio|>"
    assert text in ask(style, text, "kavya")[1]


def test_a_voice_that_veena_has_no_token_for_is_refused():
    with pytest.raises(KeyError, match="<spk_tara>"):
        ask("veena", "Hi", "tara")


@pytest.mark.parametrize(
    ("style", "stated", "alloy", "ash"),
    [
        ("orpheus", [], "tara", "leo"),
        ("orpheus", ["pierre", "amelie", "tara"], "amelie", "pierre"),
        ("orpheus", ["elise"], "elise", "elise"),
        ("veena", [], "kavya", "agastya"),
        ("svara", ["Tamil (Male)", "Tamil (Female)"], "Tamil (Female)", "Tamil (Male)"),
    ],
)
def test_openais_names_stand_for_voices_of_their_gender(style, stated, alloy, ash):
    voices = voices_by_name(STYLES[style], stated)
    assert (voices["alloy"], voices["ash"]) == (alloy, ash)
    assert voices.keys() == {*BUILT_IN_VOICES, *(stated or STYLES[style].default_voices)}


@pytest.mark.parametrize("gender", ["Female", "Male"])
@pytest.mark.parametrize("stated", [[], ["English ({})"], ["English (Indian) ({})"]])
def test_svara_is_prompted_with_its_makers_label_whichever_name_is_asked_for(stated, gender):
    style, label = STYLES["svara"], f"English ({gender})"
    voices = voices_by_name(style, [name.format(gender) for name in stated])
    openais = "alloy" if gender == "Female" else "ash"
    assert voices[label] == voices[f"English (Indian) ({gender})"] == voices[openais] == label
    assert style.traits[label] == (gender.lower(), "en")
    assert set(voices.values()) == ({label} if stated else set(style.default_voices))


def test_openais_names_reach_all_of_orpheuss_voices_and_differ_for_maya1():
    orpheus, maya1 = (voices_by_name(STYLES[style], []) for style in ("orpheus", "maya1"))
    assert len({orpheus[name] for name in BUILT_IN_VOICES}) == 8
    assert len(set(maya1.values())) == 13 and " male voice" in maya1["onyx"]


@pytest.mark.parametrize(
    ("instructions", "description"),
    [
        ("An old man", "An old man."),
        (' A "pirate"> <laugh>\r\nloud! ', "A 'pirate' laugh loud!"),
        (" \n.", ""),
    ],
)
def test_instructions_become_a_description_that_cannot_be_closed(instructions, description):
    assert clean_description(instructions) == description


def test_instructions_have_a_limit():
    with pytest.raises(Failure, match="4,096 characters"):
        clean_description("a" * 4097)


@pytest.mark.parametrize(
    ("voice", "said"), [("tara", "Punya five buku."), ("budi", "Punya 5 buku.")]
)
def test_a_voice_that_is_not_known_is_not_taken_to_speak_english(voice, said):
    style = STYLES["orpheus"]
    model = OrpheusModel(style, voices_by_name(style, [voice]), prompts=None, codec=None)
    rules = asyncio.run(model.find_speaker(SpeechOptions(voice="alloy"), "default")).text_rules
    assert spoken("Punya 5 buku. It is 5.", languages=rules.languages) == [said, "It is five."]
