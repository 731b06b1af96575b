"""The matrix product. This is the only place where the router uses torch's private operators."""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from tokenwire_router.codec_layers.weights import Weights

_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_MIN_PACKED_VALUES = 600_000


class Linear:
    """`weight` is [out, in].

    A decoder's largest matrices meet the fewest rows, and then a plain product on a CPU spends as
    long rearranging the weights as multiplying. So those are laid out for oneDNN once.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._bias = bias
        if _HAS_ONEDNN and weight.is_cpu and weight.numel() >= _MIN_PACKED_VALUES:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 64)
        else:
            self._weight = weight.T.contiguous().T  # the order in which a product reads it

    @classmethod
    def load(cls, weights: Weights) -> Self:
        return cls(weights["weight"], weights["bias"])

    def __call__(self, rows: Tensor) -> Tensor:
        if not self._weight.is_mkldnn:
            return functional.linear(rows, self._weight, self._bias)
        product: Tensor = torch.ops.mkldnn._linear_pointwise(
            rows, self._weight, self._bias, "none", [], ""
        )
        return product
