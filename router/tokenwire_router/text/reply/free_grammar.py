"""Writes the grammar that holds the calls of strict tools to their schemas, and nothing else.

It forbids as little as it can. The model may reason, write any text and any added token, and end
its turn, until it writes the mark that opens a call.
"""

from collections.abc import Collection, Mapping

from tokenwire_router.conversation import Tool
from tokenwire_router.text.reply.dialects.json_schema.coverage import Coverage
from tokenwire_router.text.reply.dialects.lark import ANY_TEXT, Rules, without
from tokenwire_router.text.reply.dialects.syntax import Syntax
from tokenwire_router.text.reply.grammar import write_arguments, write_call
from tokenwire_router.text.reply.spec import ReplySpec


def can_be_free(spec: ReplySpec, added_token_ids: Mapping[str, int]) -> bool:
    """Whether a grammar can tell where the calls of this reply begin.

    That takes a token in their opener. Without one, it would make a call of a mere mention.
    """
    if spec.response_template or spec.start_of_reply or not spec.syntaxes:
        return False
    opener, marks = spec.syntaxes[0].opening_mark, spec.mark_ids(added_token_ids)
    return _has_opener(spec.syntaxes[0]) and any(mark in opener for mark in marks)


def write_free_grammar(
    spec: ReplySpec,
    added_token_ids: Mapping[str, int],
    end_ids: Collection[int],
    coverage: Coverage | None = None,
) -> str:
    """A grammar of free text and calls."""
    rules = Rules(spec.mark_ids(added_token_ids), coverage)
    syntaxes = list(filter(_has_opener, spec.syntaxes))
    marks = spec.turn_marks
    thinks = marks if spec.reasoning != "off" else None
    layout = [mark for mark in (marks.layout if marks else ()) if rules.first_token(mark)]
    openers = [syntax.opening_mark for syntax in syntaxes]

    def free_until(ends: list[str], other_marks: list[str]) -> tuple[str, str]:
        """A lexeme for text before one of `ends`, and a rule for it among tokens of no mark."""
        text = without(ANY_TEXT, [end for end in ends if not rules.first_token(end)])
        taken = {id_ for mark in ends + other_marks for id_ in rules.first_token(mark)}
        tokens = rules.tokens({*added_token_ids.values()} - taken | {*end_ids})
        some_text = rules.rule(f"{text} & /(?s:.+)/", "TEXT")
        return text, rules.either(filter(None, [some_text, tokens]))

    text, free = free_until(openers, [*layout, thinks.opener] if thinks else layout)
    pieces = [free, *(_block(rules, spec, syntax, text) for syntax in syntaxes)]
    if thinks and rules.first_token(thinks.closer):
        pieces.append(rules.text_then(text, thinks.closer))
    # After each mark of the layout, the model begins a new message.
    more = f"({rules.either(rules.text_then(text, m) for m in layout)} message)?" if layout else ""
    messages = [rules.define("answer", f"{rules.either(pieces)}* {more}")]
    if thinks:
        text, free = free_until([thinks.closer], [])
        closer = rules.text_then(text, thinks.closer)
        rules.define("thought", f"{free}* ({closer} {'message' if layout else 'answer'})?")
        if rules.first_token(opener := thinks.opener.strip()):
            messages.append(rules.text_then(r"/\s*/", opener) + " thought")
    rules.define("message", rules.either(messages))
    rules.define("start", "message" if spec.reasoning in ("off", "possible") else "thought")
    return "\n".join(rules.lines)


def _has_opener(syntax: Syntax) -> bool:
    return bool(syntax.opening_mark) and not (syntax.starts_with or syntax.only_at_start)


def _block(rules: Rules, spec: ReplySpec, syntax: Syntax, text: str) -> str:
    """The calls between one opener and its closer."""
    call = rules.either(
        write_call(rules, syntax, tool, _arguments(rules, syntax, tool)) for tool in spec.tools
    )
    more = ""
    if syntax.separator is not None and not syntax.wraps_each and spec.allows_parallel_calls:
        more = f"({rules.literal(syntax.separator)} {call})*"
    opener = rules.text_then(text, syntax.opening_mark)
    rest = rules.literal(syntax.opener.removeprefix(syntax.opening_mark))
    return f"{opener} {rest} {call} {more} {rules.literal(syntax.closer)}"


def _arguments(rules: Rules, syntax: Syntax, tool: Tool) -> str:
    """A strict tool's arguments, as far as a grammar can hold them. Another tool takes any."""
    if tool.is_strict:
        return write_arguments(rules, syntax, tool, is_strict=False)
    if not syntax.is_json:
        anything = Tool("", parameters={"type": "object"})
        return write_arguments(rules, syntax, anything, is_strict=False)
    return rules.any_json_object
