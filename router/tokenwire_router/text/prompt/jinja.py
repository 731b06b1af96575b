"""Runs a chat template as `apply_chat_template` does, without its two deep copies of the messages.

Those are for callers with rich objects, and would be a third of the cost of a long agent turn. This
is the router's one use of a private name of transformers.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import Template
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import _compile_jinja_template

from tokenwire_router.text.conversation import Messages
from tokenwire_router.typedefs import Json


class TemplateRunner:
    def __init__(self, tokenizer: PreTrainedTokenizerFast) -> None:
        self._tokenizer = tokenizer
        self._given: Json = {**tokenizer.special_tokens_map, "documents": None}
        self._compile = cache(_compile)  # a model has a template, or a few

    def run(self, messages: Messages, tools: Sequence[Json], variables: Json) -> str:
        """All that it is given must be plain JSON, with no message field that is None."""
        tokenizer = self._tokenizer
        offered: Any = list(tools) or None
        if variables.get("continue_final_message"):  # the library knows where to cut such a prompt
            return str(
                tokenizer.apply_chat_template(messages, offered, tokenize=False, **variables)
            )
        template = self._compile(tokenizer.get_chat_template(None, offered))
        messages = [_with_thinking(m) if "reasoning_content" in m else m for m in messages]
        return str(template.render(self._given | variables, messages=messages, tools=offered))


def _compile(source: str) -> Template:
    template: Template = _compile_jinja_template(source)
    template.globals = dict(template.globals)  # each rendering copies them, slowly from a ChainMap
    return template


def _with_thinking(message: Json) -> Json:
    return {"thinking": message["reasoning_content"], **message}
