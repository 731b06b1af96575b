"""What a chat template needs of a conversation, as the probe found it out."""

from collections.abc import Iterator
from dataclasses import dataclass

from tokenwire_router.text.prompt import reshape
from tokenwire_router.text.prompt.messages import Messages
from tokenwire_router.text.prompt.reshape import Remedy
from tokenwire_router.text.prompt.thinking import ThinkingControls
from tokenwire_router.typedefs import Json


@dataclass(frozen=True, kw_only=True)
class TemplateQuirks:
    """How one template differs from a template that would take any conversation as it is."""

    takes_tools: bool  # it shows tools or writes calls
    shows_tools: bool
    knows_developer: bool  # the role
    call_ids: str  # the style of ID that the model writes, as in `Dialect`
    needs_text_arguments: bool  # a call's arguments as JSON text, in place of an object
    thinking: ThinkingControls
    reasoning_field: str = "reasoning_content"  # where it looks for earlier reasoning
    remedies: tuple[Remedy, ...] = ()  # without which it would lose some of a conversation
    fallback_remedies: tuple[Remedy, ...] = ()  # for a conversation that it refuses
    control_tokens: tuple[str, ...] = ()  # escaped in a client's text
    reply_control_tokens: tuple[str, ...] = ()  # those of them that are escaped in a reply too
    turn_tokens: tuple[str, ...] = ()  # those of them that part one turn from the next

    def variants(
        self, messages: Messages, tools: list[Json]
    ) -> Iterator[tuple[Messages, list[Json]]]:
        """The forms in which to offer a conversation to the template, until it takes one."""
        yield (usual := self.adapt(messages, self.remedies)), tools
        if (mended := self.adapt(messages, self.fallback_remedies)) != usual:
            yield mended, tools
        if (plain := [reshape.with_plain_schema(tool) for tool in tools]) != tools:
            yield usual, plain
            yield mended, plain

    def adapt(self, messages: Messages, remedies: tuple[Remedy, ...] = ()) -> Messages:
        """Applies `remedies`, and lays out reasoning and calls as the template reads them."""
        for remedy in remedies:
            messages = remedy(messages)
        if self.reasoning_field != "reasoning_content":
            messages = reshape.with_reasoning_as(self.reasoning_field, messages)
        messages = reshape.with_call_ids(messages, self.call_ids)
        return reshape.with_text_arguments(messages) if self.needs_text_arguments else messages
