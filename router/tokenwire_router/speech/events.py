"""What an edge is told about speech. Events are plain calls on a sink."""

from typing import NamedTuple


class SpokenSegment(NamedTuple):
    """A sentence as it was written, and where it lies in the audio."""

    text: str
    start_s: float
    end_s: float


class SpeechSink:
    """Takes the events of one narration, and ignores those that a subclass does not want."""

    def start(self, header: bytes) -> None:
        """Comes first. The audio file is `header`, any padding, then what `write_audio` gets."""

    async def write_audio(self, data: bytes) -> None:
        """While this is held up, decoding pauses and no further sentence starts."""

    def begin_segment(self, text: str, start_s: float) -> None:
        """Comes before the sentence's audio."""

    def end_segment(self, segment: SpokenSegment) -> None:
        """Comes once the sentence's audio has gone to the encoder."""

    def report_failover(self) -> None:
        """A worker was lost, and the speech goes on at another."""

    async def finish(self, transcript: str) -> None:
        """Comes after the last audio, with all the text as it was written."""
