"""Reads the output of a model that describes its own format in a `response_template`.

The template's marks are found here, as the text comes. transformers parses each call once it is
whole, since it raises on a malformed one, and loses text when it does.
"""

import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from transformers import PreTrainedTokenizerFast

from tokenwire_router.text.reply.decoder import BREAK, MarkTokens
from tokenwire_router.text.reply.dialects import json_arguments
from tokenwire_router.text.reply.dialects.fences import FENCE_MARKS, Fences
from tokenwire_router.text.reply.dialects.pending_call import Damaged, PendingCall
from tokenwire_router.text.reply.dialects.scanner import (
    MarkPattern,
    Match,
    Reading,
    Scanner,
    any_of,
    discard,
)
from tokenwire_router.text.reply.dialects.schemas import Parameters
from tokenwire_router.text.reply.dialects.syntax import TurnMarks
from tokenwire_router.text.reply.dialects.thought import Thought
from tokenwire_router.text.reply.sections import CONTENT, REASONING, SectionBuilder
from tokenwire_router.typedefs import Json

_CALLS = "tool_calls"
_SECTION_OF_FIELD = {
    "content": CONTENT,
    "reasoning_content": REASONING,
    "reasoning": REASONING,
    "thinking": REASONING,
}


class ResponseTemplate:
    """A model's `response_template`, compiled to the marks that open and close each field."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast, spec: Json) -> None:
        """Raises ValueError if `spec` is not a valid template."""
        tokenizer.get_response_parser(spec, prefix="")
        self._tokenizer = tokenizer
        fields: dict[str, Json] = spec["fields"]
        self._anchor = _marks_of(_delimiter(spec, "start_anchor")).pattern
        self.reads_calls = _CALLS in fields
        self.implicit = next((n for n, f in fields.items() if not _delimiter(f, "open")), "content")
        self.closers = {name: _marks_of(_delimiter(f, "close")) for name, f in fields.items()}
        self.thought = next(
            (fields[n] for n in fields if _SECTION_OF_FIELD.get(n) is REASONING), {}
        )
        self.openers = {n: _marks_of(o) for n, f in fields.items() if (o := _delimiter(f, "open"))}

        ending = _delimiter(fields.get(self.implicit, {}), "close")
        openers = {name: _delimiter(field, "open") for name, field in fields.items()}
        self.outer_marks = _marks_of(*openers.values(), ending)
        self.outer_marks_without_calls = _marks_of(*(openers | {_CALLS: None}).values(), ending)
        self.outer_marks_and_fences = _marks_of(*openers.values(), ending, list(FENCE_MARKS))
        self.mark_text = _spell_out(fields, [self.outer_marks, *self.closers.values()], tokenizer)
        self.call_opener = self.openers.get(_CALLS, MarkPattern.of())
        self.call_opener_text = _spell_out(openers.get(_CALLS), [self.call_opener], tokenizer)

        calls = fields.get(_CALLS, {})
        self._call_spec = spec | {"defaults": {}, "fields": {_CALLS: calls}}
        self.shows_its_end = calls.get("content") in ("json", "python-call-list")
        quotes = calls.get("content_args", {}).get("string_delims", [('"', '"')])
        self.quotes = (
            {a: MarkPattern.of(b) for a, b in quotes} if calls.get("content") == "json" else {}
        )
        self.call_marks = _marks_of(_delimiter(calls, "close"), list(self.quotes))

    @property
    def turn_marks(self) -> TurnMarks | None:
        """The marks of its reasoning, if they are literal, so that a grammar can name them."""
        marks = [self.thought.get(key) for key in ("open", "close")]
        opener, closer = (mark[0] if isinstance(mark, list) else mark for mark in marks)
        return TurnMarks(opener, closer) if opener and closer else None

    def start_of_reply(self, prompt: str) -> str:
        """What the chat template has written of the reply, such as an opening think tag."""
        start = max((anchor.end() for anchor in self._anchor.finditer(prompt)), default=len(prompt))
        return prompt[start:]

    def opens_reasoning(self, start_of_reply: str) -> bool:
        openers = (o for n, o in self.openers.items() if _SECTION_OF_FIELD.get(n) is REASONING)
        return any(opener.pattern.search(start_of_reply) for opener in openers)

    def parse_calls(self, text: str, tools: Mapping[str, Parameters]) -> list[tuple[str, str]]:
        """The name and the JSON arguments of each call in `text`. It may raise `Damaged`."""
        try:
            values = self._parse(text, [])
            # transformers knows few ways to name a type, so it is given each in the plainest.
            used = [
                _plain_tool(v["name"], tools[v["name"]], v) for v in values if v["name"] in tools
            ]
            values = self._parse(text, used)
        except Exception as error:  # what it raises depends on the template
            raise Damaged from error
        calls = []
        for value in values:
            call = PendingCall(tools, False, None)
            call.begin(value["name"])
            call.write_object(value.get("arguments", value.get("parameters")))
            calls.append((call.name, call.checked_arguments()))
        return calls

    def _parse(self, text: str, tools: list[Any]) -> list[Json]:
        message: Any = self._tokenizer.parse_response(text, self._call_spec, prefix="", tools=tools)
        values = [v for value in _as_list(message[_CALLS]) for v in _as_list(value)]
        return [value.get("function", value) for value in values]


class TemplateReader:
    """Reads a reply into sections, by the fields of a response template."""

    def __init__(
        self,
        sections: SectionBuilder,
        template: ResponseTemplate,
        tools: Mapping[str, Parameters],
        tokens: MarkTokens,
    ) -> None:
        self.end_token = ""  # the text of the token that ended the reply
        self._sections = sections
        self._template = template
        self._tools = tools
        is_quotable = bool(tools) and not tokens.are_in(template.call_opener_text)
        self._follows_fences = is_quotable and not any(m in template.mark_text for m in FENCE_MARKS)

    def read(self, scanner: Scanner) -> Reading[None]:
        template, sections = self._template, self._sections
        if template.implicit == _CALLS and self._tools:
            yield from self._read_calls(scanner, None)
        marks = template.outer_marks if self._tools else template.outer_marks_without_calls
        section, fences = _SECTION_OF_FIELD.get(template.implicit, CONTENT), Fences(sections)
        if self._follows_fences and section is CONTENT:
            marks = template.outer_marks_and_fences
        write, is_call = partial(sections.write, section), partial(_begins, template.call_opener)
        while not sections.is_closed and (found := (yield from scanner.until(marks, write))):
            name = next((n for n, o in template.openers.items() if _begins(o, found)), None)
            if not found[0] and _begins(template.closers.get(name or "", marks), found):
                marks = MarkPattern.of()  # a section of no length would be found for ever
            elif name == _CALLS:
                if not (yield from fences.read_quotation(scanner, marks, is_call, self._try_calls)):
                    yield from self._read_calls(scanner, found)
            elif name:
                scanner.skip(found)
                yield from self._read_field(scanner, name)
            elif found[0] in FENCE_MARKS and self._follows_fences:
                yield from fences.read_mark(scanner, found)
            else:
                scanner.skip(found)

    def _read_field(self, scanner: Scanner, name: str) -> Reading[None]:
        template, section = self._template, _SECTION_OF_FIELD.get(name)
        if section is REASONING:
            self._sections.mark()
            thought = Thought(self._sections, self._tools, template.call_opener, self._try_calls)
            yield from thought.read(scanner, template.closers[name])
            return
        write = partial(self._sections.write, section) if section else discard
        if closer := (yield from scanner.until(template.closers[name], write)):
            scanner.skip(closer)

    def _read_calls(self, scanner: Scanner, opener: Match | None) -> Reading[None]:
        scanner.keep()
        try:
            for call in (yield from self._try_calls(scanner, opener)):
                self._sections.write_call(*call)
            scanner.forget()
        except Damaged:
            self._sections.num_damaged_calls += 1
            self._sections.write(CONTENT, scanner.take_kept())

    def _try_calls(self, scanner: Scanner, opener: Match | None) -> Reading[list[tuple[str, str]]]:
        template = self._template
        closer = template.closers.get(_CALLS, MarkPattern.of()).pattern
        pieces = [scanner.skip(opener)] if opener else []
        while found := (yield from scanner.until(template.call_marks, pieces.append)):
            pieces.append(mark := scanner.skip(found))
            if mark not in template.quotes:
                break
            string: list[str] = []
            if mark == '"':
                yield from json_arguments.copy_string(scanner, string.append)
            elif end := (yield from scanner.until(template.quotes[mark], string.append)):
                string.append(scanner.skip(end))
            pieces.append(closer.sub(_hide, "".join(string)))
        text = "".join(pieces)
        ending = "" if found else self._missing_closer(text, scanner.is_cut)
        return template.parse_calls(text + ending, self._tools)

    def _missing_closer(self, text: str, is_cut: bool) -> str:
        """What to add to a call that ended with no closing mark. Raises `Damaged` if it was cut.

        The end token may be the closer. Otherwise only a call that shows its own end is whole.
        """
        closer = self._template.closers[_CALLS]
        if not is_cut:
            if closer.pattern.pattern == any_of() or closer.pattern.search(text):
                return ""
            if closer.pattern.search(text + self.end_token):
                return self.end_token
        if self._template.shows_its_end:
            return ""
        raise Damaged


def _delimiter(field: Json, key: str) -> list[str] | str | None:
    """The opening or closing mark of a field: a list of literals, or a pattern."""
    return _as_list(field[key]) if key in field else field.get(f"{key}_pattern")


def _marks_of(*delimiters: list[str] | str | None) -> MarkPattern:
    literals = [text for d in delimiters if isinstance(d, list) for text in d]
    literals.sort(key=len, reverse=True)
    patterns = [f"(?:{d})" for d in delimiters if isinstance(d, str)]
    if patterns or any(a != b and a.startswith(b) for a in literals for b in literals):
        return MarkPattern("|".join([*patterns, *map(re.escape, literals)]))
    return MarkPattern.of(*literals)


def _spell_out(part: Any, marks: list[MarkPattern], tokenizer: PreTrainedTokenizerFast) -> str:
    """A text that holds the added tokens which `part` of a template names, or `marks` match."""
    added = tokenizer.get_added_vocab()
    matched = [text for text in added if any(mark.pattern.fullmatch(text) for mark in marks)]
    return "\0".join([json.dumps(part, ensure_ascii=False).replace("\\", ""), *matched])


def _begins(marks: MarkPattern, found: Match) -> bool:
    match = marks.pattern.match(found.string, found.start(), found.endpos)
    return bool(match and match.end() == found.end())


def _hide(closer: Match) -> str:
    """Hides a closing mark from transformers, which would find it inside a string."""
    return closer[0] and closer[0][0] + BREAK + closer[0][1:]


def _plain_tool(name: str, parameters: Parameters, call: Json) -> Json:
    keys = arguments if isinstance(arguments := call.get("arguments"), dict) else ()
    described = {key: parameters.describe(key) for key in keys}
    properties = {key: {"type": sorted(p.types)} for key, p in described.items() if p}
    return {"function": {"name": name, "parameters": {"properties": properties}}}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
