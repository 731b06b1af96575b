"""Spark-TTS's prompts. The router writes every control token, so the model only fills in codes."""

from collections.abc import Iterable
from typing import get_args

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.bicodec.spec import (
    GLOBAL_CODEBOOK_SIZE,
    SEMANTIC_CODEBOOK_SIZE,
    TOKENS_PER_SECOND,
)
from tokenwire_router.speech.model import token_budget, token_ranges
from tokenwire_router.speech.voice_store import Gender, Level, Voice, VoiceAttributes
from tokenwire_router.text.tokenizer import ModelTokenizer

_GROUP_SIZES = {
    "bicodec_semantic": SEMANTIC_CODEBOOK_SIZE,
    "bicodec_global": GLOBAL_CODEBOOK_SIZE,
    "pitch_value": 1001,
    "speed_value": 11,
    "pitch_label": 5,
    "speed_label": 5,
    "gender": 2,
}
_PARTS = ("content", "style_label", "acoustic_token", "global_token", "semantic_token")
_CONTROL_TOKENS = (
    "task_tts",
    "task_controllable_tts",
    *(f"{e}_{p}" for e in ("start", "end") for p in _PARTS),
)

# A model that ends at once gives no audio at all.
_MIN_TOKENS = 5


class SparkPrompts:
    """Builds the requests for speech and for designing a voice.

    It raises `KeyError` for a tokenizer that lacks one of Spark's tokens.
    """

    def __init__(self, tokenizer: ModelTokenizer, end_token_ids: Iterable[int]) -> None:
        ids = tokenizer.added_token_ids
        self.token_groups = {
            group: [ids[f"<|{group}_{n}|>"] for n in range(size)]
            for group, size in _GROUP_SIZES.items()
        }
        self._control_ids = {name: ids[f"<|{name}|>"] for name in _CONTROL_TOKENS}
        self._encode_text = tokenizer.encode_text
        self._speech_ranges = token_ranges([*self.token_groups["bicodec_semantic"], *end_token_ids])

    def speech_request(self, text: str, voice: Voice) -> pb.GenerateRequest:
        """The request for the semantic codes of a text, in a voice."""
        if style := voice.style:
            prompt = self.design_prefix(text, style)
            prompt += self.design_values(style.pitch_value, style.speed_value)
        else:
            prompt = [
                self._control_ids["task_tts"],
                *self._part("content", self._encode_text(text)),
            ]
            prompt.append(self._control_ids["start_global_token"])
        prompt += [self.token_groups["bicodec_global"][code] for code in voice.global_codes]
        prompt += [self._control_ids["end_global_token"], self._control_ids["start_semantic_token"]]
        return pb.GenerateRequest(
            prompt_ids=prompt,
            sampling=_sampling(),
            allowed_ranges=self._speech_ranges,
            min_tokens=_MIN_TOKENS,
            max_tokens=token_budget(text, TOKENS_PER_SECOND),
        )

    def choice_request(self, prompt: list[int], group: str, count: int) -> pb.GenerateRequest:
        """The request that has the model go on with `count` tokens of one group."""
        ranges = token_ranges(self.token_groups[group])
        return pb.GenerateRequest(
            prompt_ids=prompt, sampling=_sampling(), allowed_ranges=ranges, max_tokens=count
        )

    def design_prefix(self, text: str, attributes: VoiceAttributes) -> list[int]:
        """The start of a designed voice's prompt, up to its pitch value."""
        labels = [
            self.token_groups["gender"][get_args(Gender).index(attributes.gender)],
            self.token_groups["pitch_label"][get_args(Level).index(attributes.pitch)],
            self.token_groups["speed_label"][get_args(Level).index(attributes.speed)],
        ]
        return [
            self._control_ids["task_controllable_tts"],
            *self._part("content", self._encode_text(text)),
            *self._part("style_label", labels),
            self._control_ids["start_acoustic_token"],
        ]

    def design_values(self, pitch_value: int, speed_value: int) -> list[int]:
        """The part of that prompt between its prefix and the global codes."""
        return [
            self.token_groups["pitch_value"][pitch_value],
            self.token_groups["speed_value"][speed_value],
            self._control_ids["end_acoustic_token"],
            self._control_ids["start_global_token"],
        ]

    def _part(self, name: str, token_ids: list[int]) -> list[int]:
        return [self._control_ids[f"start_{name}"], *token_ids, self._control_ids[f"end_{name}"]]


def _sampling() -> pb.Sampling:
    """The sampling that Spark's authors use. The checkpoint has no generation config."""
    return pb.Sampling(temperature=0.8, top_k=50, top_p=0.95)
