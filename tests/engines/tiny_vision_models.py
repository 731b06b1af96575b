"""Random models of real architectures that see, each with its family's real processor."""

import sys
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from unittest import mock

import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models
from transformers import AutoConfig, AutoModelForImageTextToText, PreTrainedTokenizerFast

from tests.engines.client import request
from tests.engines.tiny_models import SIZES, Run
from tests.engines.vision_reference import VisionReference
from tests.support.vision import save
from tokenwire_protos.v1 import worker_pb2 as pb

_TOKENS = [
    *map(chr, range(32, 127)),
    *("\n" * n for n in range(1, 5)),
    *["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"],
    *["<start_of_image>", "<image_soft_token>", "<end_of_image>"],
    *["[IMG]", "[IMG_BREAK]", "[IMG_END]"],
]
_IDS = {token: index for index, token in enumerate(_TOKENS)}
_TEXT = SIZES | {"hidden_size": 64, "head_dim": 16, "initializer_range": 0.12}
_ENCODER = {"hidden_size": 32, "intermediate_size": 32, "initializer_range": 0.1}
_LAYERS = {"num_hidden_layers": 1, "num_attention_heads": 2}
_QWEN_ROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
_QWEN_ENCODER = _ENCODER | {"depth": 2, "num_heads": 2, "out_hidden_size": 64, "patch_size": 4}
_QWEN = {
    "text_config": _TEXT | {"rope_parameters": _QWEN_ROPE},
    "image_token_id": _IDS["<|image_pad|>"],
    "video_token_id": _IDS["<|video_pad|>"],
    "vision_start_token_id": _IDS["<|vision_start|>"],
    "vision_end_token_id": _IDS["<|vision_end|>"],
}
CONFIGS = {
    "qwen2_5_vl": _QWEN | {"vision_config": _QWEN_ENCODER | {"fullatt_block_indexes": [1]}},
    "qwen3_vl": _QWEN | {"vision_config": _QWEN_ENCODER | {"deepstack_visual_indexes": [0, 1]}},
    "gemma3": {
        "text_config": _TEXT
        | {"sliding_window": 40, "layer_types": ["sliding_attention", "full_attention"]},
        "vision_config": _ENCODER | _LAYERS | {"image_size": 64, "patch_size": 8},
        "mm_tokens_per_image": 64,
        "image_token_index": _IDS["<image_soft_token>"],
    },
    "mistral3": {
        "text_config": _TEXT | {"model_type": "mistral"},
        "vision_config": _ENCODER | _LAYERS | {"model_type": "pixtral", "patch_size": 4},
        "image_token_index": _IDS["[IMG]"],
    },
}
_MARKS = {"gemma3": "<start_of_image>", "mistral3": "[IMG]"}


def image_mark(model_type):
    """What the family's template writes for an image."""
    return _MARKS.get(model_type, "<|vision_start|><|image_pad|><|vision_end|>")


@contextmanager
def seeing_model(folder, model_type):
    """Writes the model, has `AutoProcessor` give its processor, and yields its reference."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **CONFIGS[model_type], tie_word_embeddings=False)
    model = AutoModelForImageTextToText.from_config(config)
    if model_type == "gemma3":  # which starts as zeros
        torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight, std=0.2)
    model.save_pretrained(folder)
    processor = _make_processor(model_type)
    processor.tokenizer.save_pretrained(folder)
    with mock.patch.object(transformers.AutoProcessor, "from_pretrained", return_value=processor):
        yield VisionReference(folder, processor)


def _make_processor(model_type):
    """Builds a processor on Pillow, since a CPU build of torch may have no torchvision."""
    merges = [("\n", "\n"), ("\n\n", "\n\n"), ("\n\n", "\n")]
    names = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
    names["image_token"] = "<image_soft_token>"
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.BPE(_IDS, merges)),
        **names if model_type == "gemma3" else {},
    )
    tokenizer.add_tokens([token for token in _TOKENS if len(token) > 4], special_tokens=True)
    with ExitStack() as patches:
        check = "check_argument_for_proper_class"  # which would ask for a video processor
        patches.enter_context(mock.patch.object(transformers.ProcessorMixin, check))
        if model_type == "gemma3":
            images = transformers.Gemma3ImageProcessorPil(size={"height": 64, "width": 64})
            return transformers.Gemma3Processor(images, tokenizer, image_seq_length=64)
        if model_type == "mistral3":
            images = transformers.PixtralImageProcessorPil(patch_size=4)
            return _import_pixtral_processor()(images, tokenizer, 4, spatial_merge_size=2)
        images = transformers.Qwen2VLImageProcessorPil(patch_size=4)
        name = "Qwen3VLProcessor" if model_type == "qwen3_vl" else "Qwen2_5_VLProcessor"
        return getattr(transformers, name)(images, tokenizer)


def _import_pixtral_processor():
    """Its module takes one function from the torchvision backend, which Pillow's has too."""
    package = "transformers.models.pixtral"
    if not find_spec("torchvision"):
        on_pillow = import_module(f"{package}.image_processing_pil_pixtral")
        sys.modules[f"{package}.image_processing_pixtral"] = on_pillow
    return import_module(f"{package}.processing_pixtral").PixtralProcessor


def make_prompts(model_type):
    """Texts with their images: of several shapes, far enough in to meet a chunk's end, and none."""
    generator = torch.Generator().manual_seed(0)

    def noise(width, height):
        pixels = torch.randint(256, (height, width, 3), generator=generator, dtype=torch.uint8)
        return save(Image.fromarray(pixels.numpy()))

    mark, first, twin = image_mark(model_type), noise(96, 64), noise(96, 64)
    return [
        (f"See\n{mark}\nWhat?", [first]),
        (f"See\n{mark}\nWhat?", [twin]),
        (f"{'Long. ' * 38}{mark}{mark} and {mark}?", [noise(64, 160), first, noise(160, 136)]),
        (f"Last: {mark}", [noise(64, 64)]),
        ("No image at all. " * 20, []),
    ]


async def answer(engine, reference, prompts, max_tokens=6, **settings):
    """Each prompt's outputs, from one batch."""
    images = [await engine.images.resolve([pb.Image(data=f) for f in fs], "") for _, fs in prompts]
    requests = [request(reference.encode(text), max_tokens, **settings) for text, _ in prompts]
    async with Run(engine) as run:
        for key, arguments in enumerate(zip(requests, images, strict=True)):
            engine.submit(key, *arguments)
        outputs = [run.outputs[key] for key in range(len(prompts))]
        await run.until(lambda: all(each and each[-1].finish_reason for each in outputs))
    return outputs


def find_logprob_errors(reference, prompts, outputs):
    """How far each reported logprob is from the model's own."""
    errors = []
    for (text, files), steps in zip(prompts, outputs, strict=True):
        tokens = [token for step in steps for token in step.token_ids]
        ours = [each for step in steps for each in step.logprobs]
        for found, own in zip(ours, reference.logprobs(text, files, tokens), strict=True):
            errors += (torch.tensor(found.top_logprobs) - own[list(found.top_ids)]).abs().tolist()
    return errors
