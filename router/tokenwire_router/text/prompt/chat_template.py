"""Writes the prompt of a conversation with a model's chat template."""

import inspect

from transformers import PreTrainedTokenizerFast

from tokenwire_router.conversation import Conversation, Turn
from tokenwire_router.errors import bad_request, quoted, unsupported_because
from tokenwire_router.text.prompt import reshape
from tokenwire_router.text.prompt.control_tokens import Escaper
from tokenwire_router.text.prompt.jinja import TemplateRunner
from tokenwire_router.text.prompt.messages import (
    Messages,
    join_parts,
    template_messages,
    template_tools,
)
from tokenwire_router.text.prompt.quirks import TemplateQuirks
from tokenwire_router.typedefs import Json

_RESERVED_VARIABLES = {
    "messages",
    "conversations",
    *inspect.signature(PreTrainedTokenizerFast.apply_chat_template).parameters,
    *PreTrainedTokenizerFast.SPECIAL_TOKENS_ATTRIBUTES,
}
_LONGEST_TURN_HEADER = 512


class ChatTemplate:
    """A model's template, with the quirks that a conversation has to be adapted to."""

    def __init__(self, runner: TemplateRunner, quirks: TemplateQuirks) -> None:
        self._runner = runner
        self._quirks = quirks
        self._escaper = Escaper(quirks.control_tokens)
        self._reply_escaper = Escaper(quirks.reply_control_tokens)

    def render(self, conversation: Conversation) -> str:
        """Returns the prompt, in which no text of the client's can be read as a control token."""
        quirks = self._quirks
        messages = template_messages(conversation)
        tools = template_tools(conversation.offered_tools)
        self._check(messages, tools, conversation.template_variables)

        variables = self._escaper.escape(quirks.thinking.variables(conversation)) | {
            "add_generation_prompt": conversation.add_generation_prompt,
            "continue_final_message": conversation.continue_final_message,
        }
        messages = [self._escape(message) for message in messages]
        if not quirks.knows_developer:
            messages = reshape.developer_as_system(messages)
        messages = quirks.thinking.add_no_think(messages, variables)
        for variant in quirks.variants(messages, self._escaper.escape(tools)):
            try:
                return self._runner.run(*variant, variables)
            except Exception as error:  # a template is a program, and may raise anything
                refusal = str(error)[:300]
        raise bad_request(f"The model's chat template refused: {refusal}", "messages")

    def find_start_of_turn(self, conversation: Conversation, prompt: str) -> int:
        """Where the model's own turn begins in the rendered `prompt`.

        No client can write a token that parts turns, so all after the last one is the model's.
        """
        last, text = conversation.turns[-1], ""
        is_reply = isinstance(last, Turn) and last.role == "assistant"
        if is_reply and conversation.continue_final_message:
            text = self._reply_escaper.escape(join_parts(last.parts).strip())
        start = found if (found := prompt.rfind(text)) >= 0 else max(0, len(prompt) - len(text))
        earliest = max(0, start - _LONGEST_TURN_HEADER)
        places = (prompt.rfind(token, earliest, start) for token in self._quirks.turn_tokens)
        return found if (found := max(places, default=-1)) >= 0 else start

    def _check(self, messages: Messages, tools: list[Json], variables: Json) -> None:
        for name in _RESERVED_VARIABLES.intersection(variables):
            message = f"chat_template_kwargs cannot set {quoted(name)}."
            raise bad_request(message, "chat_template_kwargs")
        if self._quirks.takes_tools:
            return
        if tools:
            raise unsupported_because("This model's chat template does not support tools.", "tools")
        if any("tool_calls" in m or m["role"] == "tool" for m in messages):
            message = "This model's chat template does not support tool calls or their results."
            raise unsupported_because(message, "messages")

    def _escape(self, message: Json) -> Json:
        escaped: Json = self._escaper.escape(message)
        if message["role"] == "assistant" and escaped["content"] != message["content"]:
            escaped["content"] = self._reply_escaper.escape(message["content"])
        return escaped
