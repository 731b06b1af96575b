"""How one model writes its replies, and where in one a prompt leaves it."""

import json
import logging
from dataclasses import replace

from transformers import PreTrainedTokenizerFast

from tokenwire_router.errors import quoted
from tokenwire_router.text.probe.dialect import Proof
from tokenwire_router.text.probe.quirks import TOOLS
from tokenwire_router.text.reply.dialects.reader import Thinking
from tokenwire_router.text.reply.dialects.response_template import ResponseTemplate
from tokenwire_router.text.reply.dialects.syntax import Dialect, TurnMarks
from tokenwire_router.text.reply.dialects.table import DIALECTS
from tokenwire_router.text.reply.spec import ReplyFormat, ReplyParser

log = logging.getLogger(__name__)

# Any model can be made to write calls as bare JSON objects.
_LAST_RESORT = DIALECTS["llama3"]


class ReplyStyle:
    def __init__(self, tokenizer: PreTrainedTokenizerFast, proof: Proof, tool_format: str) -> None:
        self.refusal = "The format of this model's tool calls is unknown. See --tool-format."
        self._own: ResponseTemplate | None = None
        own_spec = json.dumps(tokenizer.response_template or "", ensure_ascii=False)
        self._own_spelling = own_spec.replace("\\", "")  # its patterns escape the marks
        if tool_format == "auto":
            self.dialect = proof.choose()
            self._own = _load_response_template(tokenizer)
        else:
            self.dialect = _named(tool_format, proof)
            self.refusal = f"The router knows no --tool-format {quoted(tool_format)}."
        self._turn_marks = proof.find_turn_marks(self.dialect)
        if (own := self._own) and self._is_outdone(own, proof):
            self._own = None
        elif own:
            self._turn_marks = own.turn_marks or self._turn_marks
            if own.reads_calls and not (self.dialect and proof.best_of([self.dialect])):
                self.dialect = proof.imitate() or self.dialect  # for grammars, which need literals

    @property
    def name(self) -> str | None:
        """Of what reads the model's calls, if anything does."""
        if self._own and self._own.reads_calls:
            return "response_template"
        return self.dialect.name if self.dialect else None

    @property
    def has_marks(self) -> bool:
        """Whether a reply may be more than plain text, even with no tools."""
        return bool(self._turn_marks or self._own)

    @property
    def spelling(self) -> str:
        """A text that holds every mark which the model may write in a reply."""
        marks = self._turn_marks
        widest = ReplyFormat(TOOLS, dialect=self.dialect, turn_marks=marks, thinking="possible")
        return widest.spelling + self._own_spelling

    @property
    def layout_spelling(self) -> str:
        """A text that holds those of its marks which also part one message from the next."""
        return "\0".join(self._turn_marks.layout if self._turn_marks else ())

    def complete(self, reply: ReplyFormat, prompt: str, start: int) -> ReplyFormat:
        """From `start` on, the prompt is the model's own turn."""
        marks = self._turn_marks
        thinking = (
            _thinking(marks, prompt[max(0, start - 64) : start], prompt[start:]) if marks else "off"
        )
        dialect = self.dialect or _LAST_RESORT
        reply = replace(reply, dialect=dialect, turn_marks=marks, thinking=thinking)
        own = self._own
        if own and not reply.is_constrained and (own.reads_calls or not reply.tools):
            return replace(reply, template=own, start_of_reply=own.start_of_reply(prompt))
        if thinking in ("off", "possible"):
            return _inside_a_call(reply, prompt[start:]) or reply
        return reply

    def _is_outdone(self, own: ResponseTemplate, proof: Proof) -> bool:
        """A row that reads the same replies also streams them, and notices damage."""
        dialect, marks = self.dialect, self._turn_marks
        if not dialect or not proof.best_of([dialect]):
            return False
        if dialect.turn_marks:
            return True
        reads_thought = not own.thought or bool(marks and marks.closer in self._own_spelling)
        return reads_thought and own.implicit == "content" and proof.is_read_by(own)


def _named(tool_format: str, proof: Proof) -> Dialect | None:
    """Mistral's rows read each other's calls, and go by one name. Each writes them its own way."""
    if tool_format == "mistral" and (chosen := proof.choose()) and "mistral" in chosen.name:
        return chosen
    return DIALECTS.get(tool_format)


def _load_response_template(tokenizer: PreTrainedTokenizerFast) -> ResponseTemplate | None:
    try:
        return ResponseTemplate(tokenizer, spec) if (spec := tokenizer.response_template) else None
    except ValueError as error:
        log.warning("A model's response template is invalid, and is not used: %s", error)
        return None


def _thinking(marks: TurnMarks, before: str, turn: str) -> Thinking:
    """Before the turn, only a mark at the very end counts: others may be a user's."""
    opener, before = marks.opener.strip(), before.rstrip()
    turn = next((mark for mark in (opener, marks.closer) if before.endswith(mark)), "") + turn
    opened_at, closed_at = turn.rfind(opener), turn.rfind(marks.closer)
    if opened_at > closed_at:
        return "begun" if turn[opened_at + len(opener) :].strip() else "opened"
    # A closing mark is also how a template turns reasoning off.
    return "off" if closed_at >= 0 and not marks.after_closer else "possible"


def _inside_a_call(reply: ReplyFormat, continued: str) -> ReplyFormat | None:
    """A client may write the start of a call, for the model to finish."""
    marked = (s.opening_mark for s in reply.syntaxes if not s.starts_with)
    if (start := max((continued.rfind(mark) for mark in marked), default=-1)) < 0:
        return None
    trial = ReplyParser(replace(reply, thinking="off", streams_calls=False))
    trial.feed(continued[start:])
    if trial.writer.has_calls or trial.num_unread_calls:
        return None
    return replace(reply, thinking="off", start_of_reply=continued[start:])
