"""Spark-TTS prompts. The router writes every structural token, so the model only fills in codes."""

from collections.abc import Iterable
from typing import get_args

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.bicodec.spec import (
    GLOBAL_CODEBOOK_SIZE,
    SEMANTIC_CODEBOOK_SIZE,
    TOKENS_PER_SECOND,
)
from tokenwire_router.speech.speaker import token_budget, token_ranges
from tokenwire_router.speech.voices import Attributes, Gender, Level, Voice
from tokenwire_router.text.tokenizer import ModelTokenizer

_FAMILY_SIZES = {
    "bicodec_semantic": SEMANTIC_CODEBOOK_SIZE,
    "bicodec_global": GLOBAL_CODEBOOK_SIZE,
    "pitch_value": 1001,
    "speed_value": 11,
    "pitch_label": 5,
    "speed_label": 5,
    "gender": 2,
}
_PARTS = ("content", "style_label", "acoustic_token", "global_token", "semantic_token")
_MARKS = (
    "task_tts",
    "task_controllable_tts",
    *(f"{e}_{p}" for e in ("start", "end") for p in _PARTS),
)

# A model that ends at once gives no audio at all.
_MIN_TOKENS = 5


class Prompts:
    """Raises KeyError for a tokenizer that lacks one of Spark's tokens."""

    def __init__(self, tokenizer: ModelTokenizer, end_token_ids: Iterable[int]) -> None:
        ids = tokenizer.added_token_ids
        self.families = {
            family: [ids[f"<|{family}_{n}|>"] for n in range(size)]
            for family, size in _FAMILY_SIZES.items()
        }
        self._marks = {mark: ids[f"<|{mark}|>"] for mark in _MARKS}
        self._encode_text = tokenizer.encode_text
        self._speech_ranges = token_ranges([*self.families["bicodec_semantic"], *end_token_ids])

    def speech_request(self, text: str, voice: Voice) -> pb.GenerateRequest:
        if style := voice.style:
            prompt = self.design_opening(text, style)
            prompt += self.design_values(style.pitch_value, style.speed_value)
        else:
            prompt = [self._marks["task_tts"], *self._part("content", self._encode_text(text))]
            prompt.append(self._marks["start_global_token"])
        prompt += [self.families["bicodec_global"][code] for code in voice.global_codes]
        prompt += [self._marks["end_global_token"], self._marks["start_semantic_token"]]
        return pb.GenerateRequest(
            prompt_ids=prompt,
            sampling=_sampling(),
            allowed_ranges=self._speech_ranges,
            min_tokens=_MIN_TOKENS,
            max_tokens=token_budget(text, TOKENS_PER_SECOND),
        )

    def choice_request(self, prompt: list[int], family: str, count: int) -> pb.GenerateRequest:
        """Has the model go on with `count` tokens of one family."""
        ranges = token_ranges(self.families[family])
        return pb.GenerateRequest(
            prompt_ids=prompt, sampling=_sampling(), allowed_ranges=ranges, max_tokens=count
        )

    def design_opening(self, text: str, attributes: Attributes) -> list[int]:
        """What comes before a designed voice's pitch value."""
        labels = [
            self.families["gender"][get_args(Gender).index(attributes.gender)],
            self.families["pitch_label"][get_args(Level).index(attributes.pitch)],
            self.families["speed_label"][get_args(Level).index(attributes.speed)],
        ]
        return [
            self._marks["task_controllable_tts"],
            *self._part("content", self._encode_text(text)),
            *self._part("style_label", labels),
            self._marks["start_acoustic_token"],
        ]

    def design_values(self, pitch_value: int, speed_value: int) -> list[int]:
        """What comes between that opening and the global codes."""
        return [
            self.families["pitch_value"][pitch_value],
            self.families["speed_value"][speed_value],
            self._marks["end_acoustic_token"],
            self._marks["start_global_token"],
        ]

    def _part(self, name: str, token_ids: list[int]) -> list[int]:
        return [self._marks[f"start_{name}"], *token_ids, self._marks[f"end_{name}"]]


def _sampling() -> pb.Sampling:
    """The checkpoint has no generation config. These are its authors' settings."""
    return pb.Sampling(temperature=0.8, top_k=50, top_p=0.95)
