"""Tries an image at start-up, since a model that is given one wrongly raises no error."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten
from typing import Any

import torch
from PIL import Image
from transformers import AutoProcessor

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_worker.engines.transformers.attention import KVCache
from tokenwire_worker.engines.transformers.block_pool import count_blocks
from tokenwire_worker.engines.transformers.image_encoder import ImageEncoder
from tokenwire_worker.engines.transformers.model_runner import ModelRunner, check_logits
from tokenwire_worker.engines.transformers.scheduler import Chunk, TokenSequence
from tokenwire_worker.engines.transformers.vision import Vision
from tokenwire_worker.images.store import StoredImage

log = logging.getLogger(__name__)

_SIZE = (256, 64)  # a processor that enlarges every image makes the fewest tiles of a flat one
_BEFORE, _AFTER = "Look at this:", "It shows"


class ImageTrial:
    """Compares a packed batch that holds an image with the model's own forward pass.

    Make it while the model is unchanged, and call `run` once it has a runner.
    """

    def __init__(self, model: Any, folder: Path, trust_remote_code: bool) -> None:
        self._model = model
        self._expected: torch.Tensor | None = None
        if not hasattr(model.config, "vision_config"):
            return
        with _or_text_only(), torch.inference_mode():
            processor = AutoProcessor.from_pretrained(folder, trust_remote_code=trust_remote_code)
            self._encoder = encoder = ImageEncoder(model, processor)
            self._pixels = Image.merge("RGB", list(_draw_channels()))
            inputs = encoder.process(self._pixels, _BEFORE, _AFTER)
            self._token_ids = inputs["input_ids"][0].tolist()
            text = _BEFORE + processor.image_token + _AFTER
            self._prompt_ids = processor.tokenizer.encode(text, add_special_tokens=False)
            output = model(**encoder.to_device(inputs), use_cache=False, logits_to_keep=1)
            self._expected = output.logits[0, -1].float()

    def run(self, runner: ModelRunner) -> None:
        """Gives the runner its `vision` if the model passes."""
        if self._expected is None:
            return
        with _or_text_only():
            vision, trial_runner = Vision(self._encoder, self._model.device), copy.copy(runner)
            logits = self._run_packed(trial_runner, vision)
            check_logits(logits, self._expected, self._model.dtype)
            runner.vision = vision

    def _run_packed(self, runner: ModelRunner, vision: Vision) -> torch.Tensor:
        """Gives the prompt's logits, from chunks that cut its image, beside another request."""
        image = StoredImage("trial", b"", b"", *_SIZE, vision.prepare("trial", self._pixels))
        request = pb.GenerateRequest(prompt_ids=self._prompt_ids)
        images = vision.expand(request, [image])
        token_ids = request.prompt_ids[:]
        if token_ids != self._token_ids:
            raise NotImplementedError("an image's tokens depend on the text around it")
        if max(token_ids) >= self._model.config.get_text_config().vocab_size:
            raise NotImplementedError("an image's tokens are outside the vocabulary")

        blocks = list(range(count_blocks(len(token_ids)) + 1))
        runner.cache, runner.vision = KVCache(len(blocks)), vision
        sequence = TokenSequence(0, token_ids, block_table=blocks[1:], images=images)
        neighbour = TokenSequence(1, [self._encoder.feature_token], block_table=blocks[:1])
        start = 0
        for end in len(token_ids) // 2, len(token_ids) - 1, len(token_ids):
            chunks, failures = vision.encode([Chunk(sequence, start, end), Chunk(neighbour, 0, 1)])
            if failures and failures[0].error:
                raise NotImplementedError(failures[0].error.message)
            logits = runner.run(chunks, ranges=None)
            start = chunks[0].end
        return logits[chunks[0]]


def _draw_channels() -> Iterator[Image.Image]:
    """Yields three patterns, so that no two patches of the trial image look alike."""
    yield Image.linear_gradient("L").resize(_SIZE)
    yield Image.radial_gradient("L").resize(_SIZE)
    yield Image.effect_mandelbrot(_SIZE, (-2, -1, 1, 1), 20)


@contextmanager
def _or_text_only() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a model that is not made for this can fail in any way
        # An ImportError names the package that is missing only after its first line.
        cause = shorten(str(error), 300)
        log.warning("Serving text only, since a trial image failed: %s", cause)
