from typing import NamedTuple

import numpy as np
import pytest
import torch

from tests.support.spark import reference_vectors, spark_checkpoint, write_codec
from tokenwire_router.bicodec import BiCodecDecoder

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


class Reference(NamedTuple):
    folder: object
    vectors: dict


@pytest.fixture(scope="package", params=["small", pytest.param("full", marks=pytest.mark.slow)])
def reference(request, tmp_path_factory):
    """A seeded codec, and what the reference implementation computes from it."""
    if request.param == "small":
        yield Reference(spark_checkpoint(), reference_vectors())
        return
    data = request.getfixturevalue("reference_data") / "bicodec"
    folder = write_codec(
        tmp_path_factory.mktemp("codec"),
        config=data / "config-full.yaml",
        tensors=data / "tensors-full.json",
    )
    yield Reference(folder, dict(np.load(data / "vectors-full.npz")))
    (folder / "BiCodec" / "model.safetensors").unlink()  # 625 MB


@pytest.fixture(scope="package", params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    return request.param


@pytest.fixture(scope="package")
def decoder(reference, device):
    return BiCodecDecoder(reference.folder, device)


@pytest.fixture(scope="package")
def small_decoder(device):
    return BiCodecDecoder(spark_checkpoint(), device)
