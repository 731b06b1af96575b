"""The prompts of the Orpheus family. They are built from token IDs, with no chat template."""

from collections.abc import Iterable

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.snac.spec import CODEBOOK_SIZE, CODES_PER_FRAME, CODES_PER_SECOND
from tokenwire_router.speech.model import token_budget, token_ranges
from tokenwire_router.speech.orpheus.styles import END_AI, END_SPEECH, FIRST_CODE, SpeechStyle
from tokenwire_router.text.prompt.control_tokens import Escaper
from tokenwire_router.text.tokenizer import ModelTokenizer


class OrpheusPrompts:
    """Builds the speech requests of one style.

    It raises `KeyError` for a tokenizer that lacks a token of the style, or of one of `voices`.
    """

    def __init__(
        self, style: SpeechStyle, tokenizer: ModelTokenizer, voices: Iterable[str]
    ) -> None:
        ids = tokenizer.added_token_ids
        self.first_code_id = ids[FIRST_CODE]
        self._style = style
        self._prefix_ids = [ids[token] for token in style.prefix]
        self._suffix_ids = [ids[token] for token in style.suffix]
        # The configs name other end tokens, with which these models babble on.
        self._stop_ids = [ids[END_SPEECH], ids[END_AI]]
        codes = range(self.first_code_id, self.first_code_id + CODES_PER_FRAME * CODEBOOK_SIZE)
        self._ranges = token_ranges([*self._stop_ids, *codes])
        self._encode = tokenizer.encode
        self._tags = style.text_rules.tags + style.text_rules.closing_tags
        # Its control tokens are not marked "special", so the tokenizer would find them in text.
        self._escape = Escaper(ids.keys() - self._tags).escape
        labels = map(style.label.format, voices)
        if style.has_voice_tokens and (unknown := [each for each in labels if each not in ids]):
            raise KeyError(unknown[0])

    def speech_request(self, words: str, voice: str) -> pb.GenerateRequest:
        style = self._style
        text = f"{style.label.format(self._escape(voice))} {self._escape(words)}"
        return pb.GenerateRequest(
            prompt_ids=[*self._prefix_ids, *self._encode(text), *self._suffix_ids],
            sampling=style.sampling,
            allowed_ranges=self._ranges,
            stop_token_ids=self._stop_ids,
            min_tokens=style.min_frames * CODES_PER_FRAME,
            max_tokens=token_budget(words, CODES_PER_SECOND, self._tags),
        )
