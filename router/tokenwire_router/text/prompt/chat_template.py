"""A model's chat template: the prompts that it writes, and the replies that it implies."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

from transformers import PreTrainedTokenizerFast

from tokenwire_router.errors import Failure, Kind, bad_request, quoted
from tokenwire_router.text import conversation as reshape
from tokenwire_router.text.conversation import Conversation, Messages
from tokenwire_router.text.probe.dialect import Proof
from tokenwire_router.text.probe.profile import ReplyStyle
from tokenwire_router.text.probe.quirks import Habits
from tokenwire_router.text.prompt.control_tokens import Escaper
from tokenwire_router.text.prompt.jinja import TemplateRunner
from tokenwire_router.text.prompt.thinking import ThinkingControls
from tokenwire_router.text.reply.spec import PLAIN_TEXT, ReplyFormat
from tokenwire_router.typedefs import Json

_RESERVED_VARIABLES = {
    "messages",
    "conversations",
    *inspect.signature(PreTrainedTokenizerFast.apply_chat_template).parameters,
    *PreTrainedTokenizerFast.SPECIAL_TOKENS_ATTRIBUTES,
}
_LONGEST_TURN_HEADER = 512
_JINJA_CODE = re.compile(r"\{[%{].*?[%}]\}", re.DOTALL)


class ChatTemplate:
    """Making one tries the template out, to learn its dialect and its habits."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast, tool_format: str) -> None:
        """`tool_format` names a dialect, or is "auto"."""
        self._apply = TemplateRunner(tokenizer).run
        templates = tokenizer.chat_template or ""
        source = templates if isinstance(templates, str) else "".join(templates.values())
        code = " ".join(_JINJA_CODE.findall(source))
        self.exists = bool(source)
        self._shows_tools = bool(re.search(r"\btools\b", code))
        self._knows_developer = bool(re.search(r"""["']developer["']""", code))

        added = {token.content: token.special for token in tokenizer.added_tokens_decoder.values()}
        proof = Proof(self._try, source, added)
        self.style = ReplyStyle(tokenizer, proof, tool_format)
        dialect = self.style.dialect
        self._takes_tools = self._shows_tools or bool(dialect and proof.best_of([dialect]))
        self._call_ids = dialect.call_ids if dialect else "any"
        self._needs_text_arguments = bool(dialect and proof.needs_text_arguments(dialect))
        self._habits = Habits(self._try, self._spell_calls, self._takes_tools)
        self._thinking = ThinkingControls(self._try, source, dialect.efforts if dialect else ())

        written = "\0".join([source, *self._habits.samples])
        self._sort_tokens(added, written, proof.start_of_turn)

    def _sort_tokens(self, added: dict[str, bool], written: str, start_of_turn: str) -> None:
        """`added` tells which tokens are special. `written` is all that the template spells."""
        own, layout = self.style.spelling, self.style.layout_spelling
        # Other added tokens, such as Gemma's <table>, are words that the model knows.
        control = [t for t, is_special in added.items() if is_special or t in written or t in own]
        self._escaper = Escaper(control)
        # Earlier replies hold the model's own marks, like </think>, which templates look for.
        self._reply_escaper = Escaper(t for t in control if added[t] or t in layout or t not in own)
        parting = [t for t in control if t in written and t not in own]
        self._turn_tokens = parting if any(t in start_of_turn for t in parting) else []

    @property
    def dialect_name(self) -> str | None:
        """None if the model's tools are refused."""
        return self.style.name if self._takes_tools else None

    @property
    def warning(self) -> str | None:
        """What an operator should know before a client offers the model tools."""
        if self._takes_tools and not self.style.name:
            return f"Tools will be refused. {self.style.refusal}"
        if self._takes_tools and not self._shows_tools:
            return "Its chat template leaves tools out, so a system message has to describe them."
        return None

    def render(self, conversation: Conversation) -> str:
        self._check(conversation)
        messages = [self._escape(message) for message in conversation.messages]
        if not self._knows_developer:
            messages = reshape.developer_as_system(messages)
        messages = self._thinking.messages(messages, conversation.variables)
        tools = self._escaper.escape(list(conversation.tools))
        variables = self._escaper.escape(self._thinking.variables(conversation.variables)) | {
            "add_generation_prompt": conversation.add_generation_prompt,
            "continue_final_message": conversation.continue_final_message,
        }
        refusals = []
        for attempt in self._habits.attempts(messages, tools):
            try:
                return self._apply(*attempt, variables)
            except Exception as error:  # a template is a program, and may raise anything
                refusals.append(str(error)[:300])
        raise bad_request(f"The model's chat template refused: {refusals[-1]}", "messages")

    def reply_format(
        self,
        prompt: str,
        tools: Sequence[Json] = (),
        *,
        is_constrained: bool = False,
        allows_parallel_calls: bool = True,
        streams_calls: bool = False,
        continued: str = "",
    ) -> ReplyFormat:
        """How the reply to a rendered `prompt` is to be read, if it may call `tools`.

        `continued` is the content of the last message, if the reply is to go on from it.
        """
        if tools and not (self.style.name or is_constrained):
            raise _no_tools(self.style.refusal)
        if not (tools or is_constrained or self.style.has_marks):
            return PLAIN_TEXT
        reply = ReplyFormat(tools, allows_parallel_calls, is_constrained, streams_calls)
        return self.style.complete(reply, prompt, self._start_of_turn(prompt, continued))

    def _start_of_turn(self, prompt: str, continued: str) -> int:
        """No client can spell a token that parts turns, so all after the last is the model's."""
        text = self._reply_escaper.escape(continued.strip())
        start = found if (found := prompt.rfind(text)) >= 0 else max(0, len(prompt) - len(text))
        earliest = max(0, start - _LONGEST_TURN_HEADER)
        found = max((prompt.rfind(t, earliest, start) for t in self._turn_tokens), default=-1)
        return start if found < 0 else found

    def _check(self, conversation: Conversation) -> None:
        for name in _RESERVED_VARIABLES.intersection(conversation.variables):
            message = f"chat_template_kwargs cannot set {quoted(name)}."
            raise bad_request(message, "chat_template_kwargs")
        if self._takes_tools:
            return
        if conversation.tools:
            raise _no_tools("This model's chat template does not support tools.")
        if any("tool_calls" in m or m["role"] == "tool" for m in conversation.messages):
            message = "This model's chat template does not support tool calls or their results."
            raise _no_tools(message, "messages")

    def _escape(self, message: Json) -> Json:
        escaped: Json = self._escaper.escape(message)
        if message["role"] == "assistant" and escaped["content"] != message["content"]:
            escaped["content"] = self._reply_escaper.escape(message["content"])
        return escaped

    def _spell_calls(self, messages: Messages) -> Messages:
        messages = reshape.with_call_ids(messages, self._call_ids)
        return reshape.with_text_arguments(messages) if self._needs_text_arguments else messages

    def _try(
        self, messages: Messages, tools: Sequence[Json], variables: Mapping[str, Any]
    ) -> str | None:
        try:
            return self._apply(messages, tools, {"add_generation_prompt": True, **variables})
        except Exception:
            return None


def _no_tools(message: str, param: str = "tools") -> Failure:
    return Failure(Kind.INVALID, message, param=param, code="unsupported_parameter")
