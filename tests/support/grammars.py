"""Walks a grammar as an engine does: along a given text, or at random."""

from functools import cache
from itertools import compress, count
from types import SimpleNamespace

from llguidance import LLMatcher, LLTokenizer

from tests.support.conversations import conversation
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.core.grammars import GrammarRequest
from tokenwire_router.core.requests import TextRequest
from tokenwire_router.text.reply.sections import CONTENT
from tokenwire_router.text.reply.token_reader import TokenReader


def end_ids(family):
    ends = (family.config["eos_token"], *family.other_ends)
    return [family.tokenizer.added_token_ids[end] for end in ends]


async def find_grammar(family, **fields):
    """The grammar that planning gives a chat request, and the spec of its reply."""
    asked, tokenizer = conversation(**fields), family.tokenizer
    spec = tokenizer.reply_spec(asked, family.render())
    model = pb.Model(
        vocab_size=1 << 20, end_token_ids=end_ids(family), features=[pb.FEATURE_RESUMED_GRAMMAR]
    )
    version = SimpleNamespace(model=model, tokenizer=tokenizer, vocabulary_key=family)
    request = TextRequest(model="m", prompt=asked, num_bytes=0)
    return await GrammarRequest(version, request, asked, spec).find(), spec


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
    """Tokens up to an end token, from a model fond of some runs of them. None if it rambles."""
    matcher, ends, token_ids = matcher.deep_copy(), end_ids(family), list(start)
    assert matcher.consume_tokens(token_ids)
    while not (token_ids and token_ids[-1] in ends):
        if len(token_ids) > 1500:
            return None
        mask = matcher.compute_logit_bias()
        assert not matcher.is_error(), matcher.get_error()
        favoured = [
            ids
            for ids in (favourites if chance.random() < 0.3 else ())
            if mask[ids[0]] and matcher.validate_tokens(ids[:-1]) == len(ids) - 1
        ]
        step = chance.choice(favoured or [[n] for n in compress(count(), mask)])
        for token_id in step:
            if matcher.compute_logit_bias()[token_id]:
                assert matcher.consume_token(token_id), matcher.get_error()
                token_ids.append(token_id)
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
