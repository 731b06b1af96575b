"""vLLM's `structured_outputs` field."""

from typing import Annotated, Any

import msgspec

from tokenwire_router.api.structs import Unsupported, refuse_unsupported
from tokenwire_router.conversation import TextGrammar
from tokenwire_router.errors import Failure, bad_request
from tokenwire_router.runtime.bounded_json import decode_object
from tokenwire_router.typedefs import Json

_Text = Annotated[str, msgspec.Meta(min_length=1)]
_PARAM = "structured_outputs"


class StructuredOutputs(msgspec.Struct):
    """Holds a reply to one of a JSON schema, a list of texts, a regular expression or a grammar."""

    json: Json | str | None = None
    json_object: bool = False
    choice: Annotated[list[str], msgspec.Meta(min_length=1)] | None = None
    regex: _Text | None = None
    grammar: _Text | None = None

    disable_additional_properties: Unsupported = None
    structural_tag: Unsupported = None
    whitespace_pattern: Unsupported = None

    def __post_init__(self) -> None:
        refuse_unsupported(self, f"{_PARAM}.")
        kinds = self.json, self.json_object or None, self.choice, self.regex, self.grammar
        if sum(kind is not None for kind in kinds) > 1:
            message = f"{_PARAM} takes only one of json, json_object, choice, regex and grammar."
            raise bad_request(message, _PARAM)

    def shape(self) -> dict[str, Any]:
        """The settings of a prompt that ask for this. There are none if it is empty."""
        if self.choice or self.regex or self.grammar:
            return {"grammar": TextGrammar(self.choice or (), self.regex or "", self.grammar or "")}
        schema = {"type": "object"} if self.json_object else self.json
        if isinstance(schema, str):
            try:
                schema, _ = decode_object(schema.encode())
            except Failure as error:
                raise bad_request(f"{_PARAM}.json is no JSON object. {error}", _PARAM) from None
        return {} if schema is None else {"schema": schema, "is_schema_strict": True}
