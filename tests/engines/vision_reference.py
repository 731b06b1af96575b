"""What transformers itself answers about images, with none of our code."""

import io

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor


class VisionReference:
    def __init__(self, folder, processor=None):
        self.processor = processor or AutoProcessor.from_pretrained(folder)
        self._model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        self._replies = {}

    def render(self, question, num_images):
        """A user's turn of the images, and then the question."""
        parts = [{"type": "image"}] * num_images + [{"type": "text", "text": question}]
        messages = [{"role": "user", "content": parts}]
        return self.processor.apply_chat_template(messages, add_generation_prompt=True)

    def encode(self, text):
        return self.processor.tokenizer.encode(text, add_special_tokens=False)

    def prompt_ids(self, question, num_images):
        return self.encode(self.render(question, num_images))

    def process(self, text, files):
        if not files:  # a processor would refuse a stray placeholder
            return {"input_ids": torch.tensor([self.encode(text)])}
        images = [[Image.open(io.BytesIO(data)) for data in files]]
        return self.processor(
            text=[text], images=images, add_special_tokens=False, return_tensors="pt"
        )

    def generate(self, question, files, max_tokens=8):
        if (key := (question, *files, max_tokens)) not in self._replies:
            inputs = self.process(self.render(question, len(files)), files)
            output = self._model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)
            self._replies[key] = output[0, inputs["input_ids"].shape[1] :].tolist()
        return self._replies[key]

    @torch.no_grad()
    def logprobs(self, text, files, output_ids):
        """A row for each output token's position."""
        inputs = self.process(text, files)
        rest = torch.tensor([output_ids[:-1]], dtype=torch.long)
        inputs["input_ids"] = torch.cat([inputs["input_ids"], rest], 1)
        inputs.pop("attention_mask", None)
        for name in inputs.keys() & {"token_type_ids", "mm_token_type_ids"}:
            inputs[name] = torch.cat([inputs[name], torch.zeros_like(rest)], 1)
        self._model.base_model.rope_deltas = None  # Qwen-VL keeps the last prompt's
        logits = self._model(**inputs, use_cache=False, logits_to_keep=len(output_ids)).logits
        return logits[0].log_softmax(dim=-1)
