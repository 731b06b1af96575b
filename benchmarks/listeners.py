"""Time to first audio, and underruns, as more listeners are spoken to at once."""

import asyncio
import statistics
import time

from tokenwire_router.speech.codec_stream import Playback

ARRIVALS_S = 1  # the listeners of a round come at even intervals over this time
MAX_FIRST_AUDIO_S = 2  # one who waits longer has had to wait for the codec to have room


async def count_held_listeners(speak, counts, buffer_s=0.1):
    """Prints a row for each count, and gives the highest at which all were served well.

    `await speak(on_audio)` is one request. It reports the seconds in each piece of its audio.
    """
    await _listen(speak, 0, buffer_s)  # warms up
    print("listeners   first audio: median   worst   listeners who ran dry   underruns")
    held, num_failures = 0, 0
    for count in counts:
        listeners = (_listen(speak, ARRIVALS_S * n / count, buffer_s) for n in range(count))
        waits, underruns = zip(*await asyncio.gather(*listeners), strict=True)
        print(
            f"{count:9} {statistics.median(waits):19.2f} s {max(waits):5.2f} s "
            f"{sum(map(bool, underruns)):23} {sum(underruns):11}",
            flush=True,
        )
        if max(waits) <= MAX_FIRST_AUDIO_S and not any(underruns):
            held, num_failures = count, 0
        elif (num_failures := num_failures + 1) == 2:
            break
    return held


async def _listen(speak, delay_s, buffer_s):
    """Gives the seconds until the first audio, and how often a player then ran dry."""
    await asyncio.sleep(delay_s)
    playback, asked_at = Playback(), time.monotonic()

    def on_audio(seconds):
        playback.receive(seconds + buffer_s * (playback.started_at is None), time.monotonic())

    await speak(on_audio)
    return playback.started_at - asked_at, playback.num_underruns
