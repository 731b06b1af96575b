"""A conversation: what every text protocol's request becomes, and what a prompt is written from.

It holds the client's text as it was sent. `core/builder.py` makes one.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct, field

from tokenwire_router.typedefs import Json

Role = Literal["system", "developer", "user", "assistant"]


class Attachment(Struct, frozen=True):
    """A part of a message that is neither text nor an image, such as a PDF file."""

    type: str  # as its protocol names it


class Image(Struct, frozen=True):
    """An image as the client gave it. Nothing is decoded unless the model sees."""

    type: str  # as its protocol names it
    source: str
    form: Literal["url", "base64", "file_id"] = "url"  # of `source`


class KnownImage(Struct, frozen=True):
    """An image that the model is to be shown."""

    digest: bytes


Part = str | Attachment | Image | KnownImage


class ToolResult(Struct):
    """What a tool returned for a call."""

    parts: list[Part]
    call_id: str = ""
    name: str = ""  # of the tool
    is_error: bool = False


class ToolCall(Struct):
    """A call that the model made earlier, with its result if that has come."""

    id: str
    name: str
    arguments: Json = {}
    result: ToolResult | None = None


class Turn(Struct):
    """One message. Only an assistant's has reasoning and calls."""

    role: Role
    parts: list[Part] = []
    reasoning: list[str] = []
    calls: list[ToolCall] = []
    name: str = ""  # of its author


class Tool(Struct):
    """A function that the model is offered."""

    name: str
    description: str = ""
    parameters: Json = {}  # a JSON schema; empty for a function with no arguments
    is_strict: bool = False
    holds_calls: bool = False  # its calls are sent whole, even in a reply that streams others

    def __post_init__(self) -> None:
        if not self.parameters:
            self.parameters = {"type": "object", "properties": {}, "additionalProperties": False}


class ToolChoice(Struct, frozen=True):
    """Whether the reply may, or must, call tools."""

    mode: Literal["none", "auto", "required"] = "auto"
    name: str | None = None  # with "required", the one tool that may be called
    allows_parallel_calls: bool = True


class Thinking(Struct, frozen=True):
    """How much the model is asked to reason. None leaves a matter to the model's template."""

    is_on: bool | None = None  # wins over `effort`
    effort: str | None = None  # "none" turns reasoning off, and any other turns it on
    budget: int | None = None  # in tokens


class TextGrammar(Struct, frozen=True):
    """What an answer that is not JSON must match. Only one of these is given."""

    choices: Sequence[str] = ()
    regex: str = ""
    rules: str = ""  # in Lark or GBNF


class Conversation(Struct, kw_only=True):
    """The turns so far, and the shape that the reply must have."""

    turns: Sequence[Turn | ToolResult]  # a result stands alone only if it answers no call
    tools: Sequence[Tool] = ()
    tool_choice: ToolChoice = field(default_factory=ToolChoice)
    schema: Json | None = None  # for a reply in JSON
    schema_name: str = ""
    schema_description: str = ""
    is_schema_strict: bool = False  # a keyword that cannot be enforced is refused, not skipped
    grammar: TextGrammar | None = None  # in place of a schema
    grammar_description: str = ""  # for the model, which is not shown the grammar
    thinking: Thinking = field(default_factory=Thinking)
    template_variables: Json = {}
    add_generation_prompt: bool = True
    continue_final_message: bool = False  # the reply goes on from the last turn's text
    add_special_tokens: bool = False
    is_kept: bool = False  # by a session, whose client does not send the earlier turns again
    images: Sequence[Image] = ()  # all that the turns came with
    asked_image: Image | None = None  # that of a plain question, which only seeing can answer

    def parts(self) -> Iterator[Part]:
        """The parts of every turn and result."""
        for turn in self.turns:
            yield from turn.parts
            for call in turn.calls if isinstance(turn, Turn) else ():
                yield from call.result.parts if call.result else ()

    @property
    def offered_tools(self) -> Sequence[Tool]:
        """The tools that the model is shown."""
        return () if self.tool_choice.mode == "none" else self.tools

    @property
    def callable_tools(self) -> Sequence[Tool]:
        """The tools that the reply may call."""
        name, offered = self.tool_choice.name, self.offered_tools
        return [tool for tool in offered if tool.name == name][:1] if name else offered

    @property
    def forces_call(self) -> bool:
        return self.tool_choice.mode == "required"

    @property
    def is_constrained(self) -> bool:
        """Whether a grammar has to hold the reply to its shape."""
        return self.forces_call or self.schema is not None or self.grammar is not None
