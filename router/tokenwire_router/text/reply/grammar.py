"""Writes the grammar, in llguidance's Lark syntax, that holds a reply to a schema or to calls."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tokenwire_common.grammars import cannot_enforce
from tokenwire_protos.validation import RequestError
from tokenwire_router.conversation import Tool
from tokenwire_router.text.reply.dialects.argument_rules import ElementRules, LiteralRules, TagRules
from tokenwire_router.text.reply.dialects.lark import Rules, quote
from tokenwire_router.text.reply.dialects.notations import Elements, Literals, Tags
from tokenwire_router.text.reply.dialects.schema_rules import SchemaRules
from tokenwire_router.text.reply.dialects.syntax import Syntax, TurnMarks
from tokenwire_router.text.reply.spec import ReplySpec

_GAP = r'("\n" ("\n" "\n"?)?)?'
_VARYING = {
    "INDEX": "/[0-9]{1,4}/",
    "NINE": "/[a-zA-Z0-9]{9}/",
    "TEN": "/[a-z0-9]{10}/",
    "MAYBE_ID": '(/, "id": "[a-zA-Z0-9]{9}"/)?',
}
_PLACEHOLDER = re.compile(f"(NAME|ARGUMENTS|{'|'.join(_VARYING)})")


def write_grammar(
    spec: ReplySpec, schema: dict[str, Any] | None, added_token_ids: Mapping[str, int]
) -> str:
    """A grammar for a reply that may reason freely, and then fits `schema` or calls a tool."""
    rules = Rules(spec.mark_ids(added_token_ids))
    marks = spec.turn_marks
    answers = []
    if schema is not None:
        answers.append(_in_layout(rules, marks, answer=rules.json(schema, is_strict=True)))
    calls = [_in_layout(rules, marks, calls=_calls(rules, spec, s)) for s in spec.syntaxes[:1]]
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


def _calls(rules: Rules, spec: ReplySpec, syntax: Syntax) -> str:
    call = rules.either(
        write_call(rules, syntax, tool, write_arguments(rules, syntax, tool, tool.is_strict))
        for tool in spec.tools
    )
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
    schema = {"type": "object"} | tool.parameters
    notation = syntax.notation
    if not isinstance(notation, Tags | Literals):
        return rules.json(schema, is_strict)
    schemas = SchemaRules(rules, schema, is_strict)
    writer = (
        ElementRules(schemas, notation)
        if isinstance(notation, Elements)
        else TagRules(schemas, syntax, notation)
        if isinstance(notation, Tags)
        else LiteralRules(schemas, notation)
    )
    try:
        objects = [part for part in schemas.variants(schema) if part.get("type") == "object"]
        return rules.either(map(writer.arguments, objects))
    except RecursionError as error:
        raise cannot_enforce("it is too deeply nested") from error
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise cannot_enforce("a keyword has a value of the wrong kind") from error
