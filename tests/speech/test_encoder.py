import io
import wave

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.audio import (
    assert_same_waveform,
    flac_length,
    from_pcm,
    pitch_hz,
    play,
    snr_db,
    tone,
)
from tokenwire_router.audio.encoder import AudioEncoder
from tokenwire_router.audio.formats import FORMATS

# With no header to say so, a player cannot tell a lossy encoder's delay and padding from sound.
PADDING_S = {"mp3": 0.08, "aac": 0.09}


def encode(samples, name, rate=None, speed=1, cuts=(1600, 8000), num_paddings=0, file=None):
    encoder = AudioEncoder(FORMATS[name], 16_000, rate or FORMATS[name].default_rate, speed, file)
    header = encoder.header + FORMATS[name].padding * num_paddings
    return b"".join([header, *map(encoder.feed, np.split(samples, cuts)), encoder.finish()])


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_plays_at_the_right_length_and_pitch_whatever_the_padding(name):
    played = play(encode(tone(2), name), name)
    assert 0 <= len(played) / 24_000 - 2 <= PADDING_S.get(name, 0)
    assert pitch_hz(played, 24_000) == pytest.approx(440, abs=1)
    assert np.array_equal(play(encode(tone(2), name, num_paddings=5), name), played)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_flows_from_its_first_fifth_of_a_second(name):
    encoder = AudioEncoder(FORMATS[name], 16_000, FORMATS[name].default_rate)
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, 3200).astype("f4")
    assert len(play(encoder.header + encoder.feed(noise), name)) > 24_000 * 0.05


@pytest.mark.parametrize("name", ["mp3", "opus", "aac", "flac", "wav"])
def test_every_sample_rate_that_a_format_offers_works(name):
    for rate in FORMATS[name].sample_rates or (8_000, 12_345, 48_000):
        assert encode(tone(0.2), name, rate)
    played = play(encode(tone(1), name, 8_000), name)
    assert pitch_hz(played, 24_000) == pytest.approx(440, abs=1)


@pytest.mark.parametrize("name", ["mp3", "opus", "flac", "wav"])
def test_a_buffered_file_has_its_true_length(name):
    file = io.BytesIO()
    assert encode(tone(2), name, file=file) == b""
    assert len(play(file.getvalue(), name)) == 48_000
    if name == "wav":
        with wave.open(io.BytesIO(file.getvalue())) as wav:
            assert wav.getnframes() == 48_000
    if name == "flac":
        assert flac_length(file.getvalue()) == 48_000


@pytest.mark.parametrize("speed", [0.25, 0.4, 0.5, 0.9, 1.25, 2, 3, 4])
def test_speed_changes_the_length_and_keeps_the_pitch(speed):
    played = from_pcm(encode(tone(3), "pcm", 16_000, speed))
    assert len(played) == round(48_000 / speed)
    assert pitch_hz(played, 16_000) == pytest.approx(440, abs=3)


@settings(max_examples=25)
@given(
    cuts=st.lists(st.integers(0, 16_000), max_size=12).map(sorted),
    speed=st.sampled_from([0.25, 0.7, 1, 1.5, 4]),
    rate=st.sampled_from([8_000, 11_025, 16_000, 24_000, 44_100]),
)
def test_chunking_leaves_no_trace(cuts, speed, rate):
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, 16_000).astype("f4")
    whole = from_pcm(encode(noise, "pcm", rate, speed, cuts=[]))
    assert_same_waveform(from_pcm(encode(noise, "pcm", rate, speed, cuts)), whole)


@pytest.mark.parametrize(("name", "silence"), [("ulaw", b"\xff"), ("alaw", b"\xd5")])
def test_g711_is_one_byte_a_sample_at_8_khz(name, silence):
    assert encode(np.zeros(16_000, "f4"), name) == silence * 8_000
    assert snr_db(play(encode(tone(1), name), name, 8_000), tone(1, rate=8_000)) > 30


@pytest.mark.parametrize("source_rate", [16_000, 24_000])
def test_a_lower_rate_holds_back_little_and_has_no_aliases(source_rate):
    encoder = AudioEncoder(FORMATS["pcm"], source_rate, 8_000)
    played = from_pcm(encoder.feed(tone(0.1, 4_200, source_rate)))
    assert len(played) > 8_000 * 0.085
    assert np.abs(played[200:]).max() < 1e-4


@pytest.mark.parametrize("speed", [1, 2])
@pytest.mark.parametrize("rate", [8_000, 24_000, 48_000])
def test_a_codec_may_have_any_rate(rate, speed):
    encoder = AudioEncoder(FORMATS["pcm"], 24_000, rate, speed)
    played = from_pcm(encoder.feed(tone(2, rate=24_000)) + encoder.finish())
    assert len(played) == 2 * rate // speed
    assert pitch_hz(played, rate) == pytest.approx(440, abs=3)


@pytest.mark.parametrize("name", ["mp3", "aac"])
def test_padding_is_at_most_what_the_docs_say(name):
    for rate, most_s in ((8_000, 0.26), (24_000, 0.1)):
        for seconds in (1, 1.03, 1.06):
            played = play(encode(tone(seconds), name, rate), name)
            assert 0 <= len(played) / 24_000 - seconds <= most_s


def test_samples_that_overshoot_are_clipped_not_wrapped():
    square = np.sign(tone(0.5, hertz=50))
    played = from_pcm(encode(square, "pcm"))
    assert played[30:210].min() > 0.8
