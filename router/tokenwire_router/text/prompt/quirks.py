"""What a chat template needs of a conversation, as the probe found it out."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tokenwire_router.text.prompt import reshape
from tokenwire_router.text.prompt.calls import CallFormat
from tokenwire_router.text.prompt.messages import Messages
from tokenwire_router.text.prompt.reshape import Remedy
from tokenwire_router.text.prompt.thinking import ThinkingControls


class Loss(NamedTuple):
    """A place in a conversation that a template leaves out, whatever is done about it."""

    name: str
    is_used: Callable[[Messages], bool]


@dataclass(frozen=True)
class Remedies:
    """The changes to a conversation that get all of it through a template."""

    usual: tuple[Remedy, ...] = ()  # without which it would lose some of a conversation
    fallback: tuple[Remedy, ...] = ()  # in their place, for a conversation that it refuses
    losses: tuple[Loss, ...] = ()

    def variants(self, messages: Messages) -> Iterator[Messages]:
        """The forms in which to offer a conversation to the template, until it takes one."""
        yield (usual := _apply(self.usual, messages))
        if (mended := _apply(self.fallback, messages)) != usual:
            yield mended


@dataclass(frozen=True, kw_only=True)
class TemplateQuirks:
    """How one template differs from a template that would take any conversation as it is."""

    takes_tools: bool  # it reads tools or writes calls
    knows_developer: bool  # the role
    call_ids: str  # the style of ID that the model writes, as in `Dialect`
    call_format: CallFormat
    needs_text_arguments: bool  # a call's arguments as JSON text, in place of an object
    thinking: ThinkingControls
    reasoning_field: str = "reasoning_content"  # where it looks for earlier reasoning
    needs_reasoning_key: bool = False  # in every message of the assistant's
    reasoning_marks: tuple[str, str] = ("", "")
    shows_tools: bool = True  # their names and descriptions
    rewrites_schemas: bool = False  # so it may hide parts of them
    without_tools: Remedies = Remedies()  # a template may take another course when it has tools
    with_tools: Remedies = Remedies()
    cut_words: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # as `Shield` takes them
    control_tokens: tuple[str, ...] = ()  # escaped in a client's text
    reply_control_tokens: tuple[str, ...] = ()  # those of them that are escaped in a reply too
    turn_tokens: tuple[str, ...] = ()  # those of them that part one turn from the next
    image_placeholder: str = ""  # the token that stands for an image, if the model has one
    image_roles: tuple[str, ...] = ()  # those in whose messages it shows an image

    def adapt(self, messages: Messages) -> Messages:
        """Lays out reasoning and calls as the template reads them."""
        if self.needs_reasoning_key:
            messages = reshape.with_reasoning_key(messages)
        if self.reasoning_field != "reasoning_content":
            messages = reshape.with_reasoning_as(self.reasoning_field, messages)
        messages = reshape.with_call_ids(messages, self.call_ids)
        return reshape.with_text_arguments(messages) if self.needs_text_arguments else messages


def _apply(remedies: tuple[Remedy, ...], messages: Messages) -> Messages:
    for remedy in remedies:
        messages = remedy(messages)
    return messages
