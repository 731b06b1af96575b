"""What a full batch asks of a GPU, counted on torch's `meta` device, which computes nothing."""

import weakref

import pytest
import torch
from torch.overrides import TorchFunctionMode

from tests.support.snac import PUBLISHED_CONFIG, write_snac
from tests.support.spark import published_size_tensors
from tokenwire_router.bicodec import BiCodecDecoder
from tokenwire_router.bicodec import decoder as bicodec_module
from tokenwire_router.bicodec.spec import bicodec_spec
from tokenwire_router.codec_layers.streams import Chunk
from tokenwire_router.codec_layers.weights import Weights
from tokenwire_router.snac import SnacDecoder
from tokenwire_router.snac.spec import snac_spec
from tokenwire_router.speech.codec_server import batch_codes

META = torch.device("meta")
MIB = 1 << 20


class Tally(TorchFunctionMode):
    """Counts the bytes that go to the device, and those that are held there."""

    def __init__(self):
        self.bytes_from_host = self.largest_bytes = self.peak_bytes = self._held_bytes = 0
        self._seen = weakref.WeakSet()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        inputs = [a for a in args if isinstance(a, torch.Tensor)]
        self._seen.update(tensor.untyped_storage() for tensor in inputs)
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.is_meta:
            self.bytes_from_host += sum(tensor.nbytes for tensor in inputs if tensor.is_cpu)
            if function is torch.tensor:
                self.bytes_from_host += result.nbytes
            if (storage := result.untyped_storage()) not in self._seen:
                self._seen.add(storage)
                self._hold(storage.nbytes())
                weakref.finalize(storage, self._hold, -storage.nbytes())
        return result

    def _hold(self, num_bytes):
        self._held_bytes += num_bytes
        self.peak_bytes = max(self.peak_bytes, self._held_bytes)
        self.largest_bytes = max(self.largest_bytes, num_bytes)


@pytest.fixture(params=["bicodec", "snac"])
def published_size(request, tmp_path, monkeypatch):
    """A decoder, its spec, and what starts a stream."""
    if request.param == "snac":
        return SnacDecoder(write_snac(tmp_path, PUBLISHED_CONFIG), META), snac_spec(), 1
    shapes = {t["name"]: torch.empty(t["shape"], device=META) for t in published_size_tensors()}
    monkeypatch.setattr(bicodec_module, "open_checkpoint", lambda *_: Weights("", shapes, META))
    return BiCodecDecoder("", META), bicodec_spec("", lookahead=30), [0] * 32


def test_a_full_batch_copies_little_from_the_host_and_its_temporaries_are_bounded(published_size):
    decoder, spec, conditioning = published_size
    size = spec.chunk_sizes[0]
    first = decoder.stream(conditioning)
    decoder.advance([Chunk(first, [0] * 70, False)])
    streams = [decoder.stream(conditioning) for _ in range(batch_codes(spec, META) // size)]
    for stream in streams:
        stream.history, stream.num_codes = dict(first.history), 70

    with Tally() as tally:
        wave = decoder.advance([Chunk(stream, [0] * size, False) for stream in streams])

    seconds = sum(span.length for span in wave.spans) / spec.sample_rate
    assert seconds == pytest.approx(16, abs=0.1)
    assert 0 < tally.bytes_from_host < 64 << 10
    assert 90 * MIB < tally.largest_bytes < 256 * MIB
    assert tally.peak_bytes < 1024 * MIB
