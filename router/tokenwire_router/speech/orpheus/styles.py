"""The styles of the Orpheus family: each model's prompt, sampling, tags and voices."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.speech.model import TextRules
from tokenwire_router.speech.preprocess.languages import OTHER
from tokenwire_router.speech.voice_store import Gender

BEGIN_TEXT, END_TURN, AUDIO = "<|begin_of_text|>", "<|eot_id|>", "<|audio|>"
START_SPEECH, END_SPEECH, START_HUMAN, END_HUMAN, START_AI, END_AI = (
    f"<custom_token_{n}>" for n in range(1, 7)
)
FIRST_CODE = "<custom_token_10>"


class VoiceTraits(NamedTuple):
    """What is known of a named voice."""

    gender: Gender | None = None
    language: str | None = None  # None: those of its style


@dataclass(frozen=True, kw_only=True)
class SpeechStyle:
    """How one model of the family was trained to be prompted.

    A prompt is `prefix`, then `label` and the words as one text, then `suffix`.
    """

    prefix: tuple[str, ...]
    label: str  # a format string, which takes the voice
    suffix: tuple[str, ...]
    sampling: pb.Sampling
    text_rules: TextRules
    min_frames: int = 1
    default_voices: tuple[str, ...] = ()  # if empty, a voice is a description
    traits: Mapping[str, VoiceTraits]
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names of its voices
    has_voice_tokens: bool = False  # the label is a token of the vocabulary


def _tags(names: str) -> tuple[str, ...]:
    return tuple(f"<{name}>" for name in names.split())


def _voices(language: str | None, female: str = "", male: str = "") -> dict[str, VoiceTraits]:
    women = dict.fromkeys(female.split(), VoiceTraits("female", language))
    return women | dict.fromkeys(male.split(), VoiceTraits("male", language))


_ORPHEUS = SpeechStyle(
    prefix=(START_HUMAN, BEGIN_TEXT),
    label="{}:",
    suffix=(END_TURN, END_HUMAN, START_AI, START_SPEECH),
    sampling=pb.Sampling(temperature=0.6, top_p=0.8, repetition_penalty=1.3),
    # Its makers stop at 1,200 tokens, which is 14.6 s.
    text_rules=TextRules(
        ("en",), _tags("laugh chuckle sigh cough sniffle groan yawn gasp"), max_length=200
    ),
    default_voices=("tara", "leah", "jess", "leo", "dan", "mia", "zac", "zoe"),
    traits={
        **_voices("en", "tara leah jess mia zoe", "leo dan zac"),
        **_voices("fr", "amelie marie", "pierre"),
        **_voices("de", "jana", "thomas max"),
        **_voices("es", "maria", "javi sergio"),
        **_voices("it", "giulia", "pietro carlo"),
        **_voices("ko", "유나", "준서"),
        **_voices("hi", "ऋतिका"),
        **dict.fromkeys(["长乐", "白芷"], VoiceTraits(language="zh")),
    },
)

_MAYA1 = SpeechStyle(
    prefix=_ORPHEUS.prefix,
    label='<description="{}">',
    suffix=_ORPHEUS.suffix,
    sampling=pb.Sampling(temperature=0.4, top_p=0.9, repetition_penalty=1.1),
    text_rules=TextRules(
        ("en",),
        _tags(
            "angry appalled chuckle cry curious disappointed excited exhale gasp giggle gulp laugh "
            "laugh_harder mischievous sarcastic scream sigh sing snort whisper"
        ),
    ),
    min_frames=4,
    traits={},
)

_VEENA = SpeechStyle(
    prefix=(START_HUMAN,),
    label="<spk_{}>",
    suffix=(END_HUMAN, START_AI, START_SPEECH),
    sampling=pb.Sampling(temperature=0.4, top_p=0.9, repetition_penalty=1.05),
    text_rules=TextRules(("hi", "en"), max_length=120),  # its makers stop at 700 tokens, or 8.5 s
    default_voices=("kavya", "agastya", "maitri", "vinaya"),
    traits=_voices(None, "kavya maitri", "agastya"),
    has_voice_tokens=True,
)

_SVARA_LANGUAGES = (
    *("English", "Assamese", "Bengali", "Bhojpuri", "Bodo", "Chhattisgarhi", "Dogri"),
    *("Gujarati", "Hindi", "Kannada", "Magahi", "Maithili", "Malayalam", "Marathi", "Nepali"),
    *("Punjabi", "Sanskrit", "Tamil", "Telugu"),
)
_GENDERS: tuple[Gender, ...] = ("female", "male")
_SVARA_VOICES = {
    f"{language} ({gender.title()})": VoiceTraits(gender, "en" if language == "English" else OTHER)
    for language in _SVARA_LANGUAGES
    for gender in _GENDERS
}
_SVARA = SpeechStyle(
    prefix=(BEGIN_TEXT, START_HUMAN, AUDIO),
    label="{}:",
    suffix=(END_HUMAN, END_TURN, START_AI, START_SPEECH),
    sampling=pb.Sampling(temperature=0.75, top_p=0.9, top_k=40, repetition_penalty=1.1),
    text_rules=TextRules((OTHER,), closing_tags=_tags("happy sad anger fear clear")),
    default_voices=tuple(_SVARA_VOICES),
    traits=_SVARA_VOICES,
    # Its makers list these names, but never put them in a prompt.
    aliases={f"English (Indian) ({each})": f"English ({each})" for each in ("Female", "Male")},
)

STYLES = {"orpheus": _ORPHEUS, "maya1": _MAYA1, "veena": _VEENA, "svara": _SVARA}
