"""Runs a chat template as `apply_chat_template` does, without its two deep copies of the messages.

Those would be a third of the cost of a long agent turn. Leaving them out takes a private function
of transformers, so a trial at start-up shows that it still gives the same prompt.
"""

import inspect
import itertools
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from jinja2 import Template
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

from tokenwire_router.runtime.offload import checkpoint
from tokenwire_router.text.prompt.messages import Messages
from tokenwire_router.typedefs import Json

log = logging.getLogger(__name__)

_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOKUPS_PER_CHECKPOINT = 1024
_TRIAL_ROLES = ["user"], ["system", "user"], ["user", "assistant", "user"]
_SHOWN_TEXT = re.compile(r"""(?<!text['"]: ['"])probe-text""")
_TRIAL_TEMPLATE = "{{ eos_token }}{{ [messages, tools, documents, note] | tojson }}"


class TemplateRunner:
    """Renders messages and tools with the template of one tokenizer."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast) -> None:
        self._tokenizer = tokenizer
        self._given: Json = {**tokenizer.special_tokens_map, "documents": None}
        self._compile = cache(_compile)  # a model has a template, or a few
        self.is_direct = False  # during the trial
        self.is_direct = self._passes_trial()
        if not self.is_direct:
            log.warning("With this release of transformers, long prompts take longer to write")
        self.needs_parts = False  # as the content of every message, in place of a text
        self.needs_parts = self._count_shown(_with_parts) > self._count_shown(dict)

    def run(self, messages: Messages, tools: Sequence[Json], variables: Json) -> str:
        """Returns the prompt. All arguments are plain JSON, and no message has a null field."""
        offered: Any = list(tools) or None
        messages = [_with_thinking(m) if "reasoning_content" in m else m for m in messages]
        if self.needs_parts:
            messages = [_with_parts(message) for message in messages]
        # Only the library knows where to cut the prompt of a message that is continued.
        is_direct = self.is_direct and not variables.get("continue_final_message")
        render = self._render_directly if is_direct else self._render_by_library
        return render(
            self._tokenizer.get_chat_template(None, offered), messages, offered, variables
        )

    def _render_directly(self, source: str, messages: Messages, tools: Any, variables: Json) -> str:
        return self._compile(source).render(self._given | variables, messages=messages, tools=tools)

    def _render_by_library(
        self, source: str, messages: Messages, tools: Any, variables: Json
    ) -> str:
        if self.is_direct:
            _replace_lookups(chat_template_utils._compile_jinja_template(source).environment)
        apply = self._tokenizer.apply_chat_template
        return str(apply(messages, tools, chat_template=source, tokenize=False, **variables))

    def _count_shown(self, reshape: Callable[[Json], Json]) -> int:
        """How many texts of some trial messages the template shows, and not in a printed list."""
        count = 0
        for roles in _TRIAL_ROLES:
            messages = [reshape({"role": role, "content": "probe-text"}) for role in roles]
            with suppress(Exception):  # a template is a program, and may raise anything
                count += len(_SHOWN_TEXT.findall(self.run(messages, (), {})))
        return count

    def _passes_trial(self) -> bool:
        trial = _TRIAL_TEMPLATE, [{"role": "user", "content": "<é>"}], [{"a": 1}], {"note": 1}
        with suppress(Exception):  # nothing is promised of a private function
            return self._render_directly(*trial) == self._render_by_library(*trial)
        return False


def _compile(source: str) -> Template:
    # Past the library's cache, so that its globals stay as they are.
    template: Template = inspect.unwrap(chat_template_utils._compile_jinja_template)(source)
    template.globals = dict(template.globals)  # each rendering copies them, slowly from a ChainMap
    _replace_lookups(template.environment)
    return template


def _replace_lookups(environment: Any) -> None:
    """Makes a template's lookups quicker, and lets them stop it: no slow loop goes without any."""
    if "getattr" in vars(environment):
        return
    get_any, get_any_item = environment.getattr, environment.getitem
    counts = itertools.cycle(range(_LOOKUPS_PER_CHECKPOINT))

    def get_field(value: Any, name: str) -> Any:
        """Jinja's `message.role`, without the exception that it raises on the way for each dict."""
        if not next(counts):
            checkpoint()
        if type(value) is dict and name in value and name not in _DICT_ATTRIBUTES:
            return value[name]
        return get_any(value, name)

    def get_item(value: Any, key: Any) -> Any:
        """Jinja's `message["role"]`."""
        if not next(counts):
            checkpoint()
        if type(value) is dict and type(key) is str and key in value:
            return value[key]
        return get_any_item(value, key)

    environment.getattr, environment.getitem = get_field, get_item


def _with_parts(message: Json) -> Json:
    is_text = isinstance(content := message["content"], str)
    return message | {"content": [{"type": "text", "text": content}]} if is_text else message


def _with_thinking(message: Json) -> Json:
    return {"thinking": message["reasoning_content"], **message}
