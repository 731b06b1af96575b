"""Finds the marks around a model's reasoning and answer, in the turns that its template writes.

Marks count only if the reply parser, given them, reads those turns back exactly.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, product, takewhile

from tokenwire_router.text.probe.dialect import DialectProbe
from tokenwire_router.text.probe.samples import TOOLS, answer, calling, user
from tokenwire_router.text.prompt.reshape import with_call_ids, with_reasoning_as
from tokenwire_router.text.reply.dialects.response_template import ResponseTemplate
from tokenwire_router.text.reply.dialects.syntax import TurnMarks
from tokenwire_router.text.reply.marks import find_reasoning_state
from tokenwire_router.text.reply.parser import ReplyParser
from tokenwire_router.text.reply.sections import CONTENT, REASONING, Section
from tokenwire_router.text.reply.spec import ReplySpec
from tokenwire_router.typedefs import Json

# In a rendering, one character stands for each of the two texts.
THOUGHT, ANSWER = "\x01", "\x02"
_ANSWERING = answer('A "B"')  # the quotes show whether a template escapes the content
_FIELD = re.compile(r"""[.'"](\w*(?:think|thought|reason|analysis|plan)\w*)""")
_PRINTED_PART = re.compile(r"""['"]thinking['"]:""")
_TAG = r"<[^<>\n\x01\x02]{1,40}>|\[[^\[\]\n\x01\x02]{1,40}\]"
_LITERAL_MARK = re.compile(r"""(?<=['"])[^\w\s'"\\][^'"\n]{2,40}(?=['"])""")
_STOCK_TOKEN = re.compile(r"\W+(?:\w+_)?(?:sep|cls|bos|extra_\w+)\W+", re.IGNORECASE)
_MOST_WORDS_AFTER_ANSWER = 10
_TO_CLOSER = ((r"^([<\[]\|?)", r"\1/"), ("START|BEGIN", "END"), ("start|begin", "end"))


class UnreadableReplies(Exception):
    """No marks were found by which the template's own turns read back."""


class TurnProbe:
    """Has a template write an assistant's turn with and without reasoning, and compares them.

    Every rendering here is what follows the user's question.
    """

    def __init__(self, probe: DialectProbe, end_token: str) -> None:
        self._probe = probe
        self._end_token = end_token
        self._setting, self._thinking = self._show_thought(_ANSWERING)
        settings: list[Json] = [{}, self._setting]
        self._prompts = [self._render([], setting) for setting in settings]
        self._answers = [self._render([_ANSWERING], setting) for setting in settings]
        self._earlier = self._render([_ANSWERING, user("R")], self._setting)
        shown = "".join([self._thinking, *self._prompts, *self._answers])
        self._tokens = [t for t in probe.added_tokens if t in shown and re.search(r"[^\w\s]", t)]
        longest_first = sorted(self._tokens, key=len, reverse=True)
        self._mark = re.compile("|".join([*map(re.escape, longest_first), _TAG]))
        self._unit = re.compile(rf"{self._mark.pattern}|\w+|\S")
        self._prompts = list(map(self._without_reminder, self._prompts, self._answers))

    @property
    def shows_marked_thought(self) -> bool:
        """Whether the template shows reasoning, and in more than parentheses, which prose has."""
        return bool(self._thinking) and f"({THOUGHT})" not in self._thinking

    def find(self, known: TurnMarks | None, has_row: bool) -> TurnMarks | None:
        """The model's marks, or None for a plain model. `known` are the likeliest in the table."""
        is_aside = self._thinking and not self.shows_marked_thought
        if not self._has_turns() or (is_aside and (known or has_row)):
            return known
        for marks in self._candidates(known):
            if self._reads_back(marks):
                return marks or known
        raise UnreadableReplies

    def is_read_by(self, template: ResponseTemplate) -> bool:
        """Whether a model's response template tells the template's reasoning from its answer."""
        reply = self._after(self._thinking, self._header(TurnMarks("", "")))
        spec = ReplySpec(response_template=template)
        starts = (template.start_of_reply(prompt) for prompt in self._prompts)
        return any(
            _read(replace(spec, start_of_reply=start), reply)[0] == THOUGHT for start in starts
        )

    def _without_reminder(self, prompt: str, turn: str) -> str:
        """A generation prompt without any words that the template adds to a last question."""
        ends = (prompt[mark.start() :] for mark in list(self._mark.finditer(prompt))[-16:])
        return max([prompt, *ends], key=lambda end: len(self._common(end, turn)))

    def _has_turns(self) -> bool:
        """Whether an answer is shown after a generation prompt, or after marks of any kind."""
        prompt, turn = self._prompts[0], self._answers[0]
        header = self._common(prompt, turn)
        if ANSWER not in turn and "probe-A" not in turn:
            return False
        # A guard or a judge quotes the conversation, and then sets the model its task.
        if len(self._mark.sub("", turn.partition(ANSWER)[2]).split()) > _MOST_WORDS_AFTER_ANSWER:
            return False
        departure = self._after(prompt, header).strip()
        return not departure or bool(self._mark.search(prompt + turn))

    def _candidates(self, known: TurnMarks | None) -> Iterator[TurnMarks | None]:
        thinking = self._thinking or self._show_thought(calling("1"))[1]
        if known and not (thinking and known.closer not in thinking):
            yield from (known, self._with_layout(known))
        if thinking and (shown := self._around_thought(thinking)):
            yield self._with_layout(shown)
        if not self._thinking:
            if known:
                yield self._with_layout(known)
            yield from map(self._with_layout, self._guess_pairs())
            yield from (None, self._with_layout(TurnMarks("", "")))

    def _around_thought(self, turn: str) -> TurnMarks | None:
        """The marks that open and close the reasoning in `turn`."""
        before, _, after = turn.partition(THOUGHT)
        closer = next(iter(self._split(after.partition(ANSWER)[0])), "")
        opener = self._after(before, self._header(TurnMarks("", ""), turn)).lstrip()
        if not opener:  # the generation prompt ends with it
            starts = reversed([mark.start() for mark in self._mark.finditer(before)])
            opener = next((before[n:] for n in starts if before[n:].strip() not in after), "")
        return TurnMarks(opener, closer) if opener and closer else None

    def _guess_pairs(self) -> Iterator[TurnMarks]:
        """Pairs of marks of which a prompt writes the first, or that are cut from earlier turns."""
        probe, prompt = self._probe, self._prompts[0]
        prompts = [self._render([], setting).rstrip() for setting in probe.switches.settings()]
        last = dict.fromkeys(mark for each in prompts for mark in self._mark.findall(each)[-2:])
        for opener, (old, new) in product(last, _TO_CLOSER):
            closer = re.sub(old, new, opener)
            is_known = closer != opener and (closer in probe.source or closer in probe.added_tokens)
            if is_known and any(p.removesuffix(closer).rstrip().endswith(opener) for p in prompts):
                yield TurnMarks(opener, closer)
        departure = self._after(prompt, self._common(prompt, self._answers[0])).strip()
        for closer in dict.fromkeys(_LITERAL_MARK.findall(probe.source)):
            said = answer("A") | {"content": f"probe-T{closer}probe-A"}
            turn = self._render([said, user("R")], {})
            opener = closer.replace("/", "", 1) if "/" in closer else departure
            if opener and "probe-A" in turn and THOUGHT not in turn:
                yield TurnMarks(opener, closer)

    def _with_layout(self, marks: TurnMarks) -> TurnMarks:
        """Adds to the marks of the reasoning all else that stands around the answer."""
        header, opener, closer = self._header(marks), marks.opener.strip(), marks.closer
        leads = [self._after(turn, header).partition(ANSWER)[0] for turn in self._answers]
        may_skip_opener = bool(closer) and any(lead.lstrip().startswith(closer) for lead in leads)
        leads = [_between(self._thinking, THOUGHT, ANSWER), *leads]
        restart = ""
        if closer:
            rest = leads[0].partition(closer)[2].lstrip()
            units = [self._unit.findall(rest[: unit.end()]) for unit in self._unit.finditer(rest)]
            count = max((len(some) for some in units if header[-len(some) :] == some), default=0)
            restart = rest.removesuffix(self._after(rest, header[len(header) - count :]))
            leads = [lead.replace(opener, "", 1).split(closer, 1)[-1] for lead in leads]
        leads = [lead.strip().removeprefix(restart).strip() for lead in leads]
        lead, ending = next(filter(None, leads), ""), self._ending(closer)
        openers, closers = self._split(lead), self._split(ending)
        marks = replace(marks, after_closer=restart, may_skip_opener=may_skip_opener)
        if self._are_tokens(openers):
            sole = lead if len(openers) == 1 else ""  # several may be spaced in another way
            others = {piece for each in leads for piece in self._split(each)} - {sole}
            marks = replace(marks, answer_opener=sole, other_layout=tuple(sorted(others)))
        else:
            marks = replace(marks, prefix=lead)
        if not self._are_tokens(closers):
            return replace(marks, suffix=ending)
        first, *more = closers or [""]
        return replace(marks, answer_closer=first, other_layout=(*marks.other_layout, *more))

    def _reads_back(self, marks: TurnMarks | None) -> bool:
        header = self._header(marks or TurnMarks("", ""))
        opener = marks.opener.strip() if marks else ""
        spec = ReplySpec(turn_marks=marks, reasoning="possible" if opener else "off")
        # Some templates take a last answer for the start of the reasoning, to be continued.
        answers = [self._earlier if _is_in_thought(t, marks) else t for t in self._answers]
        readings = [(spec, turn, header) for turn in filter(None, [self._thinking, *answers])]
        for prompt, turn in zip(self._prompts, answers, strict=True):
            # A reply's turn begins at the last token that is none of its marks.
            places = (prompt.rfind(t) for t in self._tokens if t not in spec.mark_text)
            start = n if (n := max(places, default=-1)) >= 0 else len(prompt)
            state = find_reasoning_state(marks, prompt, start) if marks else "off"
            units = self._unit.findall(prompt)
            follows = [t for t in (self._thinking, turn) if t and self._common(prompt, t) == units]
            readings += [(replace(spec, reasoning=state), each, units) for each in follows]
            is_explained = state != spec.reasoning or (opener and opener in prompt)
            if not (follows or is_explained) and self._opens_section(prompt, turn):
                return False
        ending = self._ending(marks.closer if marks else "")
        for how, turn, before in readings:
            reply = self._after(turn, before).partition(ANSWER)[0] + ANSWER + ending
            for token in self._tokens:  # the decoder drops these
                if self._probe.added_tokens[token] and token not in how.mark_text:
                    reply = reply.replace(token, "")
            if ANSWER not in turn or _read(how, reply) != (THOUGHT * (THOUGHT in turn), ANSWER):
                return False
        return True

    def _opens_section(self, prompt: str, turn: str) -> bool:
        """Whether a generation prompt has a mark that the turn lacks, other than a mere cue."""
        added = self._mark.findall(self._after(prompt, self._common(prompt, turn)))
        return not all(map(_STOCK_TOKEN.fullmatch, added))

    def _header(self, marks: TurnMarks, *more: str) -> list[str]:
        """What every turn and generation prompt begins with, up to the reasoning's opener."""
        texts = [*self._prompts, *filter(None, [self._thinking, *self._answers, *more])]
        header = self._common(*texts)
        opener = self._unit.findall(marks.opener)
        if opener and (
            at := [n for n in range(len(header)) if header[n:][: len(opener)] == opener]
        ):
            return header[: at[-1]]
        # A mark such as <|open|>think<|sep|> is not cut after its first token.
        rests = [self._after(text, header) for text in texts]
        return header[:-1] if all(rest[:1].isalnum() for rest in rests) else header

    def _ending(self, closer: str) -> str:
        """What the model writes after its answer and before its end token."""
        ending, prompt = self._answers[-1].partition(ANSWER)[2], self._prompts[-1].strip()
        later = _between(self._earlier, ANSWER, "probe-R")
        if not ending.strip() and self._end_token and self._end_token in later:
            ending = later  # the template leaves a last turn open
        if self._end_token and self._end_token in ending:
            ending = ending.partition(self._end_token)[0]
        elif prompt == self._render([], self._setting | {"add_generation_prompt": False}).strip():
            ending = ending.rstrip().removesuffix(prompt)  # it writes that whether asked or not
        elif (last := self._split(ending)[-1:]) and last[0] in set(self._tokens) - {closer}:
            ending = ending.rpartition(last[0])[0]  # an end token besides the usual one
        specials = (p for p in self._split(ending) if self._probe.added_tokens.get(p))
        if end := next((piece for piece in specials if piece != closer), None):
            ending = ending.partition(end)[0]
        return ending.strip()

    def _show_thought(self, message: Json) -> tuple[Json, str]:
        """A setting under which the template shows the reasoning of `message`, and that turn."""
        turn = with_call_ids([message | {"reasoning_content": "probe-T"}], "nine characters")
        named = list(dict.fromkeys(_FIELD.findall(self._probe.source)))[:16]
        for setting in self._probe.switches.settings():
            for field in ("reasoning_content", *named, "part"):
                text = self._render(with_reasoning_as(field, turn), setting)
                if THOUGHT in text and not _PRINTED_PART.search(text):
                    return setting, text
        return {}, ""

    def _render(self, turns: list[Json], setting: Json) -> str:
        tools = TOOLS if any("tool_calls" in turn for turn in turns) else ()
        variables = {"add_generation_prompt": not turns} | setting
        text = self._probe.render([user("Q"), *turns], tools, variables) or ""
        text = text.rpartition("probe-Q")[2].removeprefix(self._end_token)
        return text.replace("probe-T", THOUGHT).replace(_ANSWERING["content"], ANSWER)

    def _common(self, *texts: str) -> list[str]:
        """The marks, words and signs with which all of `texts` begin, however they are spaced."""
        places = zip(*map(self._unit.findall, texts), strict=False)
        return [units[0] for units in takewhile(lambda units: len(set(units)) == 1, places)]

    def _after(self, text: str, start: list[str]) -> str:
        ends = [0, *(unit.end() for unit in self._unit.finditer(text))]
        return text[ends[min(len(start), len(ends) - 1)] :]

    def _split(self, text: str) -> list[str]:
        """Cuts layout into marks: where one tag or token follows another, and at line breaks."""
        cuts = [a.end() for a, b in pairwise(self._mark.finditer(text)) if a.end() == b.start()]
        pieces = (text[start:end] for start, end in pairwise([0, *cuts, len(text)]))
        return [line.strip() for piece in pieces for line in piece.split("\n") if line.strip()]

    def _are_tokens(self, pieces: list[str]) -> bool:
        return all(any(token in piece for token in self._tokens) for piece in pieces)


def _is_in_thought(turn: str, marks: TurnMarks | None) -> bool:
    return bool(
        marks and marks.opener and re.search(rf"{re.escape(marks.opener.strip())}\s*{ANSWER}", turn)
    )


def _between(text: str, start: str, end: str) -> str:
    return text.partition(start)[2].partition(end)[0]


def _read(spec: ReplySpec, reply: str) -> tuple[str, str]:
    """The reasoning and the content that `spec` finds in `reply`."""
    section, texts = CONTENT, {REASONING: "", CONTENT: ""}
    for event in ReplyParser(spec).finish(reply):
        if isinstance(event, Section):
            section = event
        else:
            texts[section] = texts.get(section, "") + event
    return texts[REASONING].strip(), texts[CONTENT].strip()
