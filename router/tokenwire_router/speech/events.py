"""The events of a narration, which reach an edge as plain calls on a sink."""

from typing import NamedTuple


class SpokenSegment(NamedTuple):
    """A segment's text as it was written, and where it lies in the audio."""

    text: str
    start_s: float
    end_s: float


class SpeechSink:
    """Receives the events of one narration. A subclass overrides those that it wants."""

    def start(self, header: bytes) -> None:
        """Begins the audio file, which is `header`, any padding, then what `write_audio` gets."""

    async def write_audio(self, data: bytes) -> None:
        """Takes the next encoded audio. While it waits, decoding pauses and no segment starts."""

    async def wait_for_listener(self) -> None:
        """Returns once the audio is sure to be wanted. Until then, only one segment is made."""

    def begin_segment(self, text: str, start_s: float) -> None:
        """Announces a segment, before its audio."""

    def end_segment(self, segment: SpokenSegment) -> None:
        """Ends a segment, once its audio has gone to the encoder."""

    def report_failover(self) -> None:
        """Reports that a worker was lost, and that the speech goes on at another."""

    async def finish(self, transcript: str) -> None:
        """Ends the narration, after the last audio. `transcript` is all the text as written."""
