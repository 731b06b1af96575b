"""Random models of real architectures, run on the transformers engine in this process."""

import asyncio
import json
from collections import defaultdict

import torch
from tokenizers import Tokenizer, models
from transformers import AutoConfig, AutoModelForCausalLM

from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.engines import load_engine
from tokenwire_worker.engines.base import EngineSettings

VOCAB_SIZE = 300
SIZES = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.3,  # large enough for the context to decide the output
    "tie_word_embeddings": False,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}


def make_model(model_type="llama", **config):
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **SIZES | config))


def write_model(folder, model_type="llama", **config):
    make_model(model_type, **config).save_pretrained(folder)
    Tokenizer(models.BPE()).save(str(folder / "tokenizer.json"))
    return folder


def write_gemma_with_vision(folder):
    """Like the published 4B model, it leaves its vocabulary and context to the config class."""
    text = {key: value for key, value in SIZES.items() if not key.startswith(("vocab", "max_"))}
    text |= {"hidden_size": 8, "head_dim": 32, "sliding_window": 20}
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 32}
    config = AutoConfig.for_model(
        "gemma3", text_config=text, vision_config=vision, mm_tokens_per_image=4
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    saved = json.loads((folder / "config.json").read_text())
    del saved["text_config"]["vocab_size"], saved["text_config"]["max_position_embeddings"]
    (folder / "config.json").write_text(json.dumps(saved))
    Tokenizer(models.BPE()).save(str(folder / "tokenizer.json"))
    return folder


def load(folder, adapters=None, **settings):
    checkpoint = Checkpoint(str(folder), trust_remote_code=settings.get("trust_remote_code", False))
    for name, source in (adapters or {}).items():
        checkpoint.add_adapter(name, str(source))
    return load_engine(checkpoint, EngineSettings("transformers", device="cpu", **settings))


class Run:
    """Steps an engine for the length of an `async with`."""

    def __init__(self, engine):
        self.outputs = defaultdict(list)
        self.loads = []
        self._engine = engine
        self._num_submitted = 0

    async def __aenter__(self):
        self._task = asyncio.create_task(self._engine.run(self._record))
        return self

    async def __aexit__(self, *_):
        self._task.cancel()
        await asyncio.wait([self._task])

    def submit(self, request):
        self._num_submitted += 1
        self._engine.submit(self._num_submitted, request)
        return self._num_submitted

    async def until(self, condition):
        while not condition():
            if self._task.done():
                self._task.result()
            await asyncio.sleep(0)

    async def finish(self, *requests):
        """Each request's outputs."""
        outputs = [self.outputs[self.submit(request)] for request in requests]
        await self.until(lambda: all(each and each[-1].finish_reason for each in outputs))
        return outputs

    async def tokens(self, *requests):
        finished = await self.finish(*requests)
        return [[token for step in each for token in step.token_ids] for each in finished]

    def _record(self, outputs, load):
        self.loads.append(load)
        for output in outputs:
            self.outputs[output.key].append(output)
