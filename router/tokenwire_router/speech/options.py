"""The request fields that every way of asking for speech shares."""

from typing import Annotated

import msgspec

from tokenwire_router.audio.formats import FORMATS, AudioFormat
from tokenwire_router.errors import bad_request, quoted

SampleRate = Annotated[int, msgspec.Meta(ge=8_000, le=48_000)]


class VoiceReference(msgspec.Struct):
    """A voice given as `{"id": name}`, which is OpenAI's form for a custom voice."""

    id: str


class SpeechOptions(msgspec.Struct, kw_only=True):
    """How a text is to be spoken."""

    voice: str | VoiceReference
    instructions: str = ""  # a description of the voice, which few models can follow
    speed: Annotated[float, msgspec.Meta(ge=0.25, le=4)] = 1
    sample_rate: SampleRate | None = None  # None: the format's own
    normalize: bool = True
    seed: int | None = None

    @property
    def voice_name(self) -> str:
        return self.voice if isinstance(self.voice, str) else self.voice.id

    def find_format(
        self, name: str, param: str = "response_format", pcm: str = "pcm"
    ) -> AudioFormat:
        """Looks up an audio format, and refuses it if it cannot have the sample rate.

        `param` is the field that gave the name, and `pcm` is what that field calls raw PCM.
        """
        formats = {pcm if key == "pcm" else key: value for key, value in FORMATS.items()}
        if name not in formats:
            raise bad_request(
                f"{param} must be one of {', '.join(formats)}, not {quoted(name)}.", param
            )
        rates = formats[name].sample_rates
        if rates and self.sample_rate and self.sample_rate not in rates:
            message = f"For {name}, sample_rate must be one of {', '.join(map(str, rates))}."
            raise bad_request(message, "sample_rate")
        return formats[name]
