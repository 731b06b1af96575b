"""Finds a chat template's quirks, by rendering conversations that strict templates stumble on."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import jinja2

from tokenwire_router.conversation import Tool
from tokenwire_router.text.probe.cuts import find_cut_words, find_limits
from tokenwire_router.text.probe.dialect import DialectProbe
from tokenwire_router.text.probe.places import find_remedies, sample
from tokenwire_router.text.probe.samples import SCHEMAS, TOOL, TOOLS, calling, result, user
from tokenwire_router.text.prompt import reshape
from tokenwire_router.text.prompt.calls import CallFormat
from tokenwire_router.text.prompt.control_tokens import Escaper
from tokenwire_router.text.prompt.messages import Messages, template_tools
from tokenwire_router.text.prompt.quirks import Remedies, TemplateQuirks
from tokenwire_router.text.prompt.remarks import place_remarks
from tokenwire_router.text.prompt.tools import ToolFitter
from tokenwire_router.text.reply.dialects.notations import Literals, Tags
from tokenwire_router.text.reply.dialects.syntax import Dialect
from tokenwire_router.text.reply.marks import ReplyMarks
from tokenwire_router.text.reply.spec import ReplySpec
from tokenwire_router.typedefs import Json

_ASK = user("Q")
_ONE_CALL = [_ASK, calling("1") | {"reasoning_content": "probe-T"}, result("1")]
_MARKED_TOOLS = template_tools([Tool(f"probe_N{n}", f"probe_D{n}", TOOL.parameters) for n in "12"])
_TOOL_MARKERS = ("probe_N1", "probe_D1", "probe_N2", "probe_D2")
_LONG_DESCRIPTION = "Try. " * 2000 + "\n\nprobe_D2"
_MANY_TOOLS = template_tools(
    [Tool("probe_N1", "probe_D1"), *[TOOL] * 126, Tool("probe_N2", _LONG_DESCRIPTION)]
)
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning", "tool_plan", "part")
# In quotes, it would only be a part that the template has printed as it stands.
_SHOWN_THOUGHT = re.compile(r"""probe-T(?!['"])""")
_JINJA_CODE = re.compile(r"\{[%{].*?[%}]\}", re.DOTALL)


def find_quirks(probe: DialectProbe, marks: ReplyMarks) -> TemplateQuirks:
    """Learns what the template that `probe` renders needs of a conversation."""
    code, dialect = " ".join(_JINJA_CODE.findall(probe.source)), marks.dialect
    thought = marks.turn_marks
    quirks = TemplateQuirks(
        takes_tools=bool(re.search(r"\btools\b", code)) or probe.confirms(dialect),
        knows_developer=bool(re.search(r"""["']developer["']""", code)),
        call_ids=dialect.call_ids if dialect else "any",
        call_format=_call_format(dialect) if dialect else CallFormat(),
        needs_text_arguments=bool(dialect and probe.needs_text_arguments(dialect)),
        thinking=probe.switches.find_controls(thought, dialect),
        reasoning_marks=(thought.opener.strip(), thought.closer.strip()) if thought else ("", ""),
    )
    prompts: dict[str, str | None] = {}  # trials share many of their conversations

    def render_once(tools: list[Json], messages: Messages) -> str | None:
        if not quirks.knows_developer:
            messages = reshape.developer_as_system(messages)
        prompt = probe.render(quirks.adapt(messages), tools, {})
        return prompt and place_remarks(prompt, quirks.call_format)

    def render(tools: list[Json], messages: Messages) -> str | None:
        if (key := str((tools, messages))) not in prompts:
            prompts[key] = render_once(tools, messages)
        return prompts[key]

    chat = sample("uau")
    if not render_once([], chat) and render_once([], reshape.with_reasoning_key(chat)):
        quirks = replace(quirks, needs_reasoning_key=True)
    for field in _REASONING_FIELDS if quirks.takes_tools else ():
        if _SHOWN_THOUGHT.search(
            render_once(TOOLS, reshape.with_reasoning_as(field, _ONE_CALL)) or ""
        ):
            quirks = replace(quirks, reasoning_field=field)
            break
    remedies = find_remedies(partial(render, []), quirks.call_format, quirks.takes_tools)
    quirks = replace(quirks, without_tools=remedies)
    if quirks.takes_tools:
        quirks = _with_tool_quirks(quirks, render)
    written = "\0".join([probe.source, *filter(None, prompts.values())])
    quirks = _with_control_tokens(quirks, probe, marks, written)

    # A control token is escaped anyway, and in a reply only the model's own marks are not.
    escaper = Escaper(quirks.reply_control_tokens)
    words = [*quirks.reasoning_marks, *_string_literals(probe.source)]
    unescaped = [word for word in words if escaper.escape(word) == word]
    tools = TOOLS if quirks.takes_tools else []

    def with_limits(remedies: Remedies, tools: list[Json]) -> Remedies:
        return replace(remedies, losses=remedies.losses + find_limits(render_once, tools))

    return replace(
        quirks,
        cut_words=find_cut_words(render, tools, unescaped),
        without_tools=with_limits(quirks.without_tools, []),
        with_tools=with_limits(quirks.with_tools, tools),
    )


def _with_tool_quirks(
    quirks: TemplateQuirks, render: Callable[[list[Json], Messages], str | None]
) -> TemplateQuirks:
    """Learns what the template does when it is given tools."""

    def render_or_lose(messages: Messages, tools: list[Json] = _MARKED_TOOLS) -> str | None:
        """A prompt without the tools counts as one that has lost everything."""
        prompt = render(tools, messages)
        return prompt and (prompt if all(m in prompt for m in _TOOL_MARKERS) else "")

    remedies = find_remedies(partial(render, _MARKED_TOOLS), quirks.call_format, takes_calls=True)
    keeping_tools = find_remedies(render_or_lose, quirks.call_format, takes_calls=True)
    is_hidden = "" in (render_or_lose(sample(shape)) for shape in ("u", "su", "uau", "ucr"))
    is_hidden |= render_or_lose([_ASK], _MANY_TOOLS) == ""
    if is_hidden or len(keeping_tools.losses) > len(remedies.losses):
        return replace(quirks, with_tools=remedies, shows_tools=False)
    fitter = ToolFitter(lambda tool: render([tool], [_ASK]))
    tools = template_tools([Tool("probe", "", schema) for schema in SCHEMAS])
    rewrites = any(fitter.fit(tool) is not tool for tool in tools)
    return replace(quirks, with_tools=keeping_tools, rewrites_schemas=rewrites)


def _call_format(dialect: Dialect) -> CallFormat:
    syntax, argument, comma = dialect.syntax, "", ""
    if isinstance(notation := syntax.notation, Tags):
        argument = notation.argument
    elif isinstance(notation, Literals):
        value = "VALUE".join([notation.raw_quote] * 2) if notation.raw_quote else "JSON"
        argument, comma = f"KEY{notation.assign}{value}", notation.comma
    between = syntax.separator or ""
    if syntax.wraps_each or syntax.separator is None:
        between = syntax.closer + between + syntax.opener
    return CallFormat(syntax.call, syntax.opener, between, syntax.closer, argument, comma)


def _string_literals(source: str) -> list[str]:
    with suppress(jinja2.TemplateSyntaxError):
        tokens = jinja2.Environment().lexer.tokenize(source)
        return [token.value for token in tokens if token.type == "string"]
    return []


def _with_control_tokens(
    quirks: TemplateQuirks, probe: DialectProbe, marks: ReplyMarks, written: str
) -> TemplateQuirks:
    """Sorts out the added tokens that a client's text must not be read as."""
    is_special, turn_marks = probe.added_tokens, marks.turn_marks
    widest = ReplySpec([TOOL], dialect=marks.dialect, turn_marks=turn_marks, reasoning="possible")
    in_replies = widest.mark_text + marks.declared_mark_text
    layout = "\0".join(turn_marks.layout if turn_marks else ())
    # Other added tokens, such as Gemma's <table>, are words that the model knows.
    control = [t for t in is_special if is_special[t] or t in written or t in in_replies]
    parting = [t for t in control if t in written and t not in in_replies]
    return replace(
        quirks,
        control_tokens=tuple(control),
        # Earlier replies hold the model's own marks, like </think>, which templates look for.
        reply_control_tokens=tuple(
            t for t in control if is_special[t] or t in layout or t not in in_replies
        ),
        turn_tokens=tuple(parting) if any(t in probe.start_of_turn for t in parting) else (),
    )
