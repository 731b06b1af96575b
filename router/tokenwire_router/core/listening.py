"""How an edge listens to live audio: what it sets up, and what it is told. It needs no numpy."""

from dataclasses import dataclass, replace

from tokenwire_router.core.utterance import Transcriber, Utterance
from tokenwire_router.listening.turns import TurnRules


@dataclass(frozen=True)
class ListeningSetup:
    """A stream's format, and how its turns are found and transcribed. No `rules`: by commits."""

    codec: str  # as FFmpeg names it
    sample_rate: int
    rules: TurnRules | None
    transcriber: Transcriber

    def checked(self) -> "ListeningSetup":
        """This setup, ready for use. Raises if no model could serve it."""
        options = self.transcriber.check_options()
        if self.rules:
            options = replace(options, threshold=self.rules.threshold)
        return replace(self, transcriber=replace(self.transcriber, options=options))


class TurnSink:
    """Receives the events of one stream's turns. It ignores what a subclass does not override.

        (start_turn (pause_turn resume_turn)* pause_turn?)? end_turn ... report

    A turn that is committed by hand may have had no start, and a cleared one has no end.
    """

    def hold(self, num_bytes: int) -> None:
        """Holds that much of the byte budget for the stream's audio, or raises."""

    async def start_turn(self, start_ms: int) -> None:
        """Learns that speech has begun. The time includes the padding before it."""

    def pause_turn(self, draft: Utterance) -> None:
        """Learns what the turn will be if the speaker says no more. No client may see it."""

    def resume_turn(self) -> None:
        """Learns that the draft is void."""

    def end_turn(
        self, utterance: Utterance, start_ms: int, end_ms: int, *, is_detected: bool
    ) -> None:
        """Learns that a turn is over. Its utterance is the draft, if that still stands."""

    def report(self, utterance: Utterance) -> None:
        """Takes a turn's transcript or failure. They come in the order of the turns."""

    async def pass_silence(self, position_ms: int) -> None:
        """Learns how far the audio has come with no turn under way."""
