"""Walks a grammar as an engine does: along a given text, or at random."""

from functools import cache
from itertools import compress, count

from llguidance import LLMatcher, LLTokenizer

from tokenwire_router.text.reply.sections import CONTENT
from tokenwire_router.text.reply.token_reader import TokenReader


def end_ids(family):
    ends = (family.config["eos_token"], *family.other_ends)
    return [family.tokenizer.added_token_ids[end] for end in ends]


@cache
def _guidance_tokenizer(family):
    """It knows only the first end token, as vLLM's does."""
    return LLTokenizer(family.files["tokenizer.json"].decode(), eos_token=end_ids(family)[0])


def new_matcher(family, grammar):
    matcher = LLMatcher(_guidance_tokenizer(family), grammar, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher


def walks(matcher, token_ids):
    """Whether the mask has each token in turn."""
    matcher = matcher.deep_copy()
    return all(matcher.compute_logit_bias()[n] and matcher.consume_token(n) for n in token_ids)


def sample(family, matcher, chance, favourites, start=()):
    """Tokens up to an end token, from a model fond of `favourites`. None if it rambles."""
    matcher, ends, token_ids = matcher.deep_copy(), end_ids(family), list(start)
    assert matcher.consume_tokens(token_ids)
    while not (token_ids and token_ids[-1] in ends):
        if len(token_ids) > 1500:
            return None
        mask = matcher.compute_logit_bias()
        favoured = [n for n in favourites if mask[n]] if chance.random() < 0.3 else []
        token_ids.append(chance.choice(favoured or list(compress(count(), mask))))
        assert matcher.consume_token(token_ids[-1]), matcher.get_error()
    return token_ids


def read_tokens(family, spec, token_ids):
    """The text of each section of a reply, and the builder that counted them."""
    tokenizer = family.tokenizer
    tables = tokenizer.tables(spec, end_ids(family))
    reader = TokenReader(tokenizer.vocabulary.detokenizer(), spec, tables)
    events = [event for token_id in token_ids for event in reader.feed(token_id)]
    events += reader.finish(False, tokenizer.vocabulary.name_of(token_ids[-1]), owes_answer=False)
    section, texts = CONTENT, {}
    for event in events:
        if isinstance(event, str):
            texts[section] = texts.get(section, "") + event
        else:
            section = event
    return texts, reader.sections
