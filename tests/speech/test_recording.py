import numpy as np
import pytest

from tests.support.audio import assert_same_waveform, ffmpeg, pitch_hz, snr_db, to_wav, tone
from tokenwire_router.audio.recording import RecordingError, read_recording

VOICE = tone(2)
SPEECH = tone(8) * (0.6 + 0.4 * np.sign(tone(8, hertz=2)))  # loud and soft by turns
HISS = np.random.default_rng(0).normal(0, 0.005, 8 * 16_000)


def read(data):
    return read_recording(data, 16_000, 6)


def quiet(seconds):
    return np.zeros(seconds * 16_000)


def share_of_voice(samples):
    blocks = samples[: len(samples) // 320 * 320].reshape(-1, 320)
    return np.mean([abs(pitch_hz(block, 16_000) - 440) < 50 for block in blocks])


@pytest.mark.parametrize(
    "flags",
    [
        "-f wav -c:a pcm_u8 -ar 8000",
        "-f wav -c:a pcm_s24le -ar 96000 -ac 2",
        "-f wav -c:a pcm_s32le -ar 11025",
        "-f wav -c:a pcm_f32le -ar 44100 -ac 6",
        "-f wav -c:a pcm_f64le",
        "-f wav -c:a pcm_mulaw -ar 8000",
        "-f mp3 -ar 44100 -ac 2",
        "-f ipod -ar 48000",
        "-f flac -ar 22050",
        "-f ogg -c:a libvorbis -ac 2",
        "-f ogg -c:a libopus",
        "-f webm -c:a libopus -live 1",  # as browsers record: with no duration and no index
    ],
)
def test_any_usual_recording_gives_the_same_sound(flags):
    samples = read(ffmpeg(to_wav(VOICE), *flags.split()))
    assert len(samples) / 16_000 == pytest.approx(2, abs=0.03)
    assert pitch_hz(samples, 16_000) == pytest.approx(440, abs=1)
    assert samples.std() > 0.1


@pytest.mark.parametrize("gains", [(1, 0), (0, 1), (1, 1), (1, -1)])
def test_a_silent_or_inverted_channel_changes_nothing(gains):
    assert_same_waveform(read(to_wav(VOICE[:, None] * gains)), VOICE)


def test_long_silence_around_the_voice_is_dropped():
    samples = read(to_wav(np.pad(VOICE, 8 * 16_000)))
    assert snr_db(samples, np.pad(VOICE, 4800)) > 60


def test_a_file_that_was_cut_off_gives_what_it_has():
    for data in (to_wav(VOICE), ffmpeg(to_wav(VOICE), "-f", "flac")):
        assert len(read(data[: len(data) * 7 // 8 | 1])) > 16_000


@pytest.mark.parametrize("gain", [1, 0.1])
@pytest.mark.parametrize(
    "noise", [3 * tone(0.018, 3000), 3 * tone(0.3, 90), HISS[:8000], HISS], ids=len
)
def test_the_six_seconds_with_the_most_speech_are_chosen(noise, gain):
    samples = read(to_wav(np.concatenate([noise, quiet(7), SPEECH * gain, quiet(1)])))
    assert 5.5 <= len(samples) / 16_000 <= 6
    assert share_of_voice(samples) > 0.9


def test_a_short_phrase_is_found_in_a_long_hiss():
    samples = read(to_wav(np.concatenate([HISS, VOICE, HISS])))
    assert len(samples) / 16_000 == pytest.approx(2.6, abs=0.05)


def test_a_long_recording_is_read_for_its_first_minute():
    samples = read(to_wav(np.concatenate([quiet(50), SPEECH, quiet(3), 3 * tone(14, 900)])))
    assert share_of_voice(samples) > 0.9


def test_it_comes_at_the_rate_and_length_that_the_codec_asks_for():
    samples = read_recording(to_wav(tone(5)), 24_000, 3)
    assert len(samples) == 72_000
    assert pitch_hz(samples, 24_000) == pytest.approx(440, abs=1)


@pytest.mark.parametrize("container", ["wav", "flac", "ogg", "ipod", "mp3"])
def test_an_id3_tag_in_front_changes_nothing(container):
    data = ffmpeg(to_wav(VOICE), "-f", container)
    tag = b"ID3\x03\x00\x00\x00\x00\x02\x01" + bytes(257)
    assert_same_waveform(read(tag + data), read(data))


@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_the_default_track_is_the_one_that_is_read(container):
    tracks = "-filter_complex [0]volume=0[mute] -map [mute] -map 0:a"
    flags = f"{tracks} -disposition:a:0 0 -disposition:a:1 default -f {container}"
    assert share_of_voice(read(ffmpeg(to_wav(VOICE), *flags.split()))) > 0.9


@pytest.mark.parametrize("seed", range(8))
def test_damaged_packets_are_skipped(seed):
    data = bytearray(ffmpeg(to_wav(tone(4)), "-f", "ipod"))
    random = np.random.default_rng(seed)
    for start in random.integers(1000, len(data) // 2, 6):
        data[start : start + 300] = random.bytes(300)
    assert share_of_voice(read(bytes(data))) > 0.7


@pytest.mark.parametrize("codecs", [("libvorbis",) * 2, ("libopus",) * 2, ("libopus", "libvorbis")])
def test_a_chained_ogg_gives_what_decodes(codecs):
    first = ffmpeg(to_wav(VOICE), "-f", "ogg", "-c:a", codecs[0])
    second = ffmpeg(to_wav(VOICE), "-f", "ogg", "-c:a", codecs[1], "-ar", 48_000, "-ac", 2)
    samples = read(first + second)
    assert len(samples) > 1.9 * 16_000 and share_of_voice(samples) > 0.9


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not an audio file"),
        (b"name,age\nAda,36\n" * 100, "not an audio file"),
        (b"ffconcat version 1.0\nfile other.wav\n", "not an audio file"),
        (to_wav(np.zeros(0)), "no audio"),
        (to_wav(np.zeros(48_000)), "silent"),
        (to_wav(np.full(48_000, 0.2)), "silent"),
        (to_wav(tone(0.001)), "too short"),
        (to_wav(tone(0.4)), "too short"),
        (to_wav(np.pad(tone(0.1), 48_000)), "too short"),
        (to_wav(np.pad(tone(0.018), 48_000)), "too short"),
        (to_wav(VOICE, rate=10), "10 Hz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_sample_is_refused_with_the_cause(data, cause):
    with pytest.raises(RecordingError, match=cause):
        read(data)


def test_a_float_file_with_nan_is_refused():
    data = ffmpeg(to_wav(VOICE), "-f", "wav", "-c:a", "pcm_f32le")
    with pytest.raises(RecordingError, match="not finite"):
        read(data[:-4] + np.float32("nan").tobytes())
