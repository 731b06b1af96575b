"""`Codec` and its process, without a router. It runs SNAC here, and BiCodec in the other tests."""

import asyncio
import os
import shutil
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

from tests.support.audio import assert_same_waveform
from tests.support.snac import random_codes, snac_checkpoint
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.snac import SnacDecoder
from tokenwire_router.snac.spec import snac_spec
from tokenwire_router.speech import codec_messages as messages
from tokenwire_router.speech.codec import Codec
from tokenwire_router.speech.codec_server import answer
from tokenwire_router.speech.codec_stream import Playback

CLOSED = Failure(Kind.UNAVAILABLE, "It is closed.", code="shutting_down")


async def start(folder, timeout_s=120):
    settings = SimpleNamespace(codec_device="cpu", stall_timeout=timeout_s)
    return await Codec.start(snac_spec(str(folder)), settings)


async def hear(codec, codes, seed=0, is_live=True, is_complete=True):
    stream, pieces = codec.new_stream([seed], Playback(is_live=is_live)), []
    stream.feed(codes)
    if is_complete:
        stream.finish()

    async def on_audio(samples):
        pieces.append(samples)

    await codec.play(stream, on_audio)
    return np.concatenate(pieces)


async def test_streams_get_their_own_audio_until_closing_gives_them_its_failure():
    codec, decoder = await start(snac_checkpoint()), SnacDecoder(snac_checkpoint())
    try:
        unfinished = asyncio.create_task(hear(codec, random_codes(4), is_complete=False))
        cases = [(random_codes(12), 2**64 - 1, True), ([0] * 7, 1, True), ([5] * 98, 2, False)]
        heard = await asyncio.gather(*(hear(codec, *case) for case in cases))
    finally:
        await codec.close(CLOSED)
    for samples, (codes, seed, _) in zip(heard, cases, strict=True):
        assert_same_waveform(samples, decoder.decode(codes, seed))
    later = hear(codec, [0] * 7), codec.clone(np.zeros(1, np.float32))
    assert await asyncio.gather(unfinished, *later, return_exceptions=True) == [CLOSED] * 3


@pytest.mark.slow
async def test_a_restart_that_hangs_fails_those_who_wait_for_it(tmp_path):
    folder = shutil.copytree(snac_checkpoint(), tmp_path / "snac")
    others = set(psutil.Process().children())
    codec = await start(folder, timeout_s=0.5)
    try:
        (folder / "config.json").unlink()
        os.mkfifo(folder / "config.json")  # reading it waits for ever
        [process] = set(psutil.Process().children()) - others
        process.kill()
        with pytest.raises(Failure, match="status -9"):
            await hear(codec, [0] * 7)
        with pytest.raises(Failure, match="no answer in") as failure:
            await hear(codec, [0] * 7)
    finally:
        await codec.close(CLOSED)
    assert failure.value.code == "codec_failed"


def load(spec, device="cpu"):
    [reply] = answer([messages.Load(spec, device)])
    return reply


def test_a_gpu_that_is_not_there_is_named():
    assert "--codec-device is cuda:99, but torch" in load(snac_spec(), "cuda:99").cause


def test_a_gpu_whose_driver_is_too_old_is_not_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    spec = snac_spec(str(snac_checkpoint()))
    assert load(spec, "auto").device == "cpu"
    assert "can use 0 GPUs" in load(spec, "cuda").cause


def test_the_warm_up_is_a_full_batch_and_too_little_memory_for_it_is_said_in_one_line(monkeypatch):
    def step(decoder, batch):
        sizes.append(sum(len(codes) for _, codes, _ in batch))
        if len(sizes) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate 96 MiB.")

    sizes, spec = [], snac_spec(str(snac_checkpoint()))
    monkeypatch.setattr(SnacDecoder, "step", step)
    assert load(spec).batch_codes // 7 * 7 == sizes[0]
    assert load(spec).cause.startswith("cpu has too little free memory")
