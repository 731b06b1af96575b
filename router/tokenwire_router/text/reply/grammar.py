"""Writes the grammar, in llguidance's Lark syntax, that holds a reply to a schema or to calls."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tokenwire_common.grammars import cannot_enforce
from tokenwire_protos.validation import RequestError
from tokenwire_router.conversation import Tool
from tokenwire_router.text.reply.dialects.argument_rules import ElementRules, LiteralRules, TagRules
from tokenwire_router.text.reply.dialects.json_schema.coverage import Coverage
from tokenwire_router.text.reply.dialects.lark import Rules, quote
from tokenwire_router.text.reply.dialects.notations import Elements, Literals, Tags
from tokenwire_router.text.reply.dialects.schema_rules import SchemaRules
from tokenwire_router.text.reply.dialects.syntax import Syntax, TurnMarks
from tokenwire_router.text.reply.spec import ReplySpec
from tokenwire_router.typedefs import Json

_GAP = r'("\n" ("\n" "\n"?)?)?'
_VARYING = {
    "INDEX": "/[0-9]{1,4}/",
    "NINE": "/[a-zA-Z0-9]{9}/",
    "TEN": "/[a-z0-9]{10}/",
    "MAYBE_ID": '(/, "id": "[a-zA-Z0-9]{9}"/)?',
}
_PLACEHOLDER = re.compile(f"(NAME|ARGUMENTS|{'|'.join(_VARYING)})")


def write_grammar(
    spec: ReplySpec,
    schema: Json | str | None,
    added_token_ids: Mapping[str, int],
    coverage: Coverage | None = None,
    *,
    is_strict: bool = True,
) -> str:
    """A grammar for a reply that may reason freely, and then fits `schema` or calls a tool.

    A `schema` that is text is a whole grammar of its own, which is known to compile.
    """
    rules = Rules(spec.mark_ids(added_token_ids), coverage)
    marks = spec.turn_marks
    answers = []
    if isinstance(schema, str):
        answers.append(_in_layout(rules, marks, answer=rules.rule(f"%lark {{\n{schema}\n}}")))
    elif schema is not None:
        with _refusing_depth():
            document = SchemaRules(rules, schema, is_strict).whole_as_json()
        answers.append(_in_layout(rules, marks, answer=document))
    calls = [
        _in_layout(rules, marks, calls=_calls(rules, spec, syntax, is_forced=schema is None))
        for syntax in spec.syntaxes[:1]
    ]
    starts = []
    if spec.reasoning in ("off", "possible"):
        starts += [*answers, *(f"{_GAP} {call}" for call in calls)]
    if marks and spec.reasoning != "off":
        starts.append(f"{_reasoning(rules, spec, marks)} {_GAP} {rules.either(answers + calls)}")
    rules.define("start", rules.either(starts))
    return "\n".join(rules.lines)


def _in_layout(rules: Rules, marks: TurnMarks | None, answer: str = "", calls: str = "") -> str:
    """An answer or calls, in as much of its layout as the model writes and the prompt has not."""
    if not marks:
        return answer or calls
    opener, closer, end = (
        _mark(rules, mark) + "?" if mark else ""
        for mark in (marks.answer_opener, marks.answer_closer, marks.end_of_turn)
    )
    if answer:
        return rules.rule(f"{opener} {answer} {closer} {end}")
    empty_answer = f"({opener} {closer.removesuffix('?')})?" if closer else ""
    return rules.rule(f"{empty_answer} {calls} {end}")


def _mark(rules: Rules, mark: str) -> str:
    """A mark, which may follow a space if it begins with a word."""
    return rules.rule(f'" "? {rules.literal(mark)}') if mark[0].isalnum() else rules.literal(mark)


def _reasoning(rules: Rules, spec: ReplySpec, marks: TurnMarks) -> str:
    thought = (
        f"{rules.text_until(marks.closer, [marks.closer])} {rules.literal(marks.after_closer)}"
    )
    if spec.reasoning != "possible":
        return thought
    lead = rules.literal(spec.dialect.before_reasoning if spec.dialect else "")
    whole = f"{lead and lead + '?'} {_mark(rules, marks.opener)} {thought}"
    return rules.either([whole, rules.literal(marks.closer)]) if marks.may_skip_opener else whole


def _calls(rules: Rules, spec: ReplySpec, syntax: Syntax, *, is_forced: bool) -> str:
    def arguments(tool: Tool) -> str:
        """A call that the validator refuses becomes content, which a forced call must not."""
        return write_arguments(rules, syntax, tool, is_strict=is_forced and tool.is_strict)

    call = rules.either(write_call(rules, syntax, tool, arguments(tool)) for tool in spec.tools)
    opener, closer = rules.literal(syntax.opener), rules.literal(syntax.closer)
    if syntax.wraps_each:
        call, opener, closer = rules.rule(f"{opener} {call} {closer}"), "", ""
    if syntax.separator is None or not spec.allows_parallel_calls:
        return rules.rule(f"{opener} {call} {closer}")
    return rules.rule(f"{opener} {call} ({rules.literal(syntax.separator)} {call})* {closer}")


@contextmanager
def naming_tool(tool: Tool) -> Iterator[None]:
    """Makes the refusal of a schema say which tool has it."""
    try:
        yield
    except RequestError as error:
        raise RequestError(f"Tool {tool.name!r}: {error}", "tools") from error


def write_call(rules: Rules, syntax: Syntax, tool: Tool, arguments: str) -> str:
    filled = _VARYING | {"NAME": quote(tool.name), "ARGUMENTS": arguments}
    parts = enumerate(_PLACEHOLDER.split(syntax.call))
    return " ".join(filled[part] if index % 2 else rules.literal(part) for index, part in parts)


def write_arguments(rules: Rules, syntax: Syntax, tool: Tool, is_strict: bool) -> str:
    """The rule for a tool's arguments. `is_strict` refuses what it would otherwise leave out."""
    notation = syntax.notation
    with naming_tool(tool), _refusing_depth():
        schemas = SchemaRules(rules, tool.parameters | {"type": "object"}, is_strict)
        if not isinstance(notation, Tags | Literals):
            return schemas.whole_as_json()
        writer = (
            ElementRules(schemas, notation)
            if isinstance(notation, Elements)
            else TagRules(schemas, syntax, notation)
            if isinstance(notation, Tags)
            else LiteralRules(schemas, notation)
        )
        return rules.either(map(writer.arguments, map(_as_object, schemas.variants(schemas.root))))


def _as_object(variant: Json) -> Json:
    if "const" not in variant:
        return variant
    properties = {key: {"const": value} for key, value in variant["const"].items()}
    return {"type": "object", "properties": properties, "required": list(properties)}


@contextmanager
def _refusing_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError as error:
        raise cannot_enforce("it is too deeply nested, or refers to nothing but itself") from error
