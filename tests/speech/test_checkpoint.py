"""`make test-speech`: the checkpoint in SPEECH speaks intelligibly, and is decoded exactly.

The worker and the router take their other settings from the environment.
"""

import os

import msgspec
import pytest

from tests.speech.scoring import MAX_WORD_ERROR_RATE, SENTENCES, word_error_rate
from tests.speech.test_prompts import load_prompts
from tests.support.audio import assert_same_waveform, decode_in_chunks, from_pcm, snr_db
from tests.support.clients import get, sdk, worker_stub
from tests.support.speech import VOICES
from tokenwire_common.commands import StartupError
from tokenwire_common.hub import fetch_checkpoint
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.bicodec import BiCodecDecoder
from tokenwire_router.snac import SnacDecoder, SnacTokenParser
from tokenwire_router.snac.spec import PUBLISHED_NAME, snac_spec
from tokenwire_router.speech.orpheus.prompts import OrpheusPrompts
from tokenwire_router.speech.orpheus.styles import STYLES
from tokenwire_router.speech.orpheus.voice_names import voices_by_name
from tokenwire_router.speech.voice_store import Voice
from tokenwire_router.text.tokenizer import ModelTokenizer

# On a CPU the model is far slower than real time.
pytestmark = [pytest.mark.external, pytest.mark.weights, pytest.mark.timeout(3600)]


@pytest.fixture(scope="module")
def source():
    try:
        fetch_checkpoint(os.environ["SPEECH"], ["*.json", "*.yaml", "*.safetensors"], ["wav2vec2*"])
        return os.environ["SPEECH"]
    except StartupError as error:
        refusal = error.message
    pytest.exit(f"The weights are not available, so nothing was tested. {refusal}", returncode=1)


@pytest.fixture(scope="module")
def worker(module_cluster, source):
    return module_cluster.worker(source)


@pytest.fixture(scope="module")
def model(worker):
    with worker_stub(worker.address) as stub:
        return stub.Describe(pb.DescribeRequest()).models[0]


def generate(worker, request):
    request.sampling.seed = 0
    with worker_stub(worker.address) as stub:
        return [n for response in stub.Generate(request) for n in response.token_ids]


@pytest.fixture(scope="module")
def router(module_cluster, worker):
    return module_cluster.router([worker])


def test_whisper_understands_the_speech(router):
    def speak(sentence):
        reply = sdk(router, timeout=600).audio.speech.create(
            model="tts-1",
            voice="alloy",
            input=sentence,
            response_format="pcm",
            extra_body={"sample_rate": 16_000, "seed": 0},
        )
        return from_pcm(reply.content)

    assert word_error_rate(SENTENCES, speak) < MAX_WORD_ERROR_RATE


def test_snac_gets_whole_frames_and_streams_them_exactly(source, worker, model):
    if model.kind != pb.MODEL_KIND_ORPHEUS:
        pytest.skip("the model's codec is not SNAC")
    folder, style = fetch_checkpoint(source, ["*.json"]), STYLES[model.speech_style]
    tokenizer = ModelTokenizer(
        {path.name: path.read_bytes() for path in folder.glob("token*.json")}
    )
    voice = voices_by_name(style, model.voices)["alloy"]
    prompts = OrpheusPrompts(style, tokenizer, [voice])
    token_ids = generate(worker, prompts.speech_request(" ".join(SENTENCES[:2]), voice))
    codes = SnacTokenParser(prompts.first_code_id).feed(token_ids)
    assert len(codes) > 0.95 * len(token_ids)

    spec = snac_spec(os.environ.get("TOKENWIRE_SNAC", PUBLISHED_NAME))
    decoder = SnacDecoder(fetch_checkpoint(spec.source, spec.files))
    assert_same_waveform(decode_in_chunks(decoder.stream(), codes, [7]), decoder.decode(codes))


def test_bicodecs_full_lookahead_is_exact_and_what_less_of_it_costs(source, worker, model, router):
    if model.kind != pb.MODEL_KIND_SPARK_TTS:
        pytest.skip("the model's codec is not BiCodec")
    checkpoint = fetch_checkpoint(source, ["config.yaml", "BiCodec/*", "LLM/*"])
    voice = msgspec.convert(get(router, f"{VOICES}/alloy").json(), Voice)
    prompts = load_prompts(checkpoint, model.end_token_ids)
    token_ids = generate(worker, prompts.speech_request(" ".join(SENTENCES[:2]), voice))
    semantic = prompts.token_groups["bicodec_semantic"]
    codes = [semantic.index(token_id) for token_id in token_ids if token_id in semantic]

    decoder = BiCodecDecoder(checkpoint)
    whole = decoder.decode(codes, voice.global_codes)
    print(f"\nSNR against one-shot decoding, {len(codes)} tokens in chunks of 10:")
    for lookahead in (10, 15, 20, 25, 30, 35, 40, 50, 67):
        stream = decoder.stream(voice.global_codes, lookahead)
        streamed = decode_in_chunks(stream, codes, [10])
        print(f"--lookahead {lookahead}: {snr_db(streamed, whole):5.1f} dB", flush=True)
    assert_same_waveform(streamed, whole)
