import base64
import signal

import numpy as np
import pytest

from tests.support.audio import assert_same_waveform, flac_length, from_pcm, play
from tests.support.chat_models import CHAT_MODELS, TOOLS
from tests.support.clients import (
    CHAT,
    HELLO,
    call,
    chat_body,
    choices_of,
    deltas_of,
    engine_load,
    open_request,
    read_events,
    sdk,
)
from tests.support.processes import wait_until
from tests.support.speech import (
    RUNAWAY,
    SPEECH,
    add_reference_voice,
    codec_process,
    replay_speech_worker,
    speech_body,
    utterance,
    waveform,
)

REPLY = "**Dr. Who** is here. He has 2 hearts!\n\nBye"
LONG_REPLY = "Hello there. " + "And so on " * 500
MODEL = CHAT_MODELS["hermes"]
BUSY_REPLY = "<think>Hm. Yes. So.</think>Let me see." + MODEL.write_call("get_time", {})
REPLIES = [MODEL.encode(text) for text in (REPLY, LONG_REPLY, "", BUSY_REPLY)]
SPEECH_SEQUENCES = [utterance(24), utterance(20), utterance(9), RUNAWAY, RUNAWAY, RUNAWAY]


@pytest.fixture(scope="module")
def text_worker(module_cluster):
    folder = MODEL.write(module_cluster.folder / "model")
    return module_cluster.replay_worker(REPLIES, model=folder, step_s=0.02)


@pytest.fixture(scope="module")
def router(module_cluster, text_worker):
    speech = replay_speech_worker(module_cluster, SPEECH_SEQUENCES, step_s=0, tokens_per_step=2000)
    flags = ["--lookahead", 67, "--heartbeat-interval", 0.05]
    return add_reference_voice(module_cluster.router([text_worker, speech], *flags))


def spoken_reply():
    return np.concatenate([waveform(24, 20), np.zeros(11_200), waveform(9)])


def spoken_body(audio=None, **fields):
    defaults = {"voice": "reference", "format": "pcm16", "sample_rate": 16_000, "seed": 0}
    return chat_body(modalities=["text", "audio"], audio=defaults | (audio or {}), **fields)


def audio_deltas(events):
    return [choice["delta"]["audio"] for choice in choices_of(events) if "audio" in choice["delta"]]


def test_a_whole_reply_has_its_audio_and_transcript(router):
    [choice] = sdk(router).chat.completions.create(**spoken_body({"format": "wav"})).choices
    audio = choice.message.audio
    assert (audio.transcript, choice.message.content, choice.finish_reason) == (REPLY, None, "stop")
    assert_same_waveform(play(base64.b64decode(audio.data), "wav", 16_000), spoken_reply())


def test_a_whole_replys_flac_states_its_length(router):
    [choice] = sdk(router).chat.completions.create(**spoken_body({"format": "flac"})).choices
    assert flac_length(base64.b64decode(choice.message.audio.data)) == len(spoken_reply())


@pytest.mark.parametrize("name", ["pcm16", "flac"])
def test_a_stream_has_the_same_and_ends_as_openais_does(router, name):
    body = spoken_body({"format": name}, stream=True, stream_options={"include_usage": True})
    events = call(router, CHAT, body).events
    deltas = audio_deltas(events)
    assert "".join(delta.get("transcript", "") for delta in deltas) == REPLY
    data = b"".join(base64.b64decode(delta.get("data", "")) for delta in deltas)
    samples = from_pcm(data) if name == "pcm16" else play(data, name, 16_000)
    assert_same_waveform(samples, spoken_reply())

    first, *_, last_audio, finish = choices_of(events)
    assert first["delta"]["role"] == "assistant" and not deltas_of(events)
    assert list(last_audio["delta"]["audio"]) == ["expires_at"]
    assert finish["finish_reason"] == "stop"
    assert events[-2]["usage"]["completion_tokens"] == len(REPLIES[0])
    assert events[-1] == "[DONE]"


def test_speech_starts_while_the_reply_is_being_written_and_leaving_cancels_it(router, text_worker):
    with open_request(router, CHAT, spoken_body(stream=True, seed=1)) as connection:
        events = read_events(connection.getresponse())
        next(e for e in events if any("data" in delta for delta in audio_deltas([e])))
        assert engine_load(text_worker) == 1
    wait_until(lambda: not engine_load(text_worker), timeout_s=10)


def test_a_later_turn_can_name_the_reply_by_its_id_alone(router):
    def prompt_tokens(assistant_turn):
        messages = [*HELLO, {"role": "assistant", **assistant_turn}, *HELLO]
        return call(router, CHAT, chat_body(messages=messages, seed=2)).json()["usage"]

    with sdk(router).chat.completions.stream(**spoken_body()) as stream:
        audio = stream.get_final_completion().choices[0].message.audio
    assert audio.transcript == REPLY
    assert prompt_tokens({"audio": {"id": audio.id}}) == prompt_tokens({"content": REPLY})


@pytest.mark.parametrize("name", ["pcm16", "wav", "mp3"])
def test_the_sdk_joins_the_deltas_to_the_whole_audio(router, name):
    body = spoken_body({"format": name, "sample_rate": None})
    with sdk(router).chat.completions.stream(**body) as stream:
        joined = base64.b64decode(stream.get_final_completion().choices[0].message.audio.data)
    deltas = audio_deltas(call(router, CHAT, body | {"stream": True}).events)
    *parts, last = [base64.b64decode(delta["data"]) for delta in deltas if "data" in delta]
    assert parts and not any(len(part) % 6 for part in parts)
    assert len(joined) == sum(map(len, parts)) + len(last)


def test_reasoning_and_tool_calls_are_sent_but_not_spoken(router):
    with sdk(router).chat.completions.stream(**spoken_body(seed=3), tools=TOOLS) as stream:
        [choice] = stream.get_final_completion().choices
    message = choice.message
    assert (message.reasoning_content, message.audio.transcript) == ("Hm. Yes. So.", "Let me see.")
    assert (message.tool_calls[0].function.name, choice.finish_reason) == ("get_time", "tool_calls")
    assert_same_waveform(from_pcm(base64.b64decode(message.audio.data)), waveform(24))


def test_a_reply_with_no_content_has_no_audio(router):
    assert "audio" not in call(router, CHAT, spoken_body(seed=2)).json()["choices"][0]["message"]


def test_failed_speech_is_an_error_and_never_a_finish(router):
    assert call(router, CHAT, spoken_body({"seed": 3})).error["code"] == "speech_failed"
    events = call(router, CHAT, spoken_body({"seed": 3}, stream=True)).events
    assert events[-1]["error"]["code"] == "speech_failed"
    assert not any(choice["finish_reason"] for choice in choices_of(events))


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (chat_body(modalities=["text", "audio"]), 400, "a voice and a format"),
        (spoken_body({"voice": "nobody"}), 404, "'nobody'"),
        (spoken_body({"format": "pcm"}), 400, "audio.format"),
        (spoken_body({"model": "replay"}), 400, "text model"),
        (spoken_body(n=2), 400, "more than one choice"),
        (chat_body(messages=[{"role": "assistant", "audio": {"id": "audio_1"}}]), 400, "audio.id"),
    ],
)
def test_a_bad_request_is_refused_before_headers(router, body, status, cause, stream):
    reply = call(router, CHAT, body | {"stream": stream})
    assert reply.status == status and cause in reply.error["message"]


def test_text_and_heartbeats_go_on_however_busy_the_codec_is(router):
    codec = codec_process(router)
    codec.send_signal(signal.SIGSTOP)
    with open_request(router, SPEECH, speech_body(stream_format="sse")) as connection:
        try:
            events = read_events(connection.getresponse())
            assert [next(events) for _ in range(5)] == [": keep-alive"] * 5
            assert "".join(deltas_of(call(router, CHAT, chat_body(stream=True)).events)) == REPLY
        finally:
            codec.send_signal(signal.SIGCONT)
        assert list(events)[-1]["type"] == "speech.audio.done"
