"""Whisper's prompt, and the meaning of its special tokens."""

import math

from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.errors import bad_request
from tokenwire_router.listening.model import TranscriptionModel
from tokenwire_router.listening.transcript import TranscriptionOptions
from tokenwire_router.text.tokenizer import ModelTokenizer

_SECONDS_PER_TIMESTAMP = 0.02
_MAX_HINT_CHARS = 4096  # more than its tokens can hold
_NO_SPEECH_PROBABILITY = 0.6
_NEVER = -100
# Codes that systems give for what Whisper calls otherwise.
_OTHER_CODES = {"cmn": "zh", "fil": "tl", "in": "id", "iw": "he", "jv": "jw", "nb": "no"}


class Whisper(TranscriptionModel):
    """Prompts Whisper for text with timestamps, which show how far it has come."""

    language_aliases = TO_LANGUAGE_CODE | _OTHER_CODES

    def __init__(self, model: pb.Model, tokenizer: ModelTokenizer) -> None:
        super().__init__(model, tokenizer)
        ids = tokenizer.added_token_ids  # by name, since each release shifts them
        self._encode = tokenizer.encode_text
        self._is_multilingual = model.multilingual
        self._max_hint_tokens = model.context_length // 2 - 1
        self._end_id, self._start_id = ids["<|endoftext|>"], ids["<|startoftranscript|>"]
        self._hint_id = ids["<|startofprev|>"]
        self._no_speech_id = ids.get("<|nospeech|>") or ids["<|nocaptions|>"]
        self._task_ids = ids["<|transcribe|>"], ids["<|translate|>"]
        self._time_zero_id = ids["<|notimestamps|>"] + 1
        codes = [code for code in LANGUAGES if f"<|{code}|>" in ids]
        self._language_ids = {c: ids[f"<|{c}|>"] for c in (codes if model.multilingual else ["en"])}
        self._languages = {token_id: code for code, token_id in self._language_ids.items()}
        self.language_names = {code: LANGUAGES[code] for code in self._language_ids}
        controls = set(range(self._start_id, self._time_zero_id)).difference(self._languages)
        self._suppressed = controls.union(model.suppressed_token_ids)

    def check_options(self, options: TranscriptionOptions) -> TranscriptionOptions:
        if options.translates and not self._is_multilingual:
            raise bad_request("This model knows only English, so it cannot translate.", "model")
        keywords = ", ".join(options.keywords)
        if len(keywords) > _MAX_HINT_CHARS or len(self._hint(keywords)) > self._max_hint_tokens:
            message = f"keywords are longer than the limit of {self._max_hint_tokens} tokens."
            raise bad_request(message, "keywords")
        return super().check_options(options)

    def request(self, options: TranscriptionOptions, language: str | None) -> pb.GenerateRequest:
        hint = self._hint(f"{options.prompt.strip()} {', '.join(options.keywords)}")
        prompt_ids = [self._hint_id, *hint[-self._max_hint_tokens :]] if hint else []
        prompt_ids.append(self._start_id)
        task_id, suppressed = self._task_ids[options.translates], self._suppressed
        if not self._is_multilingual:
            prompt_ids.append(self._time_zero_id)
        elif language:
            prompt_ids += [self._language_ids[language], task_id, self._time_zero_id]
        else:
            suppressed = suppressed - {task_id}  # it writes those three tokens itself
        sampling = pb.Sampling(logit_bias=dict.fromkeys(suppressed, _NEVER))
        return pb.GenerateRequest(prompt_ids=prompt_ids, sampling=sampling, min_tokens=1)

    def finds_language(self, options: TranscriptionOptions) -> bool:
        # A hint would sway the model to the hint's language.
        return not (options.languages or options.prompt or options.keywords or options.translates)

    def probe(self, options: TranscriptionOptions) -> pb.GenerateRequest:
        allowed = [self._language_ids[code] for code in options.languages or self._language_ids]
        return pb.GenerateRequest(
            prompt_ids=[self._start_id],
            sampling=pb.Sampling(temperature=0),
            max_tokens=1,
            logprobs=1,
            allowed_ranges=[pb.TokenRange(start=n, end=n + 1) for n in allowed],
        )

    def hears_speech(self, logprobs: pb.TokenLogprobs) -> bool:
        likeliest = dict(zip(logprobs.top_ids, logprobs.top_logprobs, strict=True))
        return likeliest.get(self._no_speech_id, -math.inf) < math.log(_NO_SPEECH_PROBABILITY)

    def language_of(self, token_id: int) -> str | None:
        return self._languages.get(token_id)

    def time_of(self, token_id: int) -> float | None:
        steps = token_id - self._time_zero_id
        return steps * _SECONDS_PER_TIMESTAMP if steps >= 0 else None

    def is_text(self, token_id: int) -> bool:
        return token_id < self._end_id

    def _hint(self, text: str) -> list[int]:
        """Encodes text that the model is to take for what was said before."""
        text = text.strip()[-_MAX_HINT_CHARS:]
        return self._encode(f" {text}") if text else []
