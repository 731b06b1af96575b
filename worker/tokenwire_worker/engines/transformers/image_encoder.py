"""Runs a model's own processor and vision encoder on one image at a time."""

import inspect
import math
import threading
from collections.abc import Callable, Mapping
from itertools import groupby, product
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from tokenwire_worker.engines.transformers.prompt_images import ImageLayout

# An encoder's cost grows with the square of this, and every other request waits for it.
MAX_IMAGE_TOKENS = 4096

_MAX_NEWLINES = 32

Inputs = Mapping[str, Any]


class ImageEncoder:
    """Turns pixels into tokens and features, and features into the model's argument for them.

    Features are [layer, token, channel]: the embeddings, then what Qwen3-VL adds to early layers.
    """

    def __init__(self, model: Any, processor: Any) -> None:
        self._model = model
        self._processor = processor
        self._lock = threading.Lock()  # a tokenizer fails if two threads use it at once
        self._sample_output: Any = None
        self.placeholder: int = processor.tokenizer.convert_tokens_to_ids(processor.image_token)
        self.feature_token: int = model.config.image_token_id
        self.merges = _find_newline_merges(processor.tokenizer)

        # Gemma 3 lets an image's tokens see each other in all layers, and Gemma 4 in sliding ones.
        setting = getattr(model.config.get_text_config(), "use_bidirectional_attention", None)
        self.is_causal_without_window = setting == "vision"
        self._is_bidirectional = setting == "vision" or model.config.model_type == "gemma3"
        has_token_types = "token_type_ids" in inspect.signature(model.forward).parameters
        if has_token_types and not self._is_bidirectional:
            raise NotImplementedError("its attention depends on the types of tokens")

    @property
    def has_position_axes(self) -> bool:
        """Whether positions count an image's rows and columns, as in Qwen-VL."""
        return hasattr(self._model.base_model, "get_rope_index")

    def process(self, pixels: Image.Image, before: str = "", after: str = "") -> Inputs:
        """Gives the model's inputs for one image, scaled down if it would take too many tokens."""
        with self._lock:
            inputs: Inputs = self._processor(
                text=[before + self._processor.image_token + after],
                images=[[pixels]],
                add_special_tokens=False,
                return_tensors="pt",
            )
        excess = inputs["input_ids"].numel() / MAX_IMAGE_TOKENS
        if excess <= 1:
            return inputs
        # A processor that gives every image the same tokens ends this with an error, at size 0.
        width, height = (int(side * 0.95 / math.sqrt(excess)) for side in pixels.size)
        return self.process(pixels.resize((width, height)), before, after)

    def lay_out(self, inputs: Inputs) -> ImageLayout:
        token_ids = inputs["input_ids"][0].tolist()
        positions = None
        if self.has_position_axes:
            positions = _call(self._model.base_model.get_rope_index, inputs)[0][:, 0]
        runs, index = [], 0
        for token_id, group in groupby(token_ids):
            start, index = index, index + len(list(group))
            if token_id == self.feature_token and self._is_bidirectional:
                runs.append(range(start, index))
        return ImageLayout(token_ids, positions, runs)

    def to_device(self, inputs: Inputs) -> Inputs:
        """Moves a processor's output to the model's device, with the pixels in its precision."""
        model = self._model
        return {
            name: value.to(model.device, model.dtype if value.is_floating_point() else None)
            for name, value in inputs.items()
            if isinstance(value, Tensor)
        }

    @torch.inference_mode()
    def encode(self, inputs: Inputs) -> Tensor:
        """Gives an image's features, in the host's memory."""
        get_features = self._model.base_model.get_image_features
        output = _call(get_features, self.to_device(inputs), return_dict=True)
        self._sample_output = self._sample_output or output
        layers = [output.pooler_output, *(output.get("deepstack_features") or ())]
        features = torch.stack([_to_rows(layer) for layer in layers]).to("cpu", self._model.dtype)
        # The model would fail on either for all the requests of a step.
        if features.shape[1] != (inputs["input_ids"] == self.feature_token).sum():
            raise ValueError("its features do not match its tokens")
        if not features.isfinite().all():
            raise ValueError(f"its features overflow in {self._model.dtype}")
        return features

    @torch.inference_mode()
    def embed_stray_token(self, num_layers: int) -> Tensor:
        """Gives the features with which a `feature_token` outside any image stays plain text."""
        token = torch.tensor([self.feature_token], device=self._model.device)
        embedding = self._model.get_input_embeddings()(token).cpu()
        return torch.stack([embedding, *[torch.zeros_like(embedding)] * (num_layers - 1)])

    def to_encoder_output(self, features: Tensor) -> Any:
        """Wraps features as the encoder would have, had they been those of one image."""
        sample = self._sample_output
        fields = {"pooler_output": _shape_like(sample.pooler_output, features[0])}
        if len(features) > 1:
            layer = sample.deepstack_features[0]
            fields["deepstack_features"] = [_shape_like(layer, rows) for rows in features[1:]]
        return type(sample)(**fields)


def _call(function: Callable[..., Any], inputs: Inputs, **options: Any) -> Any:
    """Calls `function` with those of a processor's outputs that it names."""
    names = inspect.signature(function).parameters
    return function(**{name: inputs[name] for name in inputs if name in names}, **options)


def _to_rows(output: Any) -> Tensor:
    """Flattens an encoder's tensor, or its list of one for each image, to [token, channel]."""
    parts = [output] if isinstance(output, Tensor) else output
    return torch.cat([part.flatten(0, -2) for part in parts])


def _shape_like(sample: Any, rows: Tensor) -> Any:
    if isinstance(sample, Tensor):
        return rows[(None,) * (sample.ndim - 2)]
    return [_shape_like(sample[0], rows)]


def _find_newline_merges(tokenizer: Any) -> dict[tuple[int, int], int]:
    """Maps two runs of newlines to the token for both. Gemma 3 puts such runs around an image."""
    runs = {n: tokenizer.encode("\n" * n, add_special_tokens=False) for n in range(_MAX_NEWLINES)}
    tokens = {n: token_ids[0] for n, token_ids in runs.items() if n and len(token_ids) == 1}
    pairs = product(tokens, repeat=2)
    return {(tokens[a], tokens[b]): tokens[a + b] for a, b in pairs if a + b in tokens}
