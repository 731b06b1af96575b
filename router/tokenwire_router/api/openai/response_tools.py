"""The Responses API's kinds of tool. The model is shown each as a plain function."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Annotated, Literal, NamedTuple

import msgspec

from tokenwire_router.api.structs import ToolName, check_callers
from tokenwire_router.conversation import TextGrammar, Tool, ToolChoice
from tokenwire_router.errors import bad_request, quoted, unsupported
from tokenwire_router.runtime.limits import MAX_TOOLS
from tokenwire_router.typedefs import Json

_ONE_STRING = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as text."}},
    "required": ["input"],
    "additionalProperties": False,
}


class InputFormat(msgspec.Struct, omit_defaults=True):
    """The grammar of a custom tool's input."""

    type: str
    syntax: str | None = None
    definition: str | None = None

    def to_grammar(self) -> TextGrammar:
        if not self.definition or self.syntax not in ("lark", "regex"):
            message = "A tool's grammar needs a definition, and the syntax 'lark' or 'regex'."
            raise bad_request(message, "tools")
        is_regex = self.syntax == "regex"
        return (
            TextGrammar(regex=self.definition) if is_regex else TextGrammar(rules=self.definition)
        )


class FlatTool(msgspec.Struct, omit_defaults=True):
    """A function, or a custom tool, which takes free text. `tool_choice` names one in this form."""

    type: str
    name: ToolName | None = None
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: InputFormat | None = None
    output_schema: Json | None = None
    allowed_callers: list[str] | None = None
    namespace: ToolName | None = None  # in `tool_choice`

    @property
    def is_hosted(self) -> bool:
        """Whether OpenAI would run it, as `web_search`. Unlike a misspelt type, it has no name."""
        return self.type not in ("function", "custom", "namespace") and not self.name

    def to_tool(self, name: str, preface: str | None) -> Tool:
        """The function that the model is shown, with `preface` before its description."""
        check_callers(self.allowed_callers)
        paragraphs = [preface, self.description]
        if self.output_schema:
            schema = msgspec.json.encode(self.output_schema).decode()
            paragraphs.append(f"Its result has this schema: {schema}")
        if self.type == "custom" and self.format and self.format.definition:
            paragraphs.append(f"The input must match this grammar:\n{self.format.definition}")
        parameters = _ONE_STRING if self.type == "custom" else self.parameters
        description = "\n\n".join(filter(None, paragraphs))
        return Tool(name, description, parameters or {}, bool(self.strict))

    def repeated(self) -> Json:
        """The tool as a response repeats it."""
        always = ("description", "parameters", "strict") if self.type == "function" else ()
        fields = msgspec.structs.asdict(self).items()
        return {name: value for name, value in fields if value is not None or name in always}


class OfferedTool(FlatTool):
    """An entry of `tools`, which may also be a namespace of other tools."""

    tools: Annotated[list[FlatTool], msgspec.Meta(max_length=MAX_TOOLS)] | None = None


class Callee(NamedTuple):
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    is_custom: bool = False


class Toolbox:
    """One request's tools, and the way between the client's names and the model's.

    A flat name cannot be taken apart again, since a namespace may hold the separator itself.
    Of the tools that an earlier search `found`, those that are offered anyway count once.
    """

    def __init__(self, offered: Sequence[OfferedTool], found: Sequence[OfferedTool] = ()) -> None:
        self.functions: list[Tool] = []
        self.hosted_types = [tool.type for tool in (*offered, *found) if tool.is_hosted]
        self._callees: dict[str, Callee] = {}
        self._grammars: dict[str, InputFormat] = {}
        self._flat_names: dict[tuple[str | None, str], str] = {}
        plain_names = {tool.name for tool in (*offered, *found) if tool.type != "namespace"}
        known = self._flat_names
        new = (t for t in _callable_tools(found) if (t[0].namespace, t[0].name) not in known)
        for callee, tool, preface in chain(_callable_tools(offered), new):
            if len(self.functions) == MAX_TOOLS:
                raise bad_request(f"There are more tools than the limit of {MAX_TOOLS}.", "tools")
            name = self.flat_name(callee.namespace, callee.name)
            if callee.namespace and (name in plain_names or name in self._callees):
                name += f"_{len(self.functions)}"
            self._callees[name] = callee
            self._flat_names[callee.namespace, callee.name] = name
            if callee.is_custom and tool.format and tool.format.type == "grammar":
                self._grammars[name] = tool.format
            self.functions.append(tool.to_tool(name, preface))

    def flat_name(self, namespace: str | None, name: str) -> str:
        """The model's name for a tool, even for one in the history that is no longer offered."""
        joined = f"{namespace}__{name}" if namespace else name
        return self._flat_names.get((namespace, name), joined)

    def callee(self, flat_name: str) -> Callee:
        return self._callees.get(flat_name) or Callee(flat_name)

    def choice(
        self, asked: Literal["none", "auto", "required"] | FlatTool, allows_parallel_calls: bool
    ) -> ToolChoice:
        if not isinstance(asked, FlatTool):
            return ToolChoice(asked, None, allows_parallel_calls)
        name = self.flat_name(asked.namespace, _callee(asked, None, "tool_choice").name)
        if name not in self._callees and not asked.namespace:
            name = self._find_in_namespaces(name)
        return ToolChoice("required", name)

    def forced_grammar(self, choice: ToolChoice) -> tuple[Tool, TextGrammar] | None:
        """The one tool that the reply must call, and its grammar, if there is such."""
        if not (self._grammars and choice.mode == "required"):
            return None
        tools = [tool for tool in self.functions if choice.name in (None, tool.name)]
        if len(tools) == 1 and (wanted := self._grammars.get(tools[0].name)):
            return tools[0], wanted.to_grammar()
        return None

    def _find_in_namespaces(self, asked: str) -> str:
        """Resolves `namespace.name`, as the Agents SDK writes it, or a bare name that is unique."""
        callees = self._callees.items()
        found = [flat for flat, c in callees if asked in (c.name, f"{c.namespace}.{c.name}")]
        return found[0] if len(found) == 1 else asked


def custom_input(arguments: str) -> str:
    """The one string in a custom call's arguments. Anything else goes on for the tool to refuse."""
    try:
        (text,) = msgspec.json.decode(arguments, type=dict[str, str]).values()
    except (msgspec.DecodeError, ValueError):
        return arguments
    return text


def _callable_tools(
    offered: Sequence[OfferedTool],
) -> Iterator[tuple[Callee, FlatTool, str | None]]:
    """Yields each tool with a preface: its namespace's description, for the first in that."""
    for entry in offered:
        if entry.type == "namespace":
            for index, tool in enumerate(entry.tools or ()):
                yield _callee(tool, _name_of(entry)), tool, None if index else entry.description
        elif not entry.is_hosted:
            yield _callee(entry, None), entry, None


def _callee(tool: FlatTool, namespace: str | None, param: str = "tools") -> Callee:
    if tool.type not in ("function", "custom"):
        raise unsupported(param, f"The type {quoted(tool.type)} in {param}")
    return Callee(_name_of(tool, param), namespace, tool.type == "custom")


def _name_of(tool: FlatTool, param: str = "tools") -> str:
    if not tool.name:
        raise bad_request(f"An entry of {param} does not name its {tool.type}.", param)
    return tool.name
