"""The messages and the tool that probes render. Each text is a marker, to look for in a prompt."""

from collections.abc import Callable, Sequence
from functools import partial

from tokenwire_router.conversation import Tool
from tokenwire_router.text.prompt.messages import Messages, template_tools
from tokenwire_router.typedefs import Json

# Renders messages, tools and variables with the model's template. Returns None if that raises.
Render = Callable[[Messages, Sequence[Json], Json], str | None]

ARGUMENTS = {"count": 7, "tags": ["a", "b"], "text": "two words"}
_PROPERTIES = {
    "count": {"type": "integer", "description": "How many."},
    "tags": {"type": "array", "items": {"type": "string"}, "description": "Which."},
    "text": {"type": "string", "description": "What."},
}
TOOL = Tool(
    "probe_tool", "Try.", {"type": "object", "properties": _PROPERTIES, "required": ["text"]}
)
TOOLS = template_tools([TOOL])

_OBJECT = {"type": "object", "description": "An object.", "properties": _PROPERTIES}
_REFERENCE = {"$ref": "#/$defs/Object"}
_ARGUMENT_SCHEMAS = {
    "nested": _OBJECT | {"properties": {"inner": _OBJECT, "type": _OBJECT}},
    "listed": {"type": "array", "items": _OBJECT, "minItems": 1},
    "paired": {"type": "array", "prefixItems": [_OBJECT]},
    "mapped": {"type": "object", "additionalProperties": _OBJECT},
    "word": {"type": ["string", "null"], "enum": ["a", "b"], "default": "a", "pattern": "."},
    "number": {"type": "integer", "enum": [1, 2], "default": 1, "minimum": 1},
    "fixed": {"const": "a"},
    "anything": True,
    **{name: {"type": "string"} for name in ("description", "type", "properties", "items")},
    **{union: {union: [_OBJECT, _REFERENCE]} for union in ("anyOf", "oneOf", "allOf")},
}
# Between them, these hold an argument in every way that a schema can.
SCHEMAS: list[Json] = [
    _OBJECT | {"properties": _ARGUMENT_SCHEMAS, "$defs": {"Object": _OBJECT}},
    _REFERENCE | {"$defs": {"Object": _OBJECT}},
    {"type": "object", "anyOf": [_OBJECT, _OBJECT]},
]


def message(role: str, label: str) -> Json:
    return {"role": role, "content": f"probe-{label}"}


user, answer = partial(message, "user"), partial(message, "assistant")


def calling(*call_ids: str) -> Json:
    """An assistant's message that calls the tool once for each ID."""
    function = {"name": TOOL.name, "arguments": ARGUMENTS}
    calls = [{"id": f"call_{n}", "type": "function", "function": function} for n in call_ids]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def result(call_id: str) -> Json:
    return message("tool", f"R{call_id}") | {"tool_call_id": f"call_{call_id}", "name": TOOL.name}
