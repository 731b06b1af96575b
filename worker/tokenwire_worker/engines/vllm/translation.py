"""Converts the worker's requests to vLLM's, and vLLM's outputs to the worker's."""

import math
from collections.abc import Mapping
from itertools import islice
from typing import Any

from vllm import RequestOutput, SamplingParams
from vllm.logprobs import Logprob
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError
from tokenwire_worker.engines import rules
from tokenwire_worker.engines.base import Output
from tokenwire_worker.engines.vllm import penalties, ranges
from tokenwire_worker.vllm_plugin import with_resumed_ids

# On a GPU, more than 128 kill the engine, and vLLM may add its tokenizer's end token to ours.
_MAX_STOP_IDS = 127
_NEARLY_ZERO = 1e-6

_FINISH_REASONS = {
    None: pb.FINISH_REASON_UNSPECIFIED,
    "stop": pb.FINISH_REASON_STOP,
    "length": pb.FINISH_REASON_LENGTH,
}


def to_sampling_params(request: pb.GenerateRequest, model: pb.Model) -> SamplingParams:
    """Builds a request's `SamplingParams`.

    Resumed tokens are part of vLLM's prompt, so they are taken off the limits.
    """
    if len({*request.stop_token_ids, *model.end_token_ids}) > _MAX_STOP_IDS:
        raise RequestError(
            f"vLLM takes at most {_MAX_STOP_IDS} stop_token_ids, the model's end tokens included."
        )
    grammar = None
    if request.grammar.WhichOneof("kind"):
        lark = with_resumed_ids(request.grammar.lark, request.resumed_ids)
        grammar = StructuredOutputsParams(grammar=lark)
    settings = _to_sampling_settings(request.sampling, model)
    extra_args: dict[str, Any] = {}
    if allowed := rules.allowed_ranges(request):
        extra_args[ranges.ARGUMENT] = [(each.start, each.stop) for each in allowed]
    has_processors = pb.FEATURE_ALLOWED_RANGES in model.features  # ours come together
    if request.resumed_ids and has_processors:
        amounts = settings.pop("presence_penalty", 0.0), settings.pop("frequency_penalty", 0.0)
        if any(amounts):
            extra_args[penalties.ARGUMENT] = (*amounts, len(request.prompt_ids))
    if request.HasField("prompt_logprobs"):  # flat, they take no object for each value
        settings |= {"prompt_logprobs": request.prompt_logprobs, "flat_logprobs": True}
    return SamplingParams(
        max_tokens=request.max_tokens - len(request.resumed_ids),
        min_tokens=max(request.min_tokens - len(request.resumed_ids), 0),
        ignore_eos=True,  # the end tokens are those that Describe names, not vLLM's choice
        stop_token_ids=list(rules.stop_ids(request, model)),
        logprobs=request.logprobs if request.HasField("logprobs") else None,
        structured_outputs=grammar,
        extra_args=extra_args or None,
        output_kind=RequestOutputKind.DELTA,
        detokenize=False,
        skip_clone=True,
        **settings,
    )


def _to_sampling_settings(sampling: pb.Sampling, model: pb.Model) -> dict[str, Any]:
    """Converts `Sampling` to vLLM's arguments of the same names, within what float32 holds."""
    settings = {field.name: value for field, value in sampling.ListFields()}
    settings["logit_bias"] = dict(sampling.logit_bias) or None
    settings["repetition_penalty"] = rules.clamp_factor(sampling.repetition_penalty or 1)
    settings["top_p"] = max(sampling.top_p or 1, _NEARLY_ZERO)
    if sampling.top_k >= model.vocab_size:
        settings["top_k"] = 0
    if 0 < sampling.temperature < _NEARLY_ZERO:
        settings["temperature"] = 0
    if sampling.seed == -1:
        settings["seed"] = 2**63 - 1  # to vLLM, -1 means no seed
    return settings


def to_output(key: int, request: pb.GenerateRequest, result: RequestOutput) -> Output:
    completion = result.outputs[0]
    reason = _FINISH_REASONS.get(completion.finish_reason)
    if reason is None:
        message = f"vLLM ended the request with {completion.finish_reason!r}."
        raise RequestError(message, code=pb.ERROR_CODE_INTERNAL)
    output = Output(key, completion.token_ids, reason)
    if completion.logprobs:
        output.logprobs = [
            _to_logprobs(token_id, candidates, request.logprobs)
            for token_id, candidates in zip(completion.token_ids, completion.logprobs, strict=True)
        ]
    return output


def to_prompt_logprobs(request: pb.GenerateRequest, result: RequestOutput) -> pb.PromptLogprobs:
    """Packs the prompt's log probabilities, which come whole in a request's first output."""
    scores = pb.PromptLogprobs()
    places = zip(request.prompt_ids, result.prompt_logprobs, strict=True)
    for token_id, candidates in islice(places, 1, None):
        top = sorted(candidates.items(), key=lambda each: each[1].rank)[: request.prompt_logprobs]
        scores.logprobs.append(candidates[token_id].logprob)
        scores.ranks.append(candidates[token_id].rank)
        scores.top_ids.extend(top_id for top_id, _ in top)
        scores.top_logprobs.extend(candidate.logprob for _, candidate in top)
    return scores


def _to_logprobs(chosen: int, candidates: Mapping[int, Logprob], num_top: int) -> pb.TokenLogprobs:
    # vLLM takes them after a grammar has set the tokens that it forbids to minus infinity.
    values = {token: c.logprob for token, c in candidates.items() if math.isfinite(c.logprob)}
    top_ids = sorted(values, key=lambda token: -values[token])[:num_top]
    return pb.TokenLogprobs(
        logprob=candidates[chosen].logprob,
        top_ids=top_ids,
        top_logprobs=[values[token] for token in top_ids],
    )
