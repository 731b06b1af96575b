"""A seven-tap convolution with a third of the multiplications, by Winograd's method.

Such convolutions are 70% of the decoder's arithmetic. Seen as polynomials, a kernel and a tile of
input are multiplied at a few points, with one matrix product each, and the tile's outputs are then
interpolated. Four outputs take 10 products rather than 28.
"""

import numpy as np
import torch
from torch import Tensor

from tokenwire_router.codec_layers.signals import ConvContext

_NUM_TAPS = 7
# With infinity. Among simple fractions, these amplify rounding errors least: about 12 times.
_POINTS = (0, 1, -1, -2, 1 / 2, 3, -1 / 3, 4 / 3, -3 / 4)
_TILE_INPUTS = len(_POINTS) + 1
_TILE_OUTPUTS = _TILE_INPUTS - _NUM_TAPS + 1


def _evaluation(num_coefficients: int) -> Tensor:
    """The matrix that takes a polynomial's coefficients to its values at the points."""
    finite = np.vander(_POINTS, num_coefficients, increasing=True)
    return torch.from_numpy(np.vstack([finite, np.eye(num_coefficients)[-1]]))


class WinogradConv:
    """A dilated convolution that keeps the length. `kernel` is [out, in, 7]."""

    def __init__(self, kernel: Tensor, bias: Tensor, dilation: int) -> None:
        self._dilation = dilation
        half_width = dilation * (_NUM_TAPS // 2)
        self.context = ConvContext(half_width, half_width, multiple=dilation * _TILE_OUTPUTS)
        self._spread = _evaluation(_TILE_INPUTS).inverse().T.contiguous().to(kernel)
        self._collect = _evaluation(_TILE_OUTPUTS).T.contiguous().to(kernel)
        evaluation = _evaluation(_NUM_TAPS).to(kernel.device)
        self._kernels = (
            torch.einsum("pk,oik->pio", evaluation, kernel.double()).float().contiguous()
        )
        self._bias = bias

    def apply(self, rows: Tensor) -> Tensor:
        num_channels = rows.shape[1]
        # With as many rows side by side as the dilation, the taps are neighbours.
        wide = rows.view(-1, self._dilation * num_channels)
        tiles = wide.unfold(0, _TILE_INPUTS, _TILE_OUTPUTS).permute(2, 0, 1)
        spread = (self._spread @ tiles.flatten(1)).view(_TILE_INPUTS, -1, num_channels)
        products = spread @ self._kernels
        products[_POINTS.index(1)] += self._bias  # from there it reaches every output unchanged
        by_tile = products.view(tiles.shape).transpose(0, 1)
        return self._collect.expand(len(by_tile), -1, -1).bmm(by_tile).view(-1, num_channels)
