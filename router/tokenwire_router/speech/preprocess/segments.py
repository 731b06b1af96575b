"""Makes segments of sentences: the words that the model gets, and the pauses between them."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from tokenwire_router.speech.preprocess.addresses import verbalize_addresses
from tokenwire_router.speech.preprocess.boundaries import HAN
from tokenwire_router.speech.preprocess.chinese import verbalize_chinese
from tokenwire_router.speech.preprocess.english import verbalize_english
from tokenwire_router.speech.preprocess.languages import OTHER, detect_language
from tokenwire_router.speech.preprocess.layout import LayoutParser, Pause, ProseLine
from tokenwire_router.speech.preprocess.markup import strip_markup
from tokenwire_router.speech.preprocess.rewrites import any_of
from tokenwire_router.speech.preprocess.sentences import MAX_SPOKEN_LENGTH, spoken_length

MAX_PAUSE_S = 10
# Models say a word or two badly when it stands alone, and each segment costs a prompt.
_MIN_SPOKEN_LENGTH = 10

_VERBALIZERS: dict[str, Callable[[str], str]] = {"en": verbalize_english, "zh": verbalize_chinese}
_INVISIBLE = re.compile(
    r"[\x00-\x08\x0e-\x1f\x7f\xad\u200b\u2060\u20e3\ue000-\uf8ff\ufe0e\ufe0f\ufeff]"
)
# A private-use character takes the place of each of the model's tags, so no rewrite matches it.
_FIRST_PLACEHOLDER = 0xE000


@dataclass(frozen=True)
class Segment:
    """What the model is asked to say in one generation: a sentence, or a few short ones."""

    text: str  # as it was written
    words: str  # as the model gets it; empty if there is nothing to say
    pause_s: float = 0  # the silence before it


class SegmentBuilder:
    """Makes a segment of each sentence of one text, in order.

    It strips markup and, with `normalize`, verbalizes numbers and signs. That happens only in
    English and Chinese, and only if they are among the model's `languages`, which are ISO 639-1
    codes with the likeliest first. `tags`, such as "<laugh>", reach the model as they are.
    """

    def __init__(
        self,
        *,
        normalize: bool,
        languages: Sequence[str] = ("en", "zh"),
        tags: Collection[str] = (),
    ) -> None:
        self._verbalized_languages = _VERBALIZERS.keys() & languages if normalize else set()
        self._language = self._likeliest = languages[0] if languages else OTHER
        self._placeholders = {tag: chr(_FIRST_PLACEHOLDER + n) for n, tag in enumerate(tags)}
        self._tags = {ord(placeholder): tag for tag, placeholder in self._placeholders.items()}
        self._layout = LayoutParser()
        self._pauses: list[Pause] = []
        self._has_spoken = False

    def build(self, sentence: str, text: str) -> Segment:
        """Makes the segment of a sentence. `text` is what the `BlockFilter` has left of it."""
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
        if self._placeholders:
            text = re.sub(any_of(*self._placeholders), lambda tag: self._placeholders[tag[0]], text)
        lines: list[ProseLine] = []
        pauses_after: list[Pause] = []
        for part in self._layout.read(text):
            if isinstance(part, Pause):
                (pauses_after if lines else self._pauses).append(part)
            elif part.text.strip():
                lines.append(part)

        segment = Segment(sentence, "")
        text = strip_markup(_join_lines(lines))
        if any(map(str.isalnum, text.translate(self._tags))):
            # A long one that ends within its line was cut short by the splitter.
            is_short = spoken_length(sentence) < MAX_SPOKEN_LENGTH // 3
            is_whole = lines[-1].ends_line or (lines[-1].is_item and is_short)
            words = self._verbalize(text)
            if is_whole and words[-1].isalnum():
                words += "。" if self._language == "zh" else "."
            segment = Segment(sentence, words.translate(self._tags), self._take_pause())
        self._pauses += pauses_after
        return segment

    def _verbalize(self, text: str) -> str:
        """Puts numbers, signs and addresses in words, in the text's language.

        A text with no sign of its language, such as "42", is in that of the one before.
        """
        self._language = detect_language(text, self._language, self._likeliest)
        if self._language in self._verbalized_languages:
            text = re.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), text)
            text = _VERBALIZERS[self._language](verbalize_addresses(text, self._language))
            text = re.sub(r"(?<=\w) +(?=[.,!?;:)”]+(?: |$))|(?<=\() +", "", text)
        return " ".join(text.split())

    def _take_pause(self) -> float:
        """Gives the pause before this segment.

        Explicit pauses add up, and replace those of the layout.
        """
        pauses, self._pauses = self._pauses, []
        had_spoken, self._has_spoken = self._has_spoken, True
        if explicit_s := [pause.seconds for pause in pauses if pause.is_explicit]:
            return min(sum(explicit_s), MAX_PAUSE_S)
        return max((pause.seconds for pause in pauses if had_spoken), default=0)


def _join_lines(lines: list[ProseLine]) -> str:
    text = "\n".join(line.text.strip() for line in lines)
    return re.sub(rf"(?<={HAN})\n(?={HAN})", "", text).replace("\n", " ")


class SegmentJoiner:
    """Joins a short segment to the next, unless a pause parts them, and drops empty ones.

    The first segment is never held back, so that the first audio is not delayed.
    """

    def __init__(self) -> None:
        self._is_first = True
        self._short: Segment | None = None
        self._unspoken: list[str] = []  # the text of empty segments since that one, such as emoji

    def feed(self, segment: Segment) -> list[Segment]:
        if not segment.words:
            if self._short:
                self._unspoken.append(segment.text)
            return []
        ready = self.finish() if segment.pause_s else []
        if short := self._short:
            text = "".join([short.text, *self._unspoken, segment.text])
            gap = "" if short.words[-1] in "。！？" else " "
            segment = Segment(text, short.words + gap + segment.words, short.pause_s)
        self._short, self._unspoken = segment, []
        if self._is_first or spoken_length(segment.words) >= _MIN_SPOKEN_LENGTH:
            ready += self.finish()
        self._is_first = False
        return ready

    def finish(self) -> list[Segment]:
        """Gives up the segment that is held back, if any. More may be fed afterwards."""
        short, self._short = self._short, None
        return [short] if short else []
