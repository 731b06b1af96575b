"""From the voice that a client names to the one that stands in the prompt."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

from tokenwire_router.errors import bad_request
from tokenwire_router.speech.orpheus.styles import SpeechStyle, Traits
from tokenwire_router.speech.voices import BUILT_IN_VOICES, Attributes

MAX_INSTRUCTIONS_CHARS = 4096  # as OpenAI has it

_PITCHES = {"very_low": "very low", "moderate": "normal", "very_high": "very high"}
_PACES = {"low": "slow", "moderate": "conversational", "high": "brisk"}
_TIMBRES = ("warm", "smooth", "clear", "deep", "soft")


def name_voices(style: SpeechStyle, stated: Sequence[str]) -> dict[str, str]:
    """By the names that clients may ask for. `stated` are the worker's, if it names any."""
    if not style.default_voices:
        timbres = itertools.cycle(_TIMBRES)
        return {name: _describe(each, next(timbres)) for name, each in BUILT_IN_VOICES.items()}
    names = (unicodedata.normalize("NFC", name) for name in stated or style.default_voices)
    own = [style.aliases.get(name, name) for name in names]
    aliases = {alias: name for alias, name in style.aliases.items() if name in own}
    return _deal(style, own) | aliases | {name: name for name in own}


def read_instructions(instructions: str) -> str:
    """As a description: on one line, with nothing that would close its quotes or be a tag."""
    if len(instructions) > MAX_INSTRUCTIONS_CHARS:
        limit = f"{MAX_INSTRUCTIONS_CHARS:,} characters"
        raise bad_request(f"instructions is longer than the limit of {limit}.", "instructions")
    description = " ".join(re.sub("[<>]", " ", instructions).replace('"', "'").split())
    description = description.rstrip(".,;: ")
    # Without a full stop, the model may read it aloud.
    return f"{description}." if description and description[-1] not in "!?" else description


def _deal(style: SpeechStyle, own: list[str]) -> dict[str, str]:
    """Gives OpenAI's names in turn to the voices of the first one's language, by gender."""
    traits = {name: style.traits.get(name, Traits()) for name in own}
    alike = [name for name in own if traits[name].language == traits[own[0]].language]
    turns = {
        gender: itertools.cycle([name for name in alike if traits[name].gender == gender] or alike)
        for gender in ("female", "male")
    }
    return {name: next(turns[each.gender]) for name, each in BUILT_IN_VOICES.items()}


def _describe(attributes: Attributes, timbre: str) -> str:
    pitch = _PITCHES.get(attributes.pitch, attributes.pitch).capitalize()
    return (
        f"Realistic {attributes.gender} voice in the 30s age with an American accent. "
        f"{pitch} pitch, {timbre} timbre, {_PACES[attributes.speed]} pacing."
    )
