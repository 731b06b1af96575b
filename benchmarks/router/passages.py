"""Real prose for prompts and replies, from Python's reference manual."""

import random
from functools import cache
from pydoc_data.topics import topics
from typing import NamedTuple

from tests.support.text import byte_level_tokenizer, encode

# The tokenizer splits these into bytes, which a router has to join again.
_OTHER_SCRIPTS = ("世界", "🎉")
# Not every route has a seed, so a request picks its reply by its temperature.
TEMPERATURE_STEPS = 1024


class Passage(NamedTuple):
    """A reply: its token IDs, and its texts by kind, as `Chat.read` names them."""

    token_ids: list[int]
    texts: dict[str, str]


@cache
def _prose() -> list[int]:
    """The manual's paragraphs, without its tables, grammars and examples."""
    blocks = "".join(topics.values()).split("\n\n")
    prose = [" ".join(b.split()) for b in blocks if b[:1].isupper() and b.endswith(".")]
    marked = (
        f"{text} {_OTHER_SCRIPTS[n % 2]}" if n % 3 == 0 else text for n, text in enumerate(prose)
    )
    return encode("\n\n".join(marked))


def passage(seed: int, num_tokens: int) -> Passage:
    prose, decode = _prose(), byte_level_tokenizer().decode
    start = random.Random(seed).randrange(len(prose))
    while not decode([prose[start % len(prose)]]).strip().isalpha():
        start += 1
    body = [prose[n % len(prose)] for n in range(start, start + num_tokens)]
    while not decode(body[-1:]).strip().isalpha():
        body.pop()
    token_ids = body + encode(" the" * (num_tokens - len(body)))
    return Passage(token_ids, {"content": decode(token_ids).strip()})


def script_of(passages: list[Passage], **timing) -> dict:
    """A replay script that plays the passage with the number that `asking_for` names."""
    replies = [
        {"sequence": each.token_ids, "temperature": [asking_for(number)["temperature"]] * 2}
        for number, each in enumerate(passages[1:], 1)
    ]
    return {"sequences": [passages[0].token_ids], "replies": replies, **timing}


def asking_for(number: int) -> dict:
    return {"temperature": number / TEMPERATURE_STEPS}


def prompts(count: int, num_tokens: int, seed: int = 0) -> list[str]:
    token_ids = _prose()
    starts = random.Random(seed).sample(range(len(token_ids) - num_tokens), count)
    return [byte_level_tokenizer().decode(token_ids[n : n + num_tokens]) for n in starts]
