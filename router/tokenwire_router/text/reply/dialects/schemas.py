"""What a tool's JSON Schema says of its arguments, in whichever of the many ways it says so."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote

from tokenwire_router.typedefs import Json

ALL_TYPES = frozenset({"string", "integer", "number", "boolean", "null", "array", "object"})
_TYPE_OF_VALUE = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    list: "array",
    dict: "object",
}
_TYPE_OF_KEYWORD = {
    **dict.fromkeys(("properties", "additionalProperties", "required"), "object"),
    **dict.fromkeys(("items", "prefixItems"), "array"),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), "number"),
    **dict.fromkeys(("minLength", "maxLength", "pattern"), "string"),
}
_MOST_PARTS = 256  # a schema is a client's, and is looked into on the event loop


class Parameter(NamedTuple):
    """The types that one argument may have, and its values if the schema lists them."""

    types: frozenset[str]  # empty if the schema does not tell
    choices: tuple[Any, ...] = ()


class Parameters:
    """The parameters of one tool, or the members of a value inside them."""

    def __init__(self, root: Any, schemas: list[Any] | None = None) -> None:
        """`schemas` are those of the value, which refer to `root`."""
        self._root = root
        self._schemas = [root] if schemas is None else schemas

    @cached_property
    def whole(self) -> Parameter:
        """What the schemas say of the value itself."""
        return self.describe_schemas(self._schemas)

    @cached_property
    def required(self) -> list[str]:
        """The names that every one of the schemas with properties requires."""
        parts = (part for part in self._parts(self._schemas) if "properties" in part)
        lists = [_as_list(part.get("required")) for part in parts]
        return [name for name in self.declared if all(name in names for names in lists)]

    def member(self, name: str) -> "Parameters":
        return Parameters(self._root, self.declared.get(name) or list(self._of_undeclared()))

    def item(self, index: int) -> "Parameters":
        schemas = []
        for part in self._parts(self._schemas):
            first = _as_list(part.get("prefixItems"))
            schemas += first[index : index + 1] or _as_list(part.get("items"))
        return Parameters(self._root, schemas)

    @cached_property
    def declared(self) -> dict[str, list[Any]]:
        """Each name's schemas. There are several where the arguments are a union."""
        declared: dict[str, list[Any]] = {}
        for part in self._parts(self._schemas):
            properties = part.get("properties")
            for name, schema in properties.items() if isinstance(properties, dict) else ():
                declared.setdefault(name, []).append(schema)
        return declared

    def accepts(self, arguments: Any) -> bool:
        """Whether a call may have these arguments. Only a strict tool refuses any."""
        return True

    def describe(self, name: str) -> Parameter | None:
        """What the schema says of the argument `name`, or None if it says nothing."""
        schemas = self.declared.get(name) or list(self._of_undeclared())
        return self.describe_schemas(schemas) if schemas else None

    def describe_schemas(self, schemas: list[Any]) -> Parameter:
        named: set[str] = set()
        implied: set[str] = set()
        choices: list[Any] = []
        for part in self._parts(schemas):
            values = [part["const"]] if "const" in part else _as_list(part.get("enum"))
            choices += values
            types = [_TYPE_OF_VALUE[type(value)] for value in values] or _as_list(part.get("type"))
            named.update(kind for kind in types if isinstance(kind, str) and kind in ALL_TYPES)
            implied.update(kind for keyword, kind in _TYPE_OF_KEYWORD.items() if keyword in part)
            if part.get("nullable") is True:
                named.add("null")
        return Parameter(frozenset(named if named - {"null"} else named | implied), tuple(choices))

    def _of_undeclared(self) -> Iterator[Json]:
        for part in self._parts(self._schemas):
            by_pattern = part.get("patternProperties")
            others = list(by_pattern.values()) if isinstance(by_pattern, dict) else []
            yield from (
                s for s in [part.get("additionalProperties"), *others] if isinstance(s, dict)
            )

    def _parts(self, schemas: list[Any]) -> Iterator[Json]:
        """The schemas, and all that they refer to or are combined from."""
        waiting, seen = list(schemas), set[int]()
        while waiting and len(seen) < _MOST_PARTS:
            part = waiting.pop()
            if isinstance(part, dict) and id(part) not in seen:
                seen.add(id(part))
                yield part
                waiting.append(resolve(self._root, part.get("$ref")))
                for keyword in ("allOf", "anyOf", "oneOf"):
                    waiting += _as_list(part.get(keyword))


def resolve(root: Any, reference: Any) -> Any:
    """What a `$ref` within the schema points to, or None."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    for step in unquote(reference).split("/")[1:]:
        if isinstance(root, list):
            root = {str(index): item for index, item in enumerate(root)}
        if not isinstance(root, dict):
            return None
        root = root.get(step.replace("~1", "/").replace("~0", "~"))
    return root


def type_of(value: Any) -> str:
    """The narrowest JSON Schema type of a value."""
    is_whole = isinstance(value, float) and value.is_integer()
    return "integer" if is_whole else _TYPE_OF_VALUE[type(value)]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
