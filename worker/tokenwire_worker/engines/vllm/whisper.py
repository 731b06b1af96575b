"""Builds vLLM's input for Whisper: the audio for its encoder, and the tokens for its decoder."""

from typing import Any

from vllm import AsyncLLMEngine

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_worker.engines.audio import to_waveform
from tokenwire_worker.engines.rules import hashed_cache_salt, prefill_ids


async def render_whisper(llm: AsyncLLMEngine, request: pb.GenerateRequest, model: pb.Model) -> Any:
    """Has vLLM extract the audio's features, on a thread of its own."""
    token_ids = prefill_ids(request)
    encoder_prompt = {
        "prompt_token_ids": [0],  # the placeholder that vLLM replaces with the audio
        "multi_modal_data": {"audio": (to_waveform(request.audio), model.sample_rate)},
        "cache_salt": hashed_cache_salt(request) or None,
    }
    prompt = {"encoder_prompt": encoder_prompt, "decoder_prompt": {"prompt_token_ids": token_ids}}
    (rendered,) = await llm.renderer.render_cmpl_async([prompt])
    # vLLM 0.32 puts a second start token before a hint, which ruins the transcript.
    rendered["decoder_prompt"]["prompt_token_ids"] = token_ids
    return rendered
