"""Text to token IDs, with exactly the IDs that the tokenizers library gives.

Encoding is most of what a long prompt costs the router, so fastokens does it where it can: it is
about five times faster, but knows fewer kinds of tokenizer, and gives up on some texts.
"""

import itertools
import logging
from contextlib import suppress

import fastokens
from tokenizers import Tokenizer

from tokenwire_router.text.prompt.control_tokens import is_escaped, teach_escapes

log = logging.getLogger(__name__)

_TRIAL_TEXT = (
    " It's 12345,  THEY'LL say:\r\n\n\tcafe\u0301 ½ ﬁn\u00a0世界 안녕 👋🏽 camelCase_x=[]; \n"
)
_MOST_TRIAL_TOKENS = 512
_MOST_CHARS_UNDER_THE_GIL = 8192


class Encoder:
    """Encodes text with fastokens where that gives the same IDs, and else with `reference`."""

    def __init__(self, reference: Tokenizer, is_byte_level: bool) -> None:
        self._fast = _load_fast_twin(reference) if is_byte_level else None
        self._reference = reference
        teach_escapes(reference, is_byte_level)

    @property
    def is_fast(self) -> bool:
        return self._fast is not None

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        """Returns the token IDs. A long text goes as a batch of one, which releases the GIL."""
        encoding = None
        if self._fast is not None and not is_escaped(text):
            with suppress(ValueError):  # as for a run of spaces too long for its regex engine
                if len(text) <= _MOST_CHARS_UNDER_THE_GIL:
                    encoding = self._fast.encode(text, add_special_tokens)
                else:
                    (encoding,) = self._fast.encode_batch([text], add_special_tokens)
        if encoding is None:
            (encoding,) = self._reference.encode_batch_fast(
                [text], add_special_tokens=add_special_tokens
            )
        token_ids: list[int] = encoding.ids
        return token_ids


def _load_fast_twin(reference: Tokenizer) -> fastokens.Tokenizer | None:
    added = itertools.islice(reference.get_added_tokens_decoder().values(), _MOST_TRIAL_TOKENS)
    trial = _TRIAL_TEXT + "".join(f"{t.content} a{t.content}b \n{t.content}" for t in added)
    try:
        fast = fastokens.Tokenizer.from_json_str(reference.to_str())
        if all(
            fast.encode(trial, add).ids == reference.encode(trial, add_special_tokens=add).ids
            for add in (False, True)
        ):
            return fast
        cause = "it gives other IDs for a trial text"
    except ValueError as error:
        cause = str(error)
    log.info("A model's prompts are encoded without fastokens: %s", cause)
    return None
