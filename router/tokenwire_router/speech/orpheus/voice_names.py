"""Maps the voice that a client names to the name or description that goes in the prompt."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

from tokenwire_router.errors import bad_request
from tokenwire_router.speech.orpheus.styles import SpeechStyle, VoiceTraits
from tokenwire_router.speech.voice_store import BUILT_IN_VOICES, VoiceAttributes

MAX_INSTRUCTIONS_CHARS = 4096  # as OpenAI has it

_PITCHES = {"very_low": "very low", "moderate": "normal", "very_high": "very high"}
_PACES = {"low": "slow", "moderate": "conversational", "high": "brisk"}
_TIMBRES = ("warm", "smooth", "clear", "deep", "soft")


def voices_by_name(style: SpeechStyle, stated: Sequence[str]) -> dict[str, str]:
    """Maps each name that a client may ask for to the voice in the prompt.

    `stated` are the voices that the worker names, which replace those of the style.
    """
    if not style.default_voices:
        timbres = itertools.cycle(_TIMBRES)
        return {name: _describe(each, next(timbres)) for name, each in BUILT_IN_VOICES.items()}
    names = (unicodedata.normalize("NFC", name) for name in stated or style.default_voices)
    own = [style.aliases.get(name, name) for name in names]
    aliases = {alias: name for alias, name in style.aliases.items() if name in own}
    return _assign_openai_names(style, own) | aliases | {name: name for name in own}


def clean_description(instructions: str) -> str:
    """Makes a voice description of `instructions`: one line, with no double quote and no tag."""
    if len(instructions) > MAX_INSTRUCTIONS_CHARS:
        limit = f"{MAX_INSTRUCTIONS_CHARS:,} characters"
        raise bad_request(f"instructions is longer than the limit of {limit}.", "instructions")
    description = " ".join(re.sub("[<>]", " ", instructions).replace('"', "'").split())
    description = description.rstrip(".,;: ")
    # Without a full stop, the model may read it aloud.
    return f"{description}." if description and description[-1] not in "!?" else description


def _assign_openai_names(style: SpeechStyle, own: list[str]) -> dict[str, str]:
    """Assigns OpenAI's names in turn, by gender, to the voices in the first one's language."""
    traits = {name: style.traits.get(name, VoiceTraits()) for name in own}
    alike = [name for name in own if traits[name].language == traits[own[0]].language]
    turns = {
        gender: itertools.cycle([name for name in alike if traits[name].gender == gender] or alike)
        for gender in ("female", "male")
    }
    return {name: next(turns[each.gender]) for name, each in BUILT_IN_VOICES.items()}


def _describe(attributes: VoiceAttributes, timbre: str) -> str:
    """Writes the description that stands for one of OpenAI's names."""
    pitch = _PITCHES.get(attributes.pitch, attributes.pitch).capitalize()
    return (
        f"Realistic {attributes.gender} voice in the 30s age with an American accent. "
        f"{pitch} pitch, {timbre} timbre, {_PACES[attributes.speed]} pacing."
    )
