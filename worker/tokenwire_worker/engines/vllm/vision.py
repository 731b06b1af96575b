"""Has vLLM's own processor measure images, and put their tokens into prompts."""

import asyncio
import copy
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from PIL import Image
from vllm import AsyncLLMEngine

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import MAX_IMAGES
from tokenwire_worker.engines.base import GIB, TokenCount, first_line
from tokenwire_worker.engines.rules import hashed_cache_salt, prefill_ids
from tokenwire_worker.images.cache import SizedCache
from tokenwire_worker.images.store import ImageStore, StoredImage

log = logging.getLogger(__name__)

_MAX_PIXEL_BYTES = GIB // 2
_BYTES_PER_PIXEL = 4  # as Pillow keeps RGB
_TRIAL_SIZE = (256, 64)


class VllmVision:
    """Renders prompts with images. vLLM caches what it makes of an image under the store's key."""

    def __init__(self, llm: AsyncLLMEngine) -> None:
        self.store = ImageStore(self._measure)
        self._renderer = llm.renderer
        self._takes_media = llm.model_config.supports_multimodal_inputs
        self._pixels: SizedCache[Image.Image] = SizedCache(_MAX_PIXEL_BYTES)
        self._decoding_again = asyncio.Lock()
        self._one_image_ids: list[int] = []  # a prompt that shows one image and nothing else

    async def declare(self, model: pb.Model) -> None:
        """Adds FEATURE_IMAGES and the placeholder to the description, if the model sees."""
        if not self._takes_media:
            return
        try:
            processor = self._renderer.get_mm_processor()
            if max_images := min(processor.info.allowed_mm_limits.get("image", 0), MAX_IMAGES):
                model.image_token_id = await self._find_placeholder(processor)
                model.max_images = max_images
                model.features.append(pb.FEATURE_IMAGES)
        except Exception as error:  # a model's processor may raise anything
            log.warning("Serving text only, since a trial image failed: %s", first_line(error))

    async def render(
        self, request: pb.GenerateRequest, images: Sequence[StoredImage[Any]]
    ) -> tuple[Any, pb.GenerateRequest]:
        """Makes vLLM's input, and a copy of the request whose prompt has the images in place."""
        prompt = await self._render_stored(prefill_ids(request), images)
        if salt := hashed_cache_salt(request):
            prompt["cache_salt"] = salt
        token_ids, expanded = prompt["prompt_token_ids"], copy.deepcopy(request)
        expanded.prompt_ids[:] = token_ids[: len(token_ids) - len(request.resumed_ids)]
        return prompt, expanded

    async def _render_stored(self, token_ids: list[int], images: Sequence[StoredImage[Any]]) -> Any:
        keys = [image.key for image in images]
        with suppress(ValueError):  # vLLM has dropped an image too
            return await self._render(token_ids, keys, list(map(self._pixels.get, keys)))
        async with self._decoding_again:
            pixels = {
                image.key: self._pixels.get(image.key) or await self.store.decode(image.data)
                for image in dict.fromkeys(images)
            }
            return await self._render(token_ids, keys, [pixels[key] for key in keys])

    async def _find_placeholder(self, processor: Any) -> int:
        """Finds the token at which vLLM puts an image, in the text that it profiles with."""
        text = processor.dummy_inputs.get_dummy_text({"image": 1})
        self._one_image_ids = self._renderer.tokenizer.encode(text, add_special_tokens=False)
        rendered = await self._render_alone("trial", Image.new("RGB", _TRIAL_SIZE))
        [place] = rendered["mm_placeholders"]["image"]
        if not self._one_image_ids:
            raise NotImplementedError("no token stands for an image")
        return self._one_image_ids[min(place.offset, len(self._one_image_ids) - 1)]

    async def _measure(self, key: str, pixels: Image.Image) -> TokenCount:
        rendered = await self._render_alone(key, pixels)
        self._pixels.put(key, pixels, pixels.width * pixels.height * _BYTES_PER_PIXEL)
        return TokenCount(len(rendered["prompt_token_ids"]) - len(self._one_image_ids) + 1)

    async def _render_alone(self, key: str, pixels: Image.Image) -> Any:
        # vLLM takes what is in its usual cache to have reached the engine, and this never will.
        return await self._render(self._one_image_ids[:], [key], [pixels], skip_mm_cache=True)

    async def _render(
        self,
        token_ids: list[int],
        keys: list[str],
        pixels: Sequence[Image.Image | None],
        skip_mm_cache: bool = False,
    ) -> Any:
        prompt = {
            "prompt_token_ids": token_ids,
            "multi_modal_data": {"image": pixels},
            "multi_modal_uuids": {"image": keys},
        }
        [rendered] = await self._renderer.render_cmpl_async([prompt], skip_mm_cache=skip_mm_cache)
        return rendered
