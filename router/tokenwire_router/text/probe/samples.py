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
