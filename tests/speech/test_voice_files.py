"""Voices where uploads and the disk are not as usual."""

import os
from contextlib import ExitStack

import pytest

from tests.support.audio import to_wav
from tests.support.clients import call, get, metric, open_request
from tests.support.processes import wait_until
from tests.support.speech import SPEECH, VECTORS, VOICES, speak, speech_body

SAMPLE = to_wav(VECTORS["ref_pcm16"] / 32768)


def post_form(router, name, sample_headers, sample=SAMPLE, padding=0):
    parts = [
        b'name="name"\r\n\r\n' + name.encode(),
        f"{sample_headers}\r\n\r\n".encode() + sample,
        *[b'name="more"\r\n\r\n'] * padding,
    ]
    body = b"".join(b"--b\r\nContent-Disposition: form-data; %b\r\n" % part for part in parts)
    content_type = {"Content-Type": 'multipart/form-data; boundary="b"'}
    return call(router, VOICES, body + b"--b--\r\n", content_type)


@pytest.mark.parametrize(
    ("headers", "sample"),
    [
        ('name="audio_sample"; filename="a;b;c.wav"', SAMPLE),
        ('filename="José \\"x\\"; name=y.wav"; name=audio_sample', SAMPLE),
        ('name="audio_sample"', SAMPLE),
        ('name="audio_sample"\r\nContent-Transfer-Encoding: binary', SAMPLE),
    ],
    ids=["semicolons", "quotes", "no file name", "binary"],
)
def test_a_sample_is_taken_whatever_its_file_is_called(router, headers, sample):
    voice = post_form(router, "Zoë", headers, sample).json()
    assert (voice["name"], voice["global_codes"]) == ("Zoë", VECTORS["ref_global_ids"].tolist())
    assert call(router, f"{VOICES}/Zo%C3%AB", method="DELETE").status == 200


def test_a_form_of_too_many_parts_is_refused(router):
    reply = post_form(router, "many", 'name="audio_sample"', padding=63)
    assert reply.status == 400 and "limit of 64 parts" in reply.error["message"]


def test_a_voice_that_cannot_be_read_is_not_called_damaged(router, voices_dir):
    path = voices_dir / "loop.json"
    path.symlink_to(path)
    try:
        reply = call(router, SPEECH, speech_body(voice="loop"))
    finally:
        path.unlink()
    assert reply.status == 500 and "cannot read the voice 'loop'" in reply.error["message"]


def test_slow_listings_hold_up_no_audio(router, voices_dir):
    def num_requests():
        return metric(get(router, "/metrics").body.decode(), "tokenwire_active_requests")

    path = voices_dir / "slow.json"
    os.mkfifo(path)
    pipe = os.open(path, os.O_RDWR)  # a reader waits until this is closed
    with ExitStack() as stack:
        try:
            asked = (open_request(router, VOICES, method="GET") for _ in range(40))
            listings = list(map(stack.enter_context, asked))
            wait_until(lambda: num_requests() >= 40)
            assert len(speak(router, seed=6)) == 9 * 320
        finally:
            path.unlink()
            os.close(pipe)
        assert {listing.getresponse().status for listing in listings} == {200}
