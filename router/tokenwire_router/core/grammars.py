"""Chooses the grammar for a reply, and caches it, since agents send their tools in each turn."""

import hashlib
import time
from collections import OrderedDict
from collections.abc import Hashable
from functools import partial
from itertools import islice
from typing import NamedTuple

import msgspec

from tokenwire_common.grammars import CompileError, cannot_enforce, check_grammar
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import GRAMMAR_TIMEOUT_S, RequestError
from tokenwire_router.conversation import Conversation
from tokenwire_router.core.requests import RawPrompts, TextRequest
from tokenwire_router.core.version import Version
from tokenwire_router.runtime.offload import offload
from tokenwire_router.text.reply.dialects.json_schema.coverage import Coverage
from tokenwire_router.text.reply.dialects.json_schema.validator import StrictParameters
from tokenwire_router.text.reply.free_grammar import can_be_free, write_free_grammar
from tokenwire_router.text.reply.grammar import naming_tool, write_grammar
from tokenwire_router.text.reply.spec import ReplySpec
from tokenwire_router.text.reply.text_grammar import to_lark
from tokenwire_router.typedefs import Json

_MOST_ATTEMPTS = 4
_MOST_TRIALS = 1024
_MAX_CACHED_CHARS = 32 << 20
_ENTRY_CHARS = 1024  # what an entry counts for besides its grammar
_LEAST_WORK_BYTES = 64 << 10  # even a small schema may be slow, so none is written on the loop


class Grammar(NamedTuple):
    """A grammar that compiles. Without `lark`, only the validator holds the strict tools."""

    lark: str = ""
    is_exact: bool = False  # it leaves out no keyword, so a call can be sent before it is checked


class GrammarRequest:
    """What one request needs of a grammar: its format, a forced call, or calls of strict tools."""

    def __init__(
        self,
        version: Version,
        request: TextRequest,
        prompt: Conversation | RawPrompts,
        spec: ReplySpec,
    ) -> None:
        self._version = version
        self._spec = spec
        forces_call = isinstance(prompt, Conversation) and prompt.forces_call
        self._schema = None if forces_call else prompt.schema
        self._text_grammar = None if forces_call else prompt.grammar
        self._is_strict = prompt.is_schema_strict
        # An agent is not to lose failover by it, and these options would fight it over the end.
        self._may_be_free = (
            pb.FEATURE_RESUMED_GRAMMAR in version.model.features
            and not (spec.is_constrained or request.ignore_eos or request.min_tokens)
            and can_be_free(spec, version.tokenizer.added_token_ids)
        )
        tools = [(tool.name, tool.parameters, tool.is_strict) for tool in spec.tools]
        schemas = msgspec.json.encode([tools, self._schema, self._is_strict, self._text_grammar])
        self._tenant = request.tenant
        self._num_bytes = max(len(schemas), _LEAST_WORK_BYTES)
        self._key = (
            *(version.vocabulary_key, spec.dialect, spec.turn_marks, spec.reasoning),
            *(spec.allows_parallel_calls, spec.is_constrained, self._may_be_free),
            *(request.tenant, hashlib.sha256(schemas).digest()),
        )

    async def find(self) -> Grammar:
        """Gives the grammar, or raises what is wrong with a schema."""
        if grammar := _cache.get(self._key):
            return grammar
        await offload(self._num_bytes, self._check_strict_tools, self._tenant)
        grammar = Grammar()
        try:
            if self._spec.is_constrained or self._may_be_free:
                grammar = await self._compile()
        except RequestError as error:
            if self._spec.is_constrained or error.code == pb.ERROR_CODE_OVERLOADED:
                raise
        _cache.add(self._key, grammar)
        return grammar

    def _check_strict_tools(self) -> None:
        deadline = time.thread_time() + GRAMMAR_TIMEOUT_S
        for tool in self._spec.tools:
            if tool.is_strict:
                with naming_tool(tool):
                    StrictParameters(tool.parameters).check_schema()
            if time.thread_time() > deadline:
                raise cannot_enforce("the strict tools take too long to check", "tools")

    async def _compile(self) -> Grammar:
        """Writes the grammar, again and again without the keywords that llguidance fails on."""
        answer: Json | str | None = self._schema
        if self._text_grammar:
            answer = await offload(
                self._num_bytes, partial(to_lark, self._text_grammar), self._tenant
            )
            # It must compile alone, so that it cannot reach into ours.
            await check_grammar(pb.Grammar(lark=answer), tenant=self._tenant)
        field = "tools" if answer is None else "response_format"
        failed = frozenset[str]()
        for attempts_left in reversed(range(_MOST_ATTEMPTS)):
            coverage = Coverage(failed)
            lark = await offload(
                self._num_bytes, partial(self._write, answer, coverage), self._tenant
            )
            try:
                await check_grammar(pb.Grammar(lark=lark), field, tenant=self._tenant)
                break
            except CompileError:
                trials = islice(coverage.trials, _MOST_TRIALS if attempts_left else 0)
                failed |= {trial for trial in trials if not await _compiles(trial, self._tenant)}
                if failed == coverage.failed_trials:
                    raise
        return Grammar(lark, coverage.is_exact)

    def _write(self, answer: Json | str | None, coverage: Coverage) -> str:
        spec, model = self._spec, self._version.model
        added = self._version.tokenizer.added_token_ids
        if spec.is_constrained:
            return write_grammar(spec, answer, added, coverage, is_strict=self._is_strict)
        known = {text: id_ for text, id_ in added.items() if id_ < model.vocab_size}
        return write_free_grammar(spec, known, model.end_token_ids, coverage)


async def _compiles(lark: str, tenant: str) -> bool:
    try:
        await check_grammar(pb.Grammar(lark=lark), tenant=tenant)
    except CompileError:
        return False
    return True


class _Cache:
    """The grammars that were last used, up to a total size. Only the event loop uses it."""

    def __init__(self) -> None:
        self._grammars: OrderedDict[Hashable, Grammar] = OrderedDict()
        self._num_chars = 0

    def get(self, key: Hashable) -> Grammar | None:
        if grammar := self._grammars.get(key):
            self._grammars.move_to_end(key)
        return grammar

    def add(self, key: Hashable, grammar: Grammar) -> None:
        if key not in self._grammars:
            self._grammars[key] = grammar
            self._num_chars += len(grammar.lark) + _ENTRY_CHARS
        while self._num_chars > _MAX_CACHED_CHARS:
            self._num_chars -= len(self._grammars.popitem(last=False)[1].lark) + _ENTRY_CHARS


_cache = _Cache()
