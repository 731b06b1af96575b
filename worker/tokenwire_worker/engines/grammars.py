"""Compiles a request's grammar with llguidance."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache

from llguidance import LLMatcher, LLTokenizer

from tokenwire_common.grammars import cannot_enforce, check_grammar
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError
from tokenwire_worker.checkpoint import Checkpoint
from tokenwire_worker.engines.base import first_line

_MAX_CACHED = 32  # an agent sends the same grammar in each turn


class GrammarCompiler:
    """Compiles grammars into matchers on a thread, since a large one takes up to a second."""

    def __init__(self, checkpoint: Checkpoint, model: pb.Model) -> None:
        self._tokenizer_json = checkpoint.tokenizer_files["tokenizer.json"]
        self._model = model
        self._thread = ThreadPoolExecutor(1, "grammar")
        self._fresh_matcher = lru_cache(_MAX_CACHED)(self._new_matcher)

    async def compile(self, request: pb.GenerateRequest) -> LLMatcher:
        """Gives a matcher for the request's grammar, which has consumed its resumed tokens."""
        lark = await check_grammar(request.grammar)
        try:
            compiling = self._thread.submit(self._compile, lark, request.resumed_ids[:])
            return await asyncio.wrap_future(compiling)
        except ValueError as error:
            message = f"Grammars do not work with this model's tokenizer: {first_line(error)}"
            raise RequestError(message, "grammar") from error

    def _compile(self, lark: str, resumed_ids: list[int]) -> LLMatcher:
        matcher = self._fresh_matcher(lark).deep_copy()
        if not matcher.consume_tokens(resumed_ids):
            raise RequestError("resumed_ids are not a start of what the grammar allows.")
        return matcher

    def _new_matcher(self, lark: str) -> LLMatcher:
        matcher = LLMatcher(self._tokenizer, lark, log_level=0)
        if matcher.is_error():
            raise cannot_enforce(first_line(matcher.get_error()))
        return matcher

    @cached_property
    def _tokenizer(self) -> LLTokenizer:
        return LLTokenizer(
            self._tokenizer_json.decode(),
            n_vocab=self._model.vocab_size,
            eos_token=list(self._model.end_token_ids) or None,
        )
