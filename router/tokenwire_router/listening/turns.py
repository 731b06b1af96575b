"""Finds a speaker's turns in the probabilities of speech that the voice detector gives."""

from dataclasses import dataclass
from enum import Enum, auto

FRAME_MS = 32

# Speech lasts until it is this much less likely than it had to be to begin, as Silero advises.
_HYSTERESIS = 0.15
_ONSET_MS = 2 * FRAME_MS  # a click fills only one frame
_PAUSE_MS = 3 * FRAME_MS  # audio that is cut here gives the same words as after a long silence


@dataclass(frozen=True, kw_only=True)
class TurnRules:
    """What counts as speech, and how much silence ends a turn."""

    threshold: float = 0.5
    prefix_padding_ms: int = 300
    silence_duration_ms: int = 500
    # If this is longer than the silence, a turn that sounds unfinished waits as long.
    unfinished_silence_ms: int = 0


class Cue(Enum):
    """A change in whether someone is speaking."""

    STARTED = auto()
    PAUSED = auto()
    RESUMED = auto()
    STOPPED = auto()


class TurnDetector:
    """Tells frame by frame when a turn starts, pauses, resumes and stops.

    It keeps no clock but the audio's, so any split of the same audio gives the same turns.
    A turn stops only from a pause.
    """

    def __init__(self, rules: TurnRules) -> None:
        self.rules = rules
        self.is_in_turn = False
        self._speech_ms = 0
        self._silence_ms = 0
        self._least_silence_ms = 0

    @property
    def lead_ms(self) -> int:
        """How much of the latest audio belongs to a turn that starts now."""
        return _ONSET_MS + self.rules.prefix_padding_ms

    @property
    def extra_silence_ms(self) -> int:
        """How much longer a turn that has just stopped could wait, if it sounds unfinished."""
        return max(0, self.rules.unfinished_silence_ms - self._silence_ms)

    def feed(self, probability: float) -> Cue | None:
        """Takes the next frame's probability of speech."""
        threshold = self.rules.threshold
        if self.is_in_turn and self._speech_ms:
            threshold = max(threshold - _HYSTERESIS, threshold / 2)
        return self._on_speech() if probability >= threshold else self._on_silence()

    def wait_longer(self) -> None:
        """Takes back a stop, for a turn that sounds unfinished."""
        self._least_silence_ms = self.rules.unfinished_silence_ms
        self.is_in_turn = True

    def finish(self) -> Cue | None:
        """Ends the turn that is under way, if one is. More audio may follow."""
        was_in_turn, self.is_in_turn, self._speech_ms = self.is_in_turn, False, 0
        return Cue.STOPPED if was_in_turn else None

    def _on_speech(self) -> Cue | None:
        was_paused = self._silence_ms >= _PAUSE_MS
        self._speech_ms += FRAME_MS
        self._silence_ms = self._least_silence_ms = 0
        if self.is_in_turn:
            return Cue.RESUMED if was_paused else None
        self.is_in_turn = self._speech_ms >= _ONSET_MS
        return Cue.STARTED if self.is_in_turn else None

    def _on_silence(self) -> Cue | None:
        self._speech_ms = 0
        self._silence_ms += FRAME_MS
        if not self.is_in_turn or self._silence_ms < _PAUSE_MS:
            return None
        if self._silence_ms == _PAUSE_MS:
            return Cue.PAUSED
        enough_ms = max(self.rules.silence_duration_ms, self._least_silence_ms)
        return self.finish() if self._silence_ms >= enough_ms else None
