"""Writes the prompt of a conversation with a model's chat template."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from tokenwire_router.conversation import Conversation, KnownImage, Tool, Turn
from tokenwire_router.errors import bad_request, quoted, unsupported_because
from tokenwire_router.text.prompt import reshape
from tokenwire_router.text.prompt.control_tokens import Escaper, restore_escapes
from tokenwire_router.text.prompt.images import move_images, with_image_parts
from tokenwire_router.text.prompt.instructions import (
    add_instructions,
    describe_format,
    describe_tools,
)
from tokenwire_router.text.prompt.jinja import RESERVED_VARIABLES, TemplateRunner
from tokenwire_router.text.prompt.messages import (
    Messages,
    join_parts,
    template_messages,
    template_tools,
)
from tokenwire_router.text.prompt.quirks import TemplateQuirks
from tokenwire_router.text.prompt.remarks import REMARK_MARK, place_remarks, remarks_into_names
from tokenwire_router.text.prompt.shield import Shield
from tokenwire_router.text.prompt.tools import ToolFitter
from tokenwire_router.typedefs import Json

_LONGEST_TURN_HEADER = 512
_QUESTION = {"role": "user", "content": "Hi"}
_ANY_TOOLS = template_tools([Tool("tool", "A tool.")])


class Prompt(NamedTuple):
    """A conversation as its template has written it."""

    text: str
    digests: list[bytes]  # of its images, in the order of their placeholders


class ChatTemplate:
    """A model's template, with the quirks that a conversation has to be adapted to."""

    def __init__(self, runner: TemplateRunner, quirks: TemplateQuirks) -> None:
        self._runner = runner
        self._quirks = quirks
        all_remedies = quirks.with_tools.fallback + quirks.without_tools.fallback
        self._carries_remarks = remarks_into_names in all_remedies
        own_marks = (REMARK_MARK,) if self._carries_remarks else ()
        self._escaper = Escaper(quirks.control_tokens + own_marks, guards_ends=True)
        self._reply_escaper = Escaper(quirks.reply_control_tokens + own_marks, guards_ends=True)
        self._shield = Shield(quirks.cut_words, quirks.reasoning_marks)
        self._fitter = ToolFitter(lambda tool: self._try([_QUESTION], [tool], {}))

    def render(self, conversation: Conversation, salt: str) -> Prompt:
        """Returns the prompt, in which no text of the client's can be read as a control token."""
        messages, roles = template_messages(conversation), self._quirks.image_roles
        if not (conversation.images and roles):
            return self._write(conversation, messages, salt)
        last_parts = conversation.turns[-1].parts
        if conversation.continue_final_message and KnownImage in map(type, last_parts):
            raise bad_request("A message that holds an image cannot be continued.", "messages")
        num_images = sum(isinstance(part, KnownImage) for part in conversation.parts())
        # Should this conversation be one that the probe did not foresee, users' turns are safest.
        for shown_in in roles, ("user",):
            moved = move_images(messages, shown_in)
            prompt = self._write(conversation, moved, salt, has_images=True)
            if (
                prompt.text.count(self._quirks.image_placeholder)
                == len(prompt.digests)
                == num_images
            ):
                return prompt
        message = "This model's chat template does not show each of these images exactly once."
        raise unsupported_because(message, "messages")

    def _write(
        self, conversation: Conversation, messages: Messages, salt: str, *, has_images: bool = False
    ) -> Prompt:
        quirks, escape = self._quirks, self._escaper.escape
        tools = template_tools(conversation.offered_tools)
        self._check(messages, tools, conversation.template_variables)

        given = quirks.thinking.variables(conversation)
        unescaped = messages, tools, given
        variables, messages = escape(given), self._escape(messages)
        messages = self._with_instructions(messages, conversation, tools, variables)
        if not quirks.knows_developer:
            messages = reshape.developer_as_system(messages)
        messages = quirks.thinking.add_no_think(messages, variables)
        remedies = quirks.with_tools if tools else quirks.without_tools
        for loss in remedies.losses:
            if loss.is_used(messages):
                message = f"This model's chat template leaves out {loss.name}."
                raise unsupported_because(message, "messages")

        is_continued = conversation.continue_final_message
        ending = {
            "add_generation_prompt": conversation.add_generation_prompt,
            "continue_final_message": is_continued,
        }
        for form in self._forms_of(tools, salt):
            offered = self._shield.protect_tools(escape(form))
            for variant in remedies.variants(messages):
                adapted = quirks.adapt(protected := self._shield.protect(variant, is_continued))
                adapted, digests = with_image_parts(adapted) if has_images else (adapted, [])
                try:
                    prompt = self._runner.run(adapted, offered, variables | ending)
                except Exception as error:  # a template is a program, and may raise anything
                    refusal = str(error)[:300]
                    continue
                if (protected, offered, variables) != unescaped:  # else it holds no escape
                    prompt = restore_escapes(prompt, (messages, tools, variables))
                if self._carries_remarks:
                    prompt = place_remarks(prompt, quirks.call_format)
                return Prompt(prompt, digests)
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
        for name in RESERVED_VARIABLES.intersection(variables):
            message = f"chat_template_kwargs cannot set {quoted(name)}."
            raise bad_request(message, "chat_template_kwargs")
        if self._quirks.takes_tools:
            return
        if tools:
            raise unsupported_because("This model's chat template does not support tools.", "tools")
        if any("tool_calls" in m or m["role"] == "tool" for m in messages):
            message = "This model's chat template does not support tool calls or their results."
            raise unsupported_because(message, "messages")

    def _with_instructions(
        self, messages: Messages, conversation: Conversation, tools: list[Json], variables: Json
    ) -> Messages:
        """Describes the tools if the template does not, and the format, which no template does."""
        escape, texts = self._escaper.escape, []
        if tools and not self._quirks.shows_tools:
            texts.append(describe_tools(escape(tools), self._quirks.call_format))
        if text := describe_format(conversation):
            texts.append(escape(text))
        if not texts:
            return messages
        render = partial(self._try, tools=_ANY_TOOLS if tools else [], variables=variables)
        return add_instructions(messages, "\n\n".join(texts), render)

    def _forms_of(self, tools: list[Json], salt: str) -> Iterator[list[Json]]:
        """The forms in which to offer tools to the template, until it takes one."""
        if not self._quirks.rewrites_schemas:
            yield tools
        fitted = [self._fitter.fit(tool, salt) for tool in tools]
        if self._quirks.rewrites_schemas or fitted != tools:
            yield fitted

    def _try(self, messages: Messages, tools: list[Json], variables: Json) -> str | None:
        try:
            return self._runner.run(messages, tools, {"add_generation_prompt": True} | variables)
        except Exception:  # a template is a program, and may raise anything
            return None

    def _escape(self, messages: Messages) -> Messages:
        escaped = self._escaper.escape_messages(messages)
        for new, message in zip(escaped, messages, strict=True):
            if new["content"] != message["content"] and message["role"] == "assistant":
                new["content"] = self._reply_escaper.escape_content(message["content"])
        return escaped
