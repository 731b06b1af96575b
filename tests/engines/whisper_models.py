"""Random Whispers, and what transformers itself hears, with none of our code."""

import numpy as np
import torch
from tokenizers import Tokenizer, models
from transformers import (
    GenerationMixin,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
)

SAMPLE_RATE = 16_000
_SIZES = {
    "vocab_size": 300,
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
    "max_source_positions": 50,  # one second
    "init_std": 0.3,  # large enough for the audio to decide the output
    "tie_word_embeddings": False,
    "decoder_start_token_id": 1,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
    "begin_suppress_tokens": None,
}


def write_whisper(folder, **config):
    torch.manual_seed(0)
    WhisperForConditionalGeneration(WhisperConfig(**_SIZES | config)).save_pretrained(folder)
    Tokenizer(models.BPE()).save(str(folder / "tokenizer.json"))
    return folder


def tones(seed, num_samples=SAMPLE_RATE):
    """A chord that differs with the seed, as 16-bit PCM."""
    pitches = np.random.default_rng(seed).uniform(100, 4000, (3, 1))
    waves = np.sin(2 * np.pi * pitches * np.arange(num_samples) / SAMPLE_RATE)
    return (waves.sum(axis=0) * 8000).astype("<i2").tobytes()


class WhisperReference:
    def __init__(self, source):
        self._model = WhisperForConditionalGeneration.from_pretrained(source, dtype=torch.float32)
        self._extractor = WhisperFeatureExtractor(self._model.config.num_mel_bins)

    def transcribe(self, audio, **settings):
        """What Whisper's own `generate()` gives, which writes the prompt and drops the end."""
        return self._model.generate(self._features(audio), **settings)[0].tolist()

    def generate(self, prompt_ids, max_tokens, *, audio):
        """Goes on from a prompt that is used as it is."""
        output = GenerationMixin.generate(
            self._model,
            self._features(audio),
            decoder_input_ids=torch.tensor([prompt_ids]),
            decoder_start_token_id=prompt_ids[0],
            max_new_tokens=max_tokens,
            do_sample=False,
        )
        return output[0, len(prompt_ids) :].tolist()

    @torch.no_grad()
    def logprobs(self, prompt_ids, output_ids=(), *, audio):
        """A row for each output token's position, and one for the token after them."""
        token_ids = torch.tensor([[*prompt_ids, *output_ids]])
        logits = self._model(self._features(audio), decoder_input_ids=token_ids).logits
        return logits[0, len(prompt_ids) - 1 :].log_softmax(dim=-1)

    def _features(self, audio):
        return self._extractor(
            np.frombuffer(audio, "<i2") / 32768,
            sampling_rate=SAMPLE_RATE,
            max_length=self._model.config.max_source_positions * 320,
            return_tensors="pt",
        ).input_features
