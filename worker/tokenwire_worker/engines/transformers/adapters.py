"""Applies each request's LoRA adapter to that request's rows of a packed step."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from tokenwire_worker.adapters import Adapter
from tokenwire_worker.engines.lora import LoraLayer, load_layers
from tokenwire_worker.engines.transformers.scheduler import Chunk
from tokenwire_worker.engines.transformers.transfer import upload


class Adapters:
    """A model's adapters. They are hooked into it only for the steps that use them."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._layers: dict[str, list[LoraLayer]] = {}

    @property
    def num_bytes(self) -> int:
        return sum(each.a.nbytes + each.b.nbytes for of in self._layers.values() for each in of)

    def load(self, adapter: Adapter) -> None:
        to_model = partial(Tensor.to, device=self._model.device, dtype=self._model.dtype)
        self._layers[adapter.name] = [
            layer._replace(a=to_model(layer.a), b=to_model(layer.b))
            for layer in load_layers(adapter, self._model)
        ]
        adapter.check_unchanged()

    @contextmanager
    def applied_to(self, chunks: Sequence[Chunk]) -> Iterator[None]:
        """Adapts the model for a forward pass over these chunks, packed in this order."""
        rows: defaultdict[str, list[int]] = defaultdict(list)
        num_rows = 0
        for chunk in chunks:
            if chunk.sequence.adapter:
                rows[chunk.sequence.adapter] += range(num_rows, num_rows + chunk.num_tokens)
            num_rows += chunk.num_tokens
        with ExitStack() as hooks:
            for name, own_rows in rows.items():
                index = upload(torch.tensor(own_rows), self._model.device)
                for layer in self._layers[name]:
                    hook = partial(_add_update, layer, index, num_rows)
                    hooks.enter_context(layer.module.register_forward_hook(hook))
            yield


def _add_update(
    layer: LoraLayer,
    rows: Tensor,
    num_rows: int,
    _: nn.Module,
    inputs: tuple[Tensor, ...],
    output: Tensor,
) -> None:
    if output.shape[:-1].numel() != num_rows:
        raise NotImplementedError("it changes a layer that does not see one row for each token")
    hidden = inputs[0].reshape(num_rows, -1).index_select(0, rows).to(layer.a.dtype)
    update = nn.functional.linear(nn.functional.linear(hidden, layer.a), layer.b)
    output.view(num_rows, -1).index_add_(0, rows, update.to(output.dtype), alpha=layer.scale)
