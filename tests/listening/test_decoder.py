"""Files that the ffmpeg program wrote give their samples, and damaged ones an error."""

import random
import re
import struct
import tracemalloc
from functools import cache

import numpy as np
import pytest

from tests.support.audio import ffmpeg, snr_db, to_wav, tone
from tokenwire_router.audio.decoder import RecordingDecoder
from tokenwire_router.errors import Failure

RATE = 16_000
SECONDS = 9
TIME = np.arange(SECONDS * RATE) / RATE
SOUND = 0.3 * np.sin(2 * np.pi * (200 + 30 * TIME) * TIME) * (1.2 + np.sin(5 * TIME)) / 2
SOUND = np.rint((SOUND + np.random.default_rng(0).normal(0, 0.002, len(TIME))) * 32768) / 32768
WAV = to_wav(SOUND)
VIDEO = ("-f", "lavfi", "-i", f"testsrc=size=64x48:rate=25:duration={SECONDS}")

LOSSLESS = {
    "wav": "-f wav",
    "24-bit": "-c:a pcm_s24le -f wav",
    "float": "-c:a pcm_f32le -f wav",
    "rf64": "-rf64 always -f wav",
    "streamed wav": "-seekable 0 -f wav",
    "aiff": "-f aiff",
    "caf": "-f caf",
    "flac": "-f flac",
    "streamed flac": "-seekable 0 -f flac",
    "alac": "-c:a alac -f ipod",
    "stereo": "-af pan=stereo|c0=c0|c1=c0 -f wav",
    "opposite phases": "-af pan=stereo|c0=c0|c1=-1*c0 -f wav",
    "silent left": "-af pan=stereo|c1=c0 -f flac",
    "centre of 7.1": "-af pan=7.1|c2=c0 -f flac",
}
LOSSY = {
    "mp3": "-ar 44100 -ac 2 -f mp3",
    "mp3 with no length": "-q:a 5 -write_xing 0 -f mp3",
    "m4a with its index last": "-ar 48000 -f ipod",
    "fragmented mp4": "-movflags frag_keyframe+empty_moov -frag_duration 1000000 -f mp4",
    "aac": "-f adts",
    "webm": "-c:a libopus -compression_level 0 -f webm",
    "webm with no duration": "-c:a libopus -compression_level 0 -live 1 -f webm",
    "vorbis": "-c:a libvorbis -f ogg",
    "opus": "-c:a libopus -compression_level 0 -f ogg",
    "8 kHz mu-law": "-ar 8000 -c:a pcm_mulaw -f wav",
    "8-bit": "-c:a pcm_u8 -f wav",
    "96 kHz": "-ar 96000 -f flac",
    "wma": "-ar 44100 -f asf",
}
VIDEOS = {
    "mp4": "-c:v mpeg4 -f mp4",
    "mkv": "-c:v mpeg4 -f matroska",
    "avi": "-f avi",
    "mpeg": "-ar 32000 -f mpeg",
    "ts": "-c:a aac -f mpegts",
}


@cache
def encode(name):
    flags = (LOSSLESS | LOSSY | VIDEOS)[name].split()
    return ffmpeg(WAV, *flags, input_flags=VIDEO if name in VIDEOS else ())


def decode(data):
    decoder = RecordingDecoder(data)
    list(decoder.check())
    samples = np.concatenate(list(decoder.samples(RATE))) / 32768
    assert len(samples) / RATE == pytest.approx(decoder.duration_s, abs=0.01)
    return samples


def refusal(data):
    with pytest.raises(Failure) as caught:
        list(RecordingDecoder(data).check())
    assert caught.value.param == "file"
    return caught.value


def float_wav(samples):
    data = np.asarray(samples, "<f4").tobytes()
    layout = struct.pack("<4sIHHIIHH", b"fmt ", 16, 3, 1, RATE, 4 * RATE, 4, 32)
    chunks = b"WAVE" + layout + b"data" + struct.pack("<I", len(data)) + data
    return b"RIFF" + struct.pack("<I", len(chunks)) + chunks


@pytest.mark.parametrize("name", LOSSLESS)
def test_a_lossless_file_gives_the_very_samples(name):
    np.testing.assert_array_equal(decode(encode(name)), SOUND)


@pytest.mark.parametrize("name", LOSSY | VIDEOS)
def test_a_lossy_file_gives_the_same_sound(name):
    samples = decode(encode(name))
    assert len(samples) / RATE == pytest.approx(SECONDS, abs=0.2)
    excerpt = SOUND[4 * RATE : 5 * RATE]  # an encoder's delay may shift it
    around = samples[4 * RATE - 2500 : 5 * RATE + 2500]
    start = np.correlate(around, excerpt).argmax()
    found = around[start : start + RATE]
    assert np.corrcoef(found, excerpt)[0, 1] > 0.97 and 0.6 < found.std() / excerpt.std() < 1.4


def test_speakers_on_channels_of_their_own_are_both_kept():
    first, second = np.append(tone(1), np.zeros(RATE)), np.append(np.zeros(RATE), tone(1, 300) / 8)
    assert snr_db(decode(to_wav(np.stack([first, second], 1))), (first + second) / 2) > 50


def test_joined_files_are_read_to_their_end():
    assert len(decode(WAV + WAV)) / RATE == pytest.approx(2 * SECONDS, abs=0.01)
    for names in [("mp3", "mp3"), ("opus", "opus"), ("aac", "aac"), ("mp3 with no length", "mp3")]:
        joined = b"".join(map(encode, names * 2))
        assert len(decode(joined)) / RATE == pytest.approx(4 * SECONDS, abs=0.7), names


@pytest.mark.parametrize("first", ["wav", "rf64", "streamed wav"])
def test_joined_wav_files_may_differ_in_format(first):
    joined = encode(first) + encode("stereo") + encode("24-bit")
    np.testing.assert_array_equal(decode(joined), np.tile(SOUND, 3))


@pytest.mark.parametrize("name", ["aiff", "caf", "alac", "fragmented mp4", "wma"])
def test_joined_files_that_cannot_be_read_whole_are_refused(name):
    assert "end to end" in str(refusal(encode(name) * 2))


def test_the_number_of_joined_files_is_bounded():
    assert "over 1000 files" in str(refusal(to_wav(SOUND[:16]) * 1001))


@pytest.mark.parametrize("data_size", [0, 32_000, len(WAV) - 44, 0x7FFF_F000, 0xFFFF_FFFF])
@pytest.mark.parametrize("riff_size", [0, 32_036, len(WAV) - 8, 2 * len(WAV), 0xFFFF_FFFF])
def test_a_whole_wav_is_read_whatever_sizes_its_header_has(riff_size, data_size):
    header = struct.pack("<4sI32sI", b"RIFF", riff_size, WAV[8:40], data_size)
    np.testing.assert_array_equal(decode(header + WAV[44:]), SOUND)


@pytest.mark.parametrize("opening", [b"id3 " + struct.pack("<I", 20_000), b"ID3\3\0", b"APETAGEX"])
def test_a_picture_after_a_wav_is_not_played(opening):
    np.testing.assert_array_equal(decode(WAV + opening + random.Random(0).randbytes(20_000)), SOUND)


def test_a_browsers_recording_may_end_at_any_byte():
    """Its clusters have no size, and a page may send all that it has been given so far."""
    cluster = re.compile(rb"(?<=\x1f\x43\xb6\x75)[\x40-\x7f].", re.S)
    recording, num_clusters = cluster.subn(b"\x7f\xff", encode("webm with no duration"))
    assert num_clusters > 1
    assert len(decode(recording)) / RATE == pytest.approx(SECONDS, abs=0.1)
    assert len(decode(recording[: len(recording) * 2 // 3])) / RATE == pytest.approx(6, abs=0.2)


def test_what_follows_the_audio_is_no_damage():
    picture = random.Random(0).randbytes(20_000).replace(b"\xff", b"\0")
    for name in ("mp3", "mp3 with no length", "aac"):
        for ending in (bytes(8192), b"TAG" + bytes(125), b"APETAGEX" + picture):
            np.testing.assert_array_equal(
                decode(encode(name) + ending)[: 8 * RATE], decode(encode(name))[: 8 * RATE]
            )


def test_a_pause_in_the_timestamps_keeps_its_time():
    paused = ffmpeg(WAV, "-af", "asetpts=PTS+gte(T\\,4)*3/TB", "-c:a", "flac", "-f", "matroska")
    samples = decode(paused)
    assert len(samples) / RATE == pytest.approx(SECONDS + 3, abs=0.01)
    assert not samples[5 * RATE : 6 * RATE].any()


def test_a_quiet_recording_is_turned_up():
    samples = decode(float_wav(SOUND / 200))
    assert snr_db(samples, SOUND * 0.3 / np.abs(SOUND).max()) > 60


def test_floats_beyond_full_scale_are_turned_down_and_not_clipped():
    assert np.corrcoef(decode(float_wav(SOUND * 32768)), SOUND)[0, 1] > 0.99


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_no_number_is_refused(value):
    assert "not finite" in str(refusal(float_wav(np.append(SOUND, value))))


@pytest.mark.parametrize(
    "name",
    [
        *("wav", "rf64", "aiff", "caf", "flac", "mp3", "m4a with its index last", "wma"),
        *("webm", "webm with no duration", "opus", "vorbis", "mp4", "mkv"),
    ],
)
def test_a_file_that_was_cut_short_is_refused(name):
    data = encode(name)
    assert refusal(data[: len(data) * 2 // 3]).code == "invalid_audio"


@pytest.mark.parametrize("fill", [bytes, random.Random(0).randbytes], ids=["zeros", "noise"])
@pytest.mark.parametrize(
    "name",
    [
        *("flac", "streamed flac", "mp3", "mp3 with no length", "m4a with its index last", "aac"),
        *("webm", "webm with no duration", "opus", "vorbis", "ts"),
    ],
)
def test_a_file_with_a_hole_is_refused(name, fill):
    data = bytearray(encode(name))
    start, size = len(data) * 2 // 5, len(data) // 5
    data[start : start + size] = fill(size)
    assert "damaged" in str(refusal(bytes(data)))


def test_random_damage_gives_samples_or_a_refusal():
    rng = random.Random(0)
    for name in ("wav", "flac", "mp3", "m4a with its index last", "webm", "vorbis", "caf", "avi"):
        clean = encode(name)
        for _ in range(8):
            data = bytearray(clean)
            for _ in range(4):
                data[rng.choice([1, -1]) * rng.randrange(rng.choice([64, 600]))] = rng.randrange(
                    256
                )
            try:
                assert len(decode(bytes(data)))
            except Failure as failure:
                assert failure.param == "file"


def test_what_holds_no_audio_is_refused_with_its_cause(tmp_path):
    (tmp_path / "sound.wav").write_bytes(WAV)
    playlist = f"ffconcat version 1.0\nfile {tmp_path / 'sound.wav'}\n"
    assert "empty" in str(refusal(b""))
    assert "Send WAV" in str(refusal(b"Dear diary. " * 100))
    assert "Send WAV" in str(refusal(playlist.encode()))
    assert "no audio track" in str(refusal(ffmpeg(WAV, "-an", "-f", "avi", input_flags=VIDEO)))
    assert (
        refusal(to_wav(SOUND[:0])).code == refusal(to_wav(SOUND[:1500])).code == "audio_too_short"
    )
    assert "too low" in str(refusal(to_wav(SOUND, rate=1)))


@pytest.mark.slow
def test_hours_in_a_small_file_are_refused_in_little_memory():
    silence = ("-f", "lavfi", "-i", "anullsrc=r=8000:cl=mono:n=65535:d=14500")
    data = ffmpeg(WAV, "-map", 0, "-frame_size", 65535, "-f", "flac", input_flags=silence)
    assert len(data) < 1 << 20
    tracemalloc.start()
    try:
        assert refusal(data).code == "audio_too_long"
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
