"""How the transformers engine batches Whisper, and when it runs the encoder."""

import pytest
import torch
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from tests.engines import tiny_models
from tests.engines.client import request
from tests.engines.whisper_models import WhisperReference, tones, write_whisper
from tokenwire_common.commands import StartupError
from tokenwire_worker.engines.transformers.whisper import MAX_IDLE_ENCODINGS

pytestmark = pytest.mark.transformers

REQUEST_GIB = (50 + 448) * 2 * 2 * 32 * 4 / 2**30  # of cache, for the model below


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def reference(folder):
    return WhisperReference(folder)


@pytest.fixture
def passes():
    """A list that gains an entry with each pass of an encoder."""
    seen = []

    def note(module, *_):
        if isinstance(module, WhisperEncoder):
            seen.append(module)

    with torch.nn.modules.module.register_module_forward_hook(note):
        yield seen


@pytest.mark.parametrize("capacity", [1, 3, 64])
async def test_a_batch_equals_generate(folder, reference, capacity):
    engine = tiny_models.load(folder, cache_gib=(capacity + 0.5) * REQUEST_GIB)
    assert engine.model.capacity == capacity
    cases = [
        (tones(seed, num_samples), list(range(1, length + 1)))
        for seed, num_samples in enumerate([16_000, 1, 9000, 16_000])
        for length in (1, 17, 290)
    ]
    expected = [reference.generate(prompt, 6, audio=audio) for audio, prompt in cases]
    assert expected[:3] != expected[-3:]
    async with tiny_models.Run(engine) as run:
        assert await run.tokens(*(request(p, 6, audio=audio) for audio, p in cases)) == expected


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
async def test_half_precision_stays_close(folder, reference, dtype):
    async with tiny_models.Run(tiny_models.load(folder, dtype=dtype)) as run:
        replies = await run.tokens(*(request([1, 2], audio=tones(n)) for n in range(3)))
    for seed, reply in enumerate(replies):
        rows = reference.logprobs([1, 2], reply[:-1], audio=tones(seed))
        assert (rows.amax(dim=1) - rows[range(8), reply]).max() < 0.5


async def test_the_same_audio_and_salt_are_encoded_once(folder, passes):
    async with tiny_models.Run(tiny_models.load(folder)) as run:
        passes.clear()
        await run.tokens(request([1], 1, audio=tones(0)))
        await run.tokens(*(request([1, n], audio=tones(0)) for n in (2, 3)))
        assert len(passes) == 1
        await run.tokens(request([1], 1, audio=tones(0), cache_salt="another tenant"))
        assert len(passes) == 2


@pytest.mark.parametrize(("capacity", "num_kept"), [(64, MAX_IDLE_ENCODINGS + 1), (2, 2)])
async def test_only_the_latest_audios_stay_encoded(folder, passes, capacity, num_kept):
    engine = tiny_models.load(folder, cache_gib=(capacity + 0.5) * REQUEST_GIB)
    async with tiny_models.Run(engine) as run:
        for seed in range(num_kept + 1):
            await run.tokens(request([1], 1, audio=tones(seed)))
        passes.clear()
        await run.tokens(request([1], 1, audio=tones(1)))
        assert not passes
        await run.tokens(request([1], 1, audio=tones(0)))
        assert len(passes) == 1


async def test_a_queue_for_the_encoder_holds_up_no_running_request(tmp_path, passes):
    engine = tiny_models.load(write_whisper(tmp_path, max_source_positions=1500))
    async with tiny_models.Run(engine) as run:
        await run.tokens(request([1], 1, audio=tones(0)))
        passes.clear()
        first, *queued = (run.submit(request([1], 4, audio=tones(n))) for n in range(1, 6))
        encoded = run.submit(request([1], 4, audio=tones(0)))
        await run.until(lambda: len(run.outputs[first]) == len(run.outputs[encoded]) == 4)
        for key in queued:
            engine.cancel(key)
        await run.until(lambda: not run.loads[-1].running + run.loads[-1].waiting)
    assert len(passes) <= 2  # the second may have begun before the cancels


def test_a_cache_too_small_for_one_request_is_refused(folder):
    with pytest.raises(StartupError, match="No memory is left"):
        tiny_models.load(folder, cache_gib=REQUEST_GIB / 2)
