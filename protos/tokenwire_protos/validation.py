"""The rules of `GenerateRequest`.

The router applies them before it sends headers, and the worker before its engine sees a request.
"""

import hashlib
import sys
from collections.abc import Collection

import grpc

from tokenwire_protos.v1 import worker_pb2 as pb

MAX_LOGIT_BIAS_ENTRIES = 1024
MAX_STOP_TOKEN_IDS = 128
MAX_ALLOWED_RANGES = 128
MAX_TOP_LOGPROBS = 20
MAX_PROMPT_LOGPROBS = 1_000_000  # alternatives included
MAX_REQUEST_ID_CHARS = 128
MAX_CACHE_SALT_CHARS = 1024
MAX_GRAMMAR_BYTES = 512 << 10
GRAMMAR_TIMEOUT_S = 5
BYTES_PER_SAMPLE = 2
MAX_IMAGES = 256
MAX_IMAGE_PIXELS = 1 << 26
MAX_IMAGE_ASPECT_RATIO = 200
MAX_REQUEST_IMAGE_BYTES = 32 << 20
MAX_REQUEST_PIXELS = 600_000_000

GRPC_STATUS = {
    pb.ERROR_CODE_INVALID_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    pb.ERROR_CODE_CONTEXT_LENGTH_EXCEEDED: grpc.StatusCode.OUT_OF_RANGE,
    pb.ERROR_CODE_MODEL_NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    pb.ERROR_CODE_OVERLOADED: grpc.StatusCode.RESOURCE_EXHAUSTED,
    pb.ERROR_CODE_DRAINING: grpc.StatusCode.UNAVAILABLE,
    pb.ERROR_CODE_ENGINE_DEAD: grpc.StatusCode.UNAVAILABLE,
    pb.ERROR_CODE_INTERNAL: grpc.StatusCode.INTERNAL,
    pb.ERROR_CODE_IMAGE_MISSING: grpc.StatusCode.FAILED_PRECONDITION,
}

_DIGEST_BYTES = 32
_FEW_TOKENS = 128
_ABOVE_ZERO = sys.float_info.min
_FINITE = sys.float_info.max
_SAMPLING_BOUNDS = {
    "temperature": (0, 2, "from 0 to 2"),
    "top_p": (_ABOVE_ZERO, 1, "above 0 and at most 1"),
    "min_p": (0, 1, "from 0 to 1"),
    "presence_penalty": (-2, 2, "from -2 to 2"),
    "frequency_penalty": (-2, 2, "from -2 to 2"),
    "repetition_penalty": (_ABOVE_ZERO, _FINITE, "above 0"),
}


class RequestError(Exception):
    """The reason why a request cannot be served. `field` names the field at fault, if any."""

    def __init__(
        self,
        message: str,
        field: str | None = None,
        code: pb.ErrorCode.ValueType = pb.ERROR_CODE_INVALID_REQUEST,
    ) -> None:
        super().__init__(message)
        self.field = field
        self.code = code


def check_request(request: pb.GenerateRequest, model: pb.Model) -> None:
    """Raises `RequestError` unless `model` can serve `request`."""
    check_model_name(request.model, model)
    if digest := request.adapter_digest:
        _check_adapter(pb.Adapter(name=request.model, digest=digest), model)
    _check_lengths(request, model)
    _check_audio(len(request.audio), model)
    _check_sampling(request.sampling, model)
    check_features(request, model)
    if request.HasField("prompt_logprobs"):
        _check_prompt_logprobs(request, model)
    if request.images:
        _check_images(request.images, model)
        _check_placeholders(request, model)
    _check_count("stop_token_ids", request.stop_token_ids, MAX_STOP_TOKEN_IDS)
    _check_count("request_id", request.request_id, MAX_REQUEST_ID_CHARS)
    _check_count("cache_salt", request.cache_salt, MAX_CACHE_SALT_CHARS)
    _check_count("allowed_ranges", request.allowed_ranges, MAX_ALLOWED_RANGES)
    check_token_ids("prompt", request.prompt_ids, model)
    check_token_ids("resumed_ids", request.resumed_ids, model)
    check_token_ids("stop_token_ids", request.stop_token_ids, model)
    for allowed in request.allowed_ranges:
        if not allowed.start < allowed.end <= model.vocab_size:
            raise RequestError(
                f"The allowed range [{allowed.start}, {allowed.end}) is empty or outside the "
                f"vocabulary of {model.vocab_size} tokens.",
                "allowed_ranges",
            )


def check_measure_request(request: pb.MeasureImagesRequest, model: pb.Model) -> None:
    """Raises `RequestError` unless `model` can measure the images of `request`."""
    check_model_name(request.model, model)
    _check_images(request.images, model)
    _check_count("cache_salt", request.cache_salt, MAX_CACHE_SALT_CHARS)


def digest_image(data: bytes) -> bytes:
    """Gives the `Image.digest` of an image file."""
    return hashlib.sha256(data).digest()


def check_total_pixels(num_pixels: int) -> None:
    """Raises if a request's images have too many pixels together."""
    if num_pixels > MAX_REQUEST_PIXELS:
        message = f"The images have more than {MAX_REQUEST_PIXELS:,} pixels in all."
        raise RequestError(message, "images")


def count_prompt_logprobs(request: pb.GenerateRequest) -> int:
    """How many log probabilities a request asks for its prompt, alternatives included."""
    is_asked = request.HasField("prompt_logprobs")
    return len(request.prompt_ids) * (1 + request.prompt_logprobs) if is_asked else 0


def check_total_prompt_logprobs(count: int) -> None:
    if count > MAX_PROMPT_LOGPROBS:
        raise RequestError(
            f"The prompt's logprobs, with their alternatives, would be {count:,}; the limit is "
            f"{MAX_PROMPT_LOGPROBS:,}.",
            "prompt_logprobs",
        )


def check_model_name(name: str, model: pb.Model) -> None:
    is_own = not name or name == model.name or name in model.aliases
    if not (is_own or any(name == adapter.name for adapter in model.adapters)):
        message = f"The model {name[:200]!r} is not served here; {model.name!r} is."
        raise RequestError(message, "model", pb.ERROR_CODE_MODEL_NOT_FOUND)


def check_token_ids(field: str, token_ids: Collection[int], model: pb.Model) -> None:
    if token_ids and (highest := _find_highest(token_ids)) >= model.vocab_size:
        raise RequestError(
            f"{field} holds the token ID {highest}, which is outside the vocabulary of "
            f"{model.vocab_size} tokens.",
            field,
        )


def check_prompt_length(num_tokens: int, model: pb.Model, *, at_least: bool = False) -> None:
    """Raises if the prompt fills the context. With `at_least`, the count is a lower bound."""
    if num_tokens >= model.context_length:
        raise RequestError(
            f"This model's maximum context length is {model.context_length} tokens. The prompt "
            f"has {'at least ' if at_least else ''}{num_tokens}, which leaves no room for output.",
            "prompt",
            pb.ERROR_CODE_CONTEXT_LENGTH_EXCEEDED,
        )


def _find_highest(token_ids: Collection[int]) -> int:
    # numpy copies a repeated field in one go, a hundred times faster than Python walks it.
    if len(token_ids) > _FEW_TOKENS and hasattr(token_ids, "__array__"):
        return int(token_ids.__array__().max())
    return max(token_ids)


def _check_adapter(adapter: pb.Adapter, model: pb.Model) -> None:
    if adapter not in model.adapters:
        message = f"No adapter {adapter.name!r} with that digest is served here."
        raise RequestError(message, "adapter_digest", pb.ERROR_CODE_MODEL_NOT_FOUND)


def _check_lengths(request: pb.GenerateRequest, model: pb.Model) -> None:
    if not request.prompt_ids:
        raise RequestError("The prompt is empty.", "prompt")
    check_prompt_length(len(request.prompt_ids), model)
    if request.HasField("max_tokens"):
        if request.max_tokens < 1:
            raise RequestError("max_tokens must be at least 1.", "max_tokens")
        if request.min_tokens > request.max_tokens:
            raise RequestError("min_tokens must not exceed max_tokens.", "min_tokens")


def _check_audio(num_bytes: int, model: pb.Model) -> None:
    if not model.max_audio_samples:
        if num_bytes:
            raise RequestError(f"The model {model.name!r} takes no audio.", "audio")
        return
    num_samples, spare = divmod(num_bytes, BYTES_PER_SAMPLE)
    if not num_bytes:
        raise RequestError(f"The model {model.name!r} needs audio in every request.", "audio")
    if spare:
        raise RequestError(f"audio must be 16-bit samples, but has {num_bytes} bytes.", "audio")
    if num_samples > model.max_audio_samples:
        raise RequestError(
            f"audio has {num_samples} samples; the limit is {model.max_audio_samples}, which is "
            f"{model.max_audio_samples / model.sample_rate:g} s.",
            "audio",
        )


def _check_images(images: Collection[pb.Image], model: pb.Model) -> None:
    if pb.FEATURE_IMAGES not in model.features:
        raise RequestError(f"The model {model.name!r} takes no images here.", "images")
    _check_count("images", images, model.max_images)
    num_bytes = 0
    for index, image in enumerate(images):
        size = len(image.data)
        if len(image.digest) != _DIGEST_BYTES and (image.digest or not size):
            message = f"images[{index}] needs data, or a digest of {_DIGEST_BYTES} bytes."
            raise RequestError(message, "images")
        num_bytes += size
    if num_bytes > MAX_REQUEST_IMAGE_BYTES:
        message = f"The images have {num_bytes} bytes; the limit is {MAX_REQUEST_IMAGE_BYTES}."
        raise RequestError(message, "images")


def _check_placeholders(request: pb.GenerateRequest, model: pb.Model) -> None:
    num_placeholders = request.prompt_ids[:].count(model.image_token_id)
    if num_placeholders != len(request.images):
        raise RequestError(
            f"The prompt must hold the image token {model.image_token_id} once for each image, "
            f"but has {num_placeholders} for {len(request.images)}.",
            "prompt",
        )


def _check_sampling(sampling: pb.Sampling, model: pb.Model) -> None:
    for field, value in sampling.ListFields():
        if field.name in _SAMPLING_BOUNDS:
            lowest, highest, rule = _SAMPLING_BOUNDS[field.name]
            if not lowest <= value <= highest:
                raise RequestError(f"{field.name} must be {rule}, not {value:g}.", field.name)
    _check_count("logit_bias", sampling.logit_bias, MAX_LOGIT_BIAS_ENTRIES)
    check_token_ids("logit_bias", sampling.logit_bias, model)
    if not all(-100 <= bias <= 100 for bias in sampling.logit_bias.values()):
        raise RequestError("logit_bias values must be from -100 to 100.", "logit_bias")


def check_features(request: pb.GenerateRequest, model: pb.Model) -> None:
    if request.HasField("logprobs"):
        if pb.FEATURE_LOGPROBS not in model.features:
            raise RequestError(f"The {model.engine} engine gives no logprobs.", "logprobs")
        if request.logprobs > MAX_TOP_LOGPROBS:
            raise RequestError(f"logprobs must be at most {MAX_TOP_LOGPROBS}.", "logprobs")
    if request.cache_salt and pb.FEATURE_CACHE_SALT not in model.features:
        raise RequestError("A worker of this model cannot keep caches apart.", "cache_salt")
    if request.grammar.WhichOneof("kind"):
        if pb.FEATURE_GRAMMAR not in model.features:
            raise RequestError(f"The {model.engine} engine cannot enforce a grammar.", "grammar")
        if request.resumed_ids and pb.FEATURE_RESUMED_GRAMMAR not in model.features:
            message = "A worker of this model cannot resume a request with a grammar."
            raise RequestError(message, "resumed_ids")


def _check_prompt_logprobs(request: pb.GenerateRequest, model: pb.Model) -> None:
    field = "prompt_logprobs"
    if pb.FEATURE_PROMPT_LOGPROBS not in model.features:
        raise RequestError("A worker of this model gives no logprobs of the prompt.", field)
    if request.prompt_logprobs > MAX_TOP_LOGPROBS:
        raise RequestError(f"{field} must be at most {MAX_TOP_LOGPROBS}.", field)
    for other in "resumed_ids", "audio", "images":
        if getattr(request, other):
            raise RequestError(f"{field} cannot be combined with {other}.", field)
    check_total_prompt_logprobs(count_prompt_logprobs(request))


def _check_count(field: str, entries: Collection[object], limit: int) -> None:
    if len(entries) > limit:
        raise RequestError(f"{field} has a length of {len(entries)}; the limit is {limit}.", field)
