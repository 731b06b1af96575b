"""Runs Whisper: an encoder pass for each new audio, and the decoder on packed chunks."""

import logging
from collections import OrderedDict
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoModelForSpeechSeq2Seq, PreTrainedModel, WhisperFeatureExtractor

from tokenwire_worker.checkpoint import Checkpoint, ModelSizes
from tokenwire_worker.engines.audio import to_waveform
from tokenwire_worker.engines.base import EngineSettings
from tokenwire_worker.engines.transformers.attention import PackedBatch
from tokenwire_worker.engines.transformers.block_pool import BlockPool, count_blocks
from tokenwire_worker.engines.transformers.loading import (
    allocate_cache,
    cache_budget_bytes,
    load_model,
)
from tokenwire_worker.engines.transformers.model_runner import ModelRunner
from tokenwire_worker.engines.transformers.scheduler import Chunk, Scheduler, TokenSequence
from tokenwire_worker.engines.transformers.transfer import upload
from tokenwire_worker.families import Family

log = logging.getLogger(__name__)

# Enough for a language probe or a retry to be followed by the next request for the same audio.
MAX_IDLE_ENCODINGS = 8

# Each decoder layer's keys and values for one audio, as [1, head, position, channel].
_Encoding = list[tuple[Tensor, Tensor]]


class EncoderCache:
    """Holds the encoded audio of the running sequences, and of a few that have ended.

    A sequence's salt covers both its audio and its request's cache salt, and so is the key.
    """

    def __init__(self, model: Any, family: Family, capacity: int) -> None:
        self._model = model
        self._capacity = capacity
        self._family = family
        self._extractor = WhisperFeatureExtractor(model.config.num_mel_bins, family.sample_rate)
        self._encodings: OrderedDict[bytes, _Encoding] = OrderedDict()  # least recently used first

    def __contains__(self, salt: object) -> bool:
        return salt in self._encodings

    def fetch(self, sequences: Sequence[TokenSequence]) -> list[_Encoding]:
        """Gives each sequence's encoding, and runs the encoder for those that are missing."""
        needed = {sequence.salt: sequence.audio for sequence in sequences}
        idle = [salt for salt in self._encodings if salt not in needed]
        room = min(MAX_IDLE_ENCODINGS, self._capacity - len(needed))
        for salt in idle[: max(len(idle) - room, 0)]:
            del self._encodings[salt]
        for salt, audio in needed.items():
            if salt not in self._encodings:
                self._encodings[salt] = self._encode(audio)
            self._encodings.move_to_end(salt)
        return [self._encodings[sequence.salt] for sequence in sequences]

    def _encode(self, audio: bytes) -> _Encoding:
        model, family = self._model, self._family
        features = self._extractor(
            to_waveform(audio),
            sampling_rate=family.sample_rate,
            max_length=family.max_audio_samples,
            return_tensors="pt",
        ).input_features
        features = upload(features.to(model.dtype), model.device)
        states = model.model.encoder(features).last_hidden_state

        def project(attention: Any, projection: Any) -> Tensor:
            return _split_heads(projection(states), attention).transpose(1, 2).contiguous()

        attentions = [layer.encoder_attn for layer in model.model.decoder.layers]
        return [(project(each, each.k_proj), project(each, each.v_proj)) for each in attentions]


class WhisperRunner(ModelRunner):
    """Runs Whisper's decoder on packed chunks.

    It steps through the layers itself, since their forward pass knows one audio for a whole row.
    """

    attention = "sdpa"  # only the encoder asks transformers for its attention

    def __init__(self, model: PreTrainedModel, encodings: EncoderCache) -> None:
        super().__init__(model, num_blocks=1)
        self._decoder: Any = model.get_decoder()
        self._encodings = encodings

    def _forward(
        self, batch: PackedBatch, token_ids: Tensor, positions: Tensor, kept_rows: Tensor
    ) -> Tensor:
        decoder = self._decoder
        encodings = self._encodings.fetch([chunk.sequence for chunk in batch.chunks])
        hidden = decoder.embed_tokens(token_ids) + decoder.embed_positions.weight[positions]
        for layer, *heard in zip(decoder.layers, *encodings, strict=True):
            hidden += _attend_to_text(layer.self_attn, layer.self_attn_layer_norm(hidden), batch)
            normed = layer.encoder_attn_layer_norm(hidden)
            hidden += _attend_to_audio(layer.encoder_attn, normed, batch.chunks, heard)
            hidden += layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))
        return self._head.forward(decoder.layer_norm(hidden[kept_rows]))


class EncoderScheduler(Scheduler):
    """Spaces encoder passes out, so that running requests finish while new ones queue.

    A pass counts as a prompt of the encoder's length, and is paid off with later steps' budgets.
    A sequence whose audio is encoded already does not wait for that.
    """

    def __init__(
        self,
        pool: BlockPool,
        capacity: int,
        prefill_tokens_per_step: int,
        encoded: Container[bytes],
        tokens_per_pass: int,
    ) -> None:
        super().__init__(pool, capacity, prefill_tokens_per_step)
        self._encoded = encoded
        self._tokens_per_pass = tokens_per_pass
        self._tokens_owed = 0

    def schedule(self) -> list[Chunk]:
        owed = self._tokens_owed - self._prefill_tokens_per_step
        self._tokens_owed = max(owed, 0) if self._running else 0
        return super().schedule()

    def _must_wait(self, sequence: TokenSequence, prefilling: list[TokenSequence]) -> bool:
        waits_for_encoder = self._tokens_owed > 0 and sequence.salt not in self._encoded
        return waits_for_encoder or super()._must_wait(sequence, prefilling)

    def _admit(self, sequence: TokenSequence) -> bool:
        is_admitted = super()._admit(sequence)
        if is_admitted and sequence.salt not in self._encoded:
            self._tokens_owed += self._tokens_per_pass
        return is_admitted


def load_whisper(
    checkpoint: Checkpoint,
    device: torch.device,
    settings: EngineSettings,
    max_capacity: int,
    prefill_tokens_per_step: int,
) -> tuple[ModelRunner, Scheduler, ModelSizes]:
    """Loads Whisper, for as many requests at once as the cache can hold at their full length."""
    model = load_model(checkpoint, device, settings, AutoModelForSpeechSeq2Seq)
    config, budget_bytes = model.config, cache_budget_bytes(model, settings)
    audio_length, context_length = config.max_source_positions, config.max_target_positions
    position_bytes = 2 * config.decoder_layers * config.d_model * model.dtype.itemsize
    request_bytes = (audio_length + context_length) * position_bytes
    capacity = min(budget_bytes // request_bytes, max_capacity)

    encodings = EncoderCache(model, checkpoint.family, capacity)
    runner = WhisperRunner(model, encodings)
    pool = BlockPool(capacity * count_blocks(context_length))
    allocate_cache(runner, pool.num_blocks)
    log.info("Running on %s in %s, for %d requests at once", device, model.dtype, capacity)
    scheduler = EncoderScheduler(pool, capacity, prefill_tokens_per_step, encodings, audio_length)
    return runner, scheduler, ModelSizes(context_length, config.vocab_size)


def _split_heads(states: Tensor, attention: Any) -> Tensor:
    return torch.unflatten(states, -1, (attention.num_heads, -1))


def _make_queries(attention: Any, hidden: Tensor) -> Tensor:
    # Scaled here and not in the attention, so as to round as the model's own code does.
    return _split_heads(attention.q_proj(hidden) * attention.scaling, attention)


def _attend_to_text(attention: Any, hidden: Tensor, batch: PackedBatch) -> Any:
    key, value = (_split_heads(p(hidden), attention) for p in (attention.k_proj, attention.v_proj))
    output = batch.attend(_make_queries(attention, hidden), key, value, scale=1, window=None)
    return attention.out_proj(output.flatten(1))


def _attend_to_audio(
    attention: Any, hidden: Tensor, chunks: Sequence[Chunk], heard: Sequence[tuple[Tensor, Tensor]]
) -> Any:
    """Has each chunk attend to its own audio. One call for all would have to copy every audio."""
    queries = _make_queries(attention, hidden).transpose(0, 1)[None]
    by_chunk = torch.split(queries, [chunk.num_tokens for chunk in chunks], dim=2)
    outputs = [
        scaled_dot_product_attention(query, key, value, scale=1)
        for query, (key, value) in zip(by_chunk, heard, strict=True)
    ]
    return attention.out_proj(torch.cat(outputs, dim=2)[0].transpose(0, 1).flatten(1))
