"""Runs a chat template as `apply_chat_template` does, but several times as fast.

The quick way compiles the template anew, and skips the library's two deep copies of the messages.
It takes a private function of transformers, so a template is run that way only if both ways have
given the same prompt in every trial at load.
"""

import inspect
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from jinja2 import Template
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

from tokenwire_router.text.prompt.compiler import add_checkpoints, compile_template
from tokenwire_router.text.prompt.messages import Messages
from tokenwire_router.typedefs import Json

log = logging.getLogger(__name__)

RESERVED_VARIABLES = {
    "messages",
    "conversations",
    *inspect.signature(PreTrainedTokenizerFast.apply_chat_template).parameters,
    *PreTrainedTokenizerFast.SPECIAL_TOKENS_ATTRIBUTES,
}

_TRIAL_ROLES = ["user"], ["system", "user"], ["user", "assistant", "user"]
_SHOWN_TEXT = re.compile(r"""(?<!text['"]: ['"])probe-text""")

_Render = Callable[[str, Messages, Any, Json], str]


class TemplateRunner:
    """Renders messages and tools with the template of one tokenizer."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast) -> None:
        self._tokenizer = tokenizer
        defaults = {"documents": None, "add_generation_prompt": False}
        self._given: Json = {**tokenizer.special_tokens_map, **defaults}
        self._compile = cache(_compile)  # a model has a template, or a few
        self.is_proven: dict[str, bool] = {}  # by each template's source, once a trial has told
        self.needs_parts = False  # as the content of every message, in place of a text
        self.needs_parts = self._count_shown(_with_parts) > self._count_shown(dict)

    def run(self, messages: Messages, tools: Sequence[Json], variables: Json) -> str:
        """Returns the prompt. All arguments are plain JSON, and no message has a null field."""
        source, messages, offered = self._lay_out(messages, tools)
        # Only the library knows where to cut the prompt of a message that is continued.
        is_quick = self.is_proven.get(source) and not variables.get("continue_final_message")
        render = self._render_compiled if is_quick else self._render_by_library
        return render(source, messages, offered, variables)

    def run_trial(self, messages: Messages, tools: Sequence[Json], variables: Json) -> str | None:
        """Returns the library's prompt, or None if it fails, and holds the quick way against it."""
        try:
            source, messages, offered = self._lay_out(messages, tools)
        except ValueError:  # the model has no template for this conversation
            return None

        def attempt(render: _Render) -> str | None:
            try:
                return render(source, messages, offered, variables)
            except Exception:  # a template is a program, and may raise anything
                return None

        prompt = attempt(self._render_by_library)
        if self.is_proven.get(source, True) and not variables.get("continue_final_message"):
            quick = attempt(self._render_compiled)
            # The library has a second go, since a template may print the time.
            if quick != prompt and quick != attempt(self._render_by_library):
                log.warning("A chat template runs uncompiled, so long prompts take longer to write")
                self.is_proven[source] = False
            elif prompt is not None:
                self.is_proven[source] = True
        return prompt

    def _lay_out(self, messages: Messages, tools: Sequence[Json]) -> tuple[str, Messages, Any]:
        offered: Any = list(tools) or None
        messages = [_with_thinking(m) if "reasoning_content" in m else m for m in messages]
        if self.needs_parts:
            messages = [_with_parts(message) for message in messages]
        return self._tokenizer.get_chat_template(None, offered), messages, offered

    def _render_compiled(self, source: str, messages: Messages, tools: Any, variables: Json) -> str:
        return self._compile(source).render(self._given | variables, messages=messages, tools=tools)

    def _render_by_library(
        self, source: str, messages: Messages, tools: Any, variables: Json
    ) -> str:
        with suppress(AttributeError):  # nothing is promised of a private function
            add_checkpoints(chat_template_utils._compile_jinja_template(source).environment)
        apply = self._tokenizer.apply_chat_template
        return str(apply(messages, tools, chat_template=source, tokenize=False, **variables))

    def _count_shown(self, reshape: Callable[[Json], Json]) -> int:
        """How many texts of some trial messages the template shows, and not in a printed list."""
        count = 0
        for roles in _TRIAL_ROLES:
            messages = [reshape({"role": role, "content": "probe-text"}) for role in roles]
            count += len(_SHOWN_TEXT.findall(self.run_trial(messages, (), {}) or ""))
        return count


def _compile(source: str) -> Template:
    # Past the library's cache, so that the environment is this template's alone.
    environment = inspect.unwrap(chat_template_utils._compile_jinja_template)("").environment
    template = compile_template(source, environment)
    template.globals = dict(template.globals)  # each rendering copies them, slowly from a ChainMap
    return template


def _with_parts(message: Json) -> Json:
    is_text = isinstance(content := message["content"], str)
    return message | {"content": [{"type": "text", "text": content}]} if is_text else message


def _with_thinking(message: Json) -> Json:
    return {"thinking": message["reasoning_content"], **message}
