"""What transformers itself answers, with none of our code."""

import torch
from transformers import AutoModelForCausalLM


class Reference:
    def __init__(self, source, adapter=None):
        self._model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        if adapter:
            from peft import PeftModel

            self._model = PeftModel.from_pretrained(self._model, adapter)

    def generate(self, prompt_ids, max_tokens=8, **settings):
        prompt = torch.tensor([prompt_ids])
        output = self._model.generate(
            input_ids=prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=max_tokens,
            do_sample=False,
            **settings,
        )
        return output[0, len(prompt_ids) :].tolist()

    @torch.no_grad()
    def logprobs(self, prompt_ids, output_ids=()):
        """A row for each output token's position, and one for the token after them."""
        token_ids = torch.tensor([[*prompt_ids, *output_ids]])
        logits = self._model(token_ids, logits_to_keep=len(output_ids) + 1).logits
        return logits[0].log_softmax(dim=-1)
