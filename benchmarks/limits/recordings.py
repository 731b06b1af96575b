"""Loads on the transcription routes. All their sound counts as speech, so every part is run."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2
import numpy as np

from tests.support.audio import ffmpeg, to_wav
from tests.support.recordings import ALL_IS_SPEECH, TRANSCRIPTIONS

_TIMEOUT_S = 600


def upload_at_once(router, file, count, expected):
    def upload(_):
        form = {
            "data": ALL_IS_SPEECH | {"response_format": "verbose_json"},
            "files": {"file": file},
        }
        url = router.address + TRANSCRIPTIONS
        return httpx2.post(url, timeout=_TIMEOUT_S, trust_env=False, **form).status_code

    with ThreadPoolExecutor(count) as threads:
        statuses = Counter(threads.map(upload, range(count)))
    assert expected in statuses and statuses.keys() <= {expected, 429}, statuses
    return statuses


def silent_flac(seconds):
    source = ("-f", "lavfi", "-i", f"anullsrc=r=8000:cl=mono:n=65535:d={seconds}")
    flags = ("-map", 0, "-frame_size", 65535, "-f", "flac")
    return ffmpeg(to_wav(np.zeros(1)), *flags, input_flags=source)


def largest_recordings(router, scale):
    """20 recordings of 25 MiB"""
    file = to_wav(np.zeros(int(scale * (25 << 20) - 44) // 2))
    return upload_at_once(router, file, int(20 * scale), 200)


def longest_recording(router, scale):
    """4 hours of audio in a FLAC file of 30 kB"""
    return upload_at_once(router, silent_flac(int(14_400 * scale**2)), 1, 200)


def overlong_recordings(router, scale):
    """20 such files that hold 10 hours each"""
    return upload_at_once(router, silent_flac(36_000), int(20 * scale), 400)


RECORDING_LOADS = [largest_recordings, longest_recording, overlong_recordings]
