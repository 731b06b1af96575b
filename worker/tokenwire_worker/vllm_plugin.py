"""The vLLM plugin that lets a grammar go on after resumed tokens, and fail when it breaks.

vLLM takes those tokens for prompt, which its grammars never see. So the worker lists them in a last
comment of the grammar, and the plugin feeds them to the new matcher. Every vLLM process in this
environment loads it, so it imports nothing else of ours.
"""

from collections.abc import Iterable
from typing import Any

from vllm.v1.structured_output.backend_guidance import GuidanceBackend, GuidanceGrammar

_COMMENT = "\n// tokenwire resumed_ids:"
_compile_grammar = GuidanceBackend.compile_grammar


class _FailingGrammar(GuidanceGrammar):  # type: ignore[misc]
    """Fails its request if the matcher has failed. vLLM would end the reply as if it were whole."""

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return not self.ll_matcher.is_error() and super().accept_tokens(request_id, tokens)


def with_resumed_ids(lark: str, resumed_ids: Iterable[int]) -> str:
    """Adds the comment, even with no IDs, so that one in the grammar itself means nothing."""
    return f"{lark}{_COMMENT} {' '.join(map(str, resumed_ids))}"


def register() -> None:
    """The entry point, which vLLM may call more than once."""
    GuidanceBackend.compile_grammar = _compile_and_resume


def _compile_and_resume(
    backend: GuidanceBackend, request_type: object, grammar_spec: str, *args: Any, **kwargs: Any
) -> Any:
    lark, comment, listed = grammar_spec.rpartition(_COMMENT)
    grammar = _compile_grammar(backend, request_type, lark or grammar_spec, *args, **kwargs)
    resumed_ids = [int(token_id) for token_id in listed.split()] if comment else []
    # Its `accept_tokens` would take an end token at any place, and then enforce nothing.
    if resumed_ids and not grammar.ll_matcher.consume_tokens(resumed_ids):
        raise ValueError("The resumed tokens are not a start of what the grammar allows.")
    return _FailingGrammar(**vars(grammar)) if comment else grammar
