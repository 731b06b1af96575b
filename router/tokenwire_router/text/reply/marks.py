"""The marks in one model's replies, and which of them a given prompt leaves it to write."""

from dataclasses import dataclass, replace

from tokenwire_router.conversation import Conversation, Turn
from tokenwire_router.errors import unsupported_because
from tokenwire_router.text.reply.dialects.fences import find_open_fence
from tokenwire_router.text.reply.dialects.reader import ReasoningState
from tokenwire_router.text.reply.dialects.response_template import ResponseTemplate
from tokenwire_router.text.reply.dialects.syntax import Dialect, TurnMarks
from tokenwire_router.text.reply.dialects.table import DIALECTS
from tokenwire_router.text.reply.parser import ReplyParser
from tokenwire_router.text.reply.spec import PLAIN_TEXT, ReplySpec

# A grammar can make any model write its calls as bare JSON objects.
_LAST_RESORT = DIALECTS["llama3"]


@dataclass(frozen=True)
class ReplyMarks:
    """How a model marks its tool calls and its reasoning, as the probe found it out."""

    dialect: Dialect | None
    turn_marks: TurnMarks | None
    response_template: ResponseTemplate | None  # the model's own, if that reads its replies
    declared_mark_text: str  # holds the marks that its response template names, used or not
    why_no_dialect: str = "The format of this model's tool calls is unknown. See --tool-format."
    why_no_chat: str = ""  # if its replies cannot be told from their layout

    @property
    def dialect_name(self) -> str | None:
        """What reads the model's calls, if anything does."""
        if self.response_template and self.response_template.reads_calls:
            return "response_template"
        return self.dialect.name if self.dialect else None

    def reply_spec(
        self, conversation: Conversation, prompt: str, start_of_turn: int, streams_calls: bool
    ) -> ReplySpec:
        """How to read the reply to `prompt`, whose end, from `start_of_turn`, is the model's."""
        tools, is_constrained = conversation.callable_tools, conversation.is_constrained
        if tools and not (self.dialect_name or is_constrained):
            raise unsupported_because(self.why_no_dialect, "tools")
        marks, own = self.turn_marks, self.response_template
        if not (tools or is_constrained or marks or own):
            return PLAIN_TEXT
        choice = conversation.tool_choice
        spec = ReplySpec(
            tools,
            allows_parallel_calls=choice.allows_parallel_calls and not choice.name,
            is_constrained=is_constrained,
            has_text_grammar=bool(conversation.grammar),
            streams_calls=streams_calls,
            dialect=self.dialect or _LAST_RESORT,
            turn_marks=marks,
            reasoning=find_reasoning_state(marks, prompt, start_of_turn) if marks else "off",
        )
        if own and not is_constrained and (own.reads_calls or not tools):
            return replace(spec, response_template=own, start_of_reply=own.start_of_reply(prompt))
        if spec.reasoning in ("off", "possible"):
            in_call = _inside_a_call(spec, prompt[start_of_turn:])
            return in_call or _inside_a_fence(spec, conversation) or spec
        return spec


def find_reasoning_state(marks: TurnMarks, prompt: str, start_of_turn: int) -> ReasoningState:
    """Whether the prompt has opened the model's reasoning, closed it, or left it the choice."""
    if not marks.opener:
        return "off"
    opener, before = marks.opener.strip(), prompt[max(0, start_of_turn - 64) : start_of_turn]
    # Before the turn, only a mark at the very end counts: others may be a user's.
    last_mark = next((m for m in (opener, marks.closer) if before.rstrip().endswith(m)), "")
    turn = last_mark + prompt[start_of_turn:]
    opened_at, closed_at = turn.rfind(opener), turn.rfind(marks.closer)
    if opened_at > closed_at:
        return "begun" if turn[opened_at + len(opener) :].strip() else "opened"
    # A closing mark, or the answer's opening one, is also how a template turns reasoning off.
    is_closed = closed_at >= 0 or bool(marks.answer_opener and marks.answer_opener in turn)
    return "off" if is_closed and not marks.after_closer else "possible"


def _inside_a_call(spec: ReplySpec, turn: str) -> ReplySpec | None:
    """The spec for finishing a call, if the client has written the start of one in `turn`."""
    marked = (syntax.opening_mark for syntax in spec.syntaxes if not syntax.starts_with)
    if (start := max((turn.rfind(mark) for mark in marked), default=-1)) < 0:
        return None
    trial = ReplyParser(replace(spec, reasoning="off", streams_calls=False))
    trial.feed(turn[start:])
    if trial.sections.has_calls or trial.sections.num_damaged_calls:
        return None
    return replace(spec, reasoning="off", start_of_reply=turn[start:])


def _inside_a_fence(spec: ReplySpec, conversation: Conversation) -> ReplySpec | None:
    """The spec for going on in a code fence, if the client's prefill has left one open."""
    last, marks = conversation.turns[-1], spec.turn_marks
    is_prefill = conversation.continue_final_message and isinstance(last, Turn)
    if not (is_prefill and spec.syntaxes) or spec.is_constrained:
        return None
    text = "\n".join(part for part in last.parts if isinstance(part, str))
    fence = find_open_fence(text.rpartition(marks.closer)[2] if marks and marks.closer else text)
    return replace(spec, reasoning="off", start_of_reply=fence) if fence else None
