"""Gives each step the features and positions of the images in its chunks."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError
from tokenwire_worker import metrics
from tokenwire_worker.engines.base import GIB, Output, first_line
from tokenwire_worker.engines.transformers.image_encoder import ImageEncoder, Inputs
from tokenwire_worker.engines.transformers.prompt_images import (
    ImageLayout,
    ImageSpan,
    PromptImages,
    expand_prompt,
)
from tokenwire_worker.engines.transformers.scheduler import Chunk
from tokenwire_worker.engines.transformers.transfer import upload
from tokenwire_worker.images.cache import SizedCache
from tokenwire_worker.images.decoding import decode_image
from tokenwire_worker.images.store import ImageStore, StoredImage

_MAX_INPUT_BYTES = GIB  # of images that are processed, but not yet encoded
_MAX_FEATURE_BYTES = GIB


class Vision:
    """The transformers engine's images, from their pixels to the model's arguments for a step.

    An image is encoded only when a chunk reaches it, so never if the prefix cache has its blocks.
    """

    def __init__(self, encoder: ImageEncoder, device: torch.device) -> None:
        self.store = ImageStore(self._prepare_on_thread)
        self.placeholder = encoder.placeholder
        self._encoder = encoder
        self._device = device
        self._thread = ThreadPoolExecutor(1, "processor")
        self._inputs: SizedCache[Inputs] = SizedCache(_MAX_INPUT_BYTES)
        self._features: SizedCache[Tensor] = SizedCache(_MAX_FEATURE_BYTES)
        self._step_features: dict[str, Tensor] = {}

    def prepare(self, key: str, pixels: Image.Image) -> ImageLayout:
        """Runs the processor on a new image, and keeps the result for the encoder."""
        inputs = self._encoder.process(pixels)
        num_bytes = sum(value.nbytes for value in inputs.values() if isinstance(value, Tensor))
        self._inputs.put(key, inputs, num_bytes)
        return self._encoder.lay_out(inputs)

    def expand(
        self, request: pb.GenerateRequest, images: Sequence[StoredImage[ImageLayout]]
    ) -> PromptImages:
        """Puts the images' tokens into the request's prompt."""
        encoder = self._encoder
        token_ids, spans = expand_prompt(
            request.prompt_ids[:], self.placeholder, images, encoder.merges
        )
        request.prompt_ids[:] = token_ids
        return PromptImages(spans, encoder.is_causal_without_window)

    def encode(self, chunks: Sequence[Chunk]) -> tuple[list[Chunk], list[Output]]:
        """Gets the features for a step, and gives the chunks that can run and any failure.

        To keep steps short, only one image is encoded, and a chunk ends before any other new one.
        """
        self._step_features = {}
        ready, failures, may_encode = [], [], True
        for chunk in chunks:
            sequence, end = chunk.sequence, chunk.end
            if not sequence.images:
                ready.append(chunk)
                continue
            try:
                for span in _find_spans(chunk):
                    features = self._features.get(span.image.key)
                    if features is None and not may_encode:
                        end = span.start
                        break
                    if features is None:
                        may_encode = False
                        features = self._encode(span.image)
                    self._step_features[span.image.key] = features
            except Exception as error:  # such as running out of memory
                message = f"The model failed on an image: {first_line(error)}"
                failures.append(Output.from_exception(sequence.key, RequestError(message)))
                continue
            if end > chunk.start:
                ready.append(Chunk(sequence, chunk.start, sequence.images.find_chunk_end(end)))
        return ready, failures

    def make_arguments(self, chunks: Sequence[Chunk]) -> dict[str, Any]:
        """The model's arguments for the images of chunks from `encode`, packed in this order."""
        arguments: dict[str, Any] = {}
        if self._encoder.has_position_axes and any(chunk.sequence.images for chunk in chunks):
            pieces = [_find_positions(chunk) for chunk in chunks]
            num_axes = max(map(len, pieces))
            positions = torch.cat([piece.expand(num_axes, -1) for piece in pieces], 1)
            arguments["position_ids"] = upload(positions[:, None], self._device)
        if self._step_features:
            stray = self._encoder.embed_stray_token(len(next(iter(self._step_features.values()))))
            features = torch.cat([part for c in chunks for part in self._gather(c, stray)], 1)
            if features.numel():
                output = self._encoder.to_encoder_output(upload(features, self._device))
                arguments["mm_encoder_outputs"] = {"image": output}
        return arguments

    async def _prepare_on_thread(self, key: str, pixels: Image.Image) -> ImageLayout:
        return await asyncio.wrap_future(self._thread.submit(self.prepare, key, pixels))

    def _encode(self, image: StoredImage[ImageLayout]) -> Tensor:
        if (inputs := self._inputs.pop(image.key)) is None:
            metrics.IMAGES_DECODED.inc()
            inputs = self._encoder.process(decode_image(image.data))
        features = self._encoder.encode(inputs)
        self._features.put(image.key, features, features.nbytes)
        return features

    def _gather(self, chunk: Chunk, stray: Tensor) -> Iterator[Tensor]:
        """Yields features for every feature token in a chunk, since the model fills them all."""

        def count(start: int, end: int) -> int:
            return chunk.sequence.token_ids[start:end].count(self._encoder.feature_token)

        index = chunk.start
        for image, start, end in _find_spans(chunk):
            yield stray.expand(-1, count(index, start), -1)
            index = min(end, chunk.end)
            rows = slice(count(start, chunk.start), count(start, index))
            yield self._step_features[image.key][:, rows]
        yield stray.expand(-1, count(index, chunk.end), -1)


def _find_spans(chunk: Chunk) -> list[ImageSpan]:
    images = chunk.sequence.images
    return images.find_spans(chunk.start, chunk.end) if images else []


def _find_positions(chunk: Chunk) -> Tensor:
    if images := chunk.sequence.images:
        return images.find_positions(chunk.start, chunk.end)
    return torch.arange(chunk.start, chunk.end)[None]
