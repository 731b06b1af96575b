"""Tells the model, in its system message, of what its template has no place for."""

from collections.abc import Callable
from os.path import commonprefix

from tokenwire_router.conversation import Conversation
from tokenwire_router.text.prompt.calls import CallFormat, as_json
from tokenwire_router.text.prompt.messages import Messages
from tokenwire_router.text.prompt.reshape import num_first_instructions
from tokenwire_router.typedefs import Json

_EXAMPLE_CALL = {"name": "tool_name", "arguments": {"argument_name": "value"}}
_MARKER = "probe-S"
_QUESTION = {"role": "user", "content": "probe-Q"}


def describe_tools(tools: list[Json], call_format: CallFormat) -> str:
    listed = "\n".join(as_json(tool["function"]) for tool in tools)
    return (
        f"You can call these tools:\n{listed}\n\n"
        f"Write a call in exactly this form:\n{call_format.write([_EXAMPLE_CALL])}"
    )


def describe_format(conversation: Conversation) -> str:
    """Describes the shape that the reply must have. It is empty if any JSON object will do."""
    if conversation.grammar:
        return conversation.grammar_description
    schema, name = conversation.schema, conversation.schema_name
    if schema is None or conversation.forces_call:
        return ""
    if schema in ({}, {"type": "object"}) and not (name or conversation.schema_description):
        return ""
    heading = f"Answer in the JSON format {as_json(name)}." if name else "Answer in JSON."
    lines = (heading, conversation.schema_description, f"Follow this schema: {as_json(schema)}")
    return "\n".join(filter(None, lines))


def add_instructions(
    messages: Messages, text: str, render: Callable[[Messages], str | None]
) -> Messages:
    """Adds `text` after the client's system message, or else after the template's own."""
    if count := num_first_instructions(messages):
        last = messages[count - 1]
        longer = last | {"content": f"{last['content']}\n\n{text}".lstrip("\n")}
        return [*messages[: count - 1], longer, *messages[count:]]
    own = _find_default_instructions(render)
    if own is None:
        return [{"role": "user", "content": text}, *messages]
    return [{"role": "system", "content": f"{own}\n\n{text}" if own else text}, *messages]


def _find_default_instructions(render: Callable[[Messages], str | None]) -> str | None:
    """The template's text that a system message would replace, or None if that is unclear.

    It is found for each request, since it may hold the date, or depend on the variables.
    """
    without = render([_QUESTION]) or ""
    with_system = render([{"role": "system", "content": _MARKER}, _QUESTION]) or ""
    shared = commonprefix([without, with_system])  # noqa: RUF071 (these are no paths)
    if _MARKER not in with_system or with_system.endswith(without[len(shared) :]):
        return ""  # a system message replaces nothing
    before, _, after = (part.strip() for part in with_system.partition(_MARKER))
    if (without := without.strip()).startswith(before) and without.endswith(after):
        return without[len(before) : len(without) - len(after)].strip()
    return None
