"""The tokens with which the router closes a model's reasoning at its budget."""

import re
from collections.abc import Callable, Mapping

from tokenwire_router.text.reply.spec import ReplySpec

_LEAD = "\x02"  # merges with nothing, and takes the space that some tokenizers put before a text


def encode_closer(
    spec: ReplySpec, added_token_ids: Mapping[str, int], encode: Callable[[str], list[int]]
) -> list[int]:
    """Spells the closer as a grammar wants it: marks as their own tokens, and no space added."""
    mark_ids = spec.mark_ids(added_token_ids)
    marks = "|".join(map(re.escape, sorted(mark_ids, key=len, reverse=True)))
    num_leading = len(encode(_LEAD))
    token_ids: list[int] = []
    for part in filter(None, re.split(f"({marks or '(?!)'})", spec.reasoning_closer)):
        token_ids += [mark_ids[part]] if part in mark_ids else encode(_LEAD + part)[num_leading:]
    return token_ids
