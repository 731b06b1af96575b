"""Small chat templates, each of which loses one kind of thing that a client may send."""

from functools import cache

from tests.support.families import Family

_PARTS = {
    "tools": "{{ tools | tojson }}",
    "start": "",
    "is_shown": "true",
    "content": "{{ m.content }}",
    "calls": "m.tool_calls",
    "arguments": "c.function.arguments",
}
_SOURCE = (
    "{% if tools %}<|im_start|>tools @tools<|im_end|>{% endif %}@start"
    "{% for m in messages %}{% if @is_shown %}<|im_start|>{{ m.role }}: @content"
    "{% for c in @calls or [] %}<tool_call>{{ '\\n' }}"
    '{"name": "{{ c.function.name }}", "arguments": {{ @arguments | tojson }}}'
    "{{ '\\n' }}</tool_call>{% endfor %}<|im_end|>{% endif %}{% endfor %}<|im_start|>assistant: "
)
_EACH_TOOL = (
    "{% for t in tools | map(attribute='function') %}{{ t.name }} {{ t.description }}@;{% endfor %}"
)
_EACH_ARGUMENT = "{% for k, v in t.parameters.properties | items if @ %} {{ k }}: @{% endfor %}"
_IS_LAST_USERS = "'user' not in messages[loop.index :] | map(attribute='role')"


def _arguments(shown, condition="true"):
    return _EACH_TOOL.replace("@", _EACH_ARGUMENT.replace("@", condition, 1).replace("@", shown))


LOSING_TOOLS = {
    "tools": {"tools": ""},
    "descriptions": {"tools": "{{ tools | map(attribute='function.name') | join(' ') }}"},
    "all tools but the first": {"tools": "{{ tools[0] | tojson }}"},
    "schemas": {"tools": _EACH_TOOL.replace("@", "")},
    "definitions": {"tools": _arguments("{{ v | tojson }}")},
    "all but types": {"tools": _arguments("{{ v.type }}")},
    "long descriptions": {"tools": _arguments("{{ (v.description or '')[:9] }}")},
    "names like keywords": {"tools": _arguments("{{ v }}", "k not in ['type', 'description']")},
    "defaults, by failing": {"tools": _arguments("{{ '=' + v.get('default', '') }}")},
}
LOSING_MESSAGES = {
    "system messages": {"is_shown": "m.role != 'system'"},
    "later system messages": {"is_shown": "m.role != 'system' or loop.first"},
    "system messages beside tools": {"is_shown": "m.role != 'system' or not tools"},
    "a system message unless a user is last": {
        "is_shown": "m.role != 'system' or loop.first and messages[-1].role == 'user'"
    },
    "developer messages": {"is_shown": "m.role != 'developer'"},
    "words before calls": {"content": "{{ m.content if not m.tool_calls }}"},
    "calls": {"calls": "none", "start": "Call with <tool_call>."},
    "all calls but the first": {"calls": "(m.tool_calls or [])[:1]"},
    "results": {"is_shown": "m.role != 'tool'"},
    "results of earlier questions": {"is_shown": f"m.role != 'tool' or {_IS_LAST_USERS}"},
    "results with a used ID": {
        "is_shown": "m.role != 'tool' or m.tool_call_id not in "
        "messages[: loop.index0] | map(attribute='tool_call_id') | list"
    },
    "a repeated role": {
        "is_shown": "m.role != 'user' or loop.first or loop.previtem.role != 'user'"
    },
}


def template_with(**parts):
    """A template that loses nothing, but for the `parts` of it that are replaced."""
    source = _SOURCE
    for name, part in (_PARTS | parts).items():
        source = source.replace(f"@{name}", part)
    marks = {"<|im_start|>": True, "<tool_call>": False, "</tool_call>": False}
    return Family(source, marks)


@cache
def lossy_family(loss):
    return template_with(**(LOSING_TOOLS | LOSING_MESSAGES)[loss])
