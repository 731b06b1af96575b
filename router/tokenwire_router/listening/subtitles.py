"""Writes a transcript's segments as SubRip or WebVTT subtitles."""

import html
from collections.abc import Iterable
from typing import Protocol


class Cue(Protocol):
    """Some words, and when they were said."""

    start_s: float
    end_s: float
    text: str


def to_srt(cues: Iterable[Cue]) -> str:
    # SubRip has no escapes, and its readers take a line with an arrow for the next cue's times.
    return "".join(
        f"{number}\n{_times(cue, ',')}\n{_one_line(cue.text).replace('-->', '->')}\n\n"
        for number, cue in enumerate(cues, 1)
    )


def to_vtt(cues: Iterable[Cue]) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_times(cue, '.')}\n{html.escape(_one_line(cue.text), quote=False)}\n\n" for cue in cues
    )


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _times(cue: Cue, decimal_mark: str) -> str:
    def clock(time_s: float) -> str:
        seconds, milliseconds = divmod(round(time_s * 1000), 1000)
        hours, minutes = divmod(seconds // 60, 60)
        return f"{hours:02}:{minutes:02}:{seconds % 60:02}{decimal_mark}{milliseconds:03}"

    return f"{clock(cue.start_s)} --> {clock(cue.end_s)}"
