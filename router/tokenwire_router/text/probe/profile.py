"""A model's profile: all that is learnt about it when it loads, as plain data."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from transformers import PreTrainedTokenizerFast

from tokenwire_router.errors import quoted
from tokenwire_router.text.probe.dialect import DialectProbe
from tokenwire_router.text.probe.images import with_image_quirks
from tokenwire_router.text.probe.quirks import find_quirks
from tokenwire_router.text.probe.turn_marks import TurnProbe, UnreadableReplies
from tokenwire_router.text.prompt.jinja import TemplateRunner
from tokenwire_router.text.prompt.messages import Messages
from tokenwire_router.text.prompt.quirks import TemplateQuirks
from tokenwire_router.text.reply.dialects.response_template import ResponseTemplate
from tokenwire_router.text.reply.dialects.table import DIALECTS
from tokenwire_router.text.reply.marks import ReplyMarks
from tokenwire_router.typedefs import Json

log = logging.getLogger(__name__)

_UNREADABLE = (
    "Its chat template lays out a reply in a way that the router cannot read back, so reasoning "
    "or layout would end up in the content. See --tool-format and --chat-template."
)


@dataclass(frozen=True)
class ModelProfile:
    """How a model's prompts have to be written, and how its replies are to be read."""

    has_template: bool
    quirks: TemplateQuirks
    marks: ReplyMarks

    @property
    def dialect_name(self) -> str | None:
        """What reads the model's tool calls, or None if tools are refused."""
        return self.marks.dialect_name if self.quirks.takes_tools else None

    @property
    def warning(self) -> str | None:
        """What an operator should know before a client is refused."""
        if self.marks.why_no_chat:
            return f"Chat will be refused, and completions served. {self.marks.why_no_chat}"
        if self.quirks.takes_tools and not self.marks.dialect_name:
            return f"Tools will be refused. {self.marks.why_no_dialect}"
        if self.quirks.image_placeholder and not self.quirks.image_roles:
            return "Chats will be read as text alone, since the chat template shows no image."
        return None


def probe_model(
    tokenizer: PreTrainedTokenizerFast,
    runner: TemplateRunner,
    tool_format: str,
    placeholder: str = "",
) -> ModelProfile:
    """Tries a model's chat template out. `tool_format` names a dialect, or is "auto".

    `placeholder` is the token that stands for an image, if the model's workers take those.
    """

    def render(messages: Messages, tools: Sequence[Json], variables: Json) -> str | None:
        return runner.run_trial(messages, tools, {"add_generation_prompt": True, **variables})

    templates = tokenizer.chat_template or ""
    source = templates if isinstance(templates, str) else "".join(templates.values())
    added = {token.content: token.special for token in tokenizer.added_tokens_decoder.values()}
    probe = DialectProbe(render, source, added)
    marks = _find_marks(tokenizer, probe, tool_format)
    quirks = find_quirks(probe, marks)
    if placeholder:
        quirks = with_image_quirks(quirks, render, placeholder)
    return ModelProfile(bool(source), quirks, marks)


def _find_marks(
    tokenizer: PreTrainedTokenizerFast, probe: DialectProbe, tool_format: str
) -> ReplyMarks:
    """Chooses between a row of the table, the template's marks and a `response_template`."""
    # Its patterns escape the marks.
    declared = json.dumps(tokenizer.response_template or "", ensure_ascii=False).replace("\\", "")
    is_named = tool_format != "auto"
    dialect = DIALECTS.get(tool_format) if is_named else probe.choose()
    own = None if is_named else _load_response_template(tokenizer)
    is_proven = is_named or probe.confirms(dialect)
    turn_marks, why_no_chat = probe.find_turn_marks(dialect), ""
    if not (is_proven and dialect and dialect.turn_marks):
        turns = TurnProbe(probe, str(tokenizer.eos_token or ""))
        try:
            turn_marks = turns.find(turn_marks, has_row=is_proven)
        except UnreadableReplies:
            why_no_chat = "" if own or (is_named and dialect) else _UNREADABLE
        else:
            if own and turns.shows_marked_thought and not turns.is_read_by(own):
                own = None
    if is_named:
        refusal = f"The router knows no --tool-format {quoted(tool_format)}."
        return ReplyMarks(dialect, turn_marks, None, declared, refusal, why_no_chat)

    if own and dialect and is_proven:
        # A row that reads the same replies is better: it streams them, and notices damage.
        reads_thought = not own.thought or bool(turn_marks and turn_marks.closer in declared)
        reads_alike = reads_thought and own.implicit == "content" and probe.is_read_by(own)
        own = None if dialect.turn_marks or reads_alike else own
    elif own and own.reads_calls:
        dialect = probe.imitate() or dialect  # for grammars, which need literal marks
    turn_marks = (own and own.turn_marks) or turn_marks
    return ReplyMarks(dialect, turn_marks, own, declared, why_no_chat=why_no_chat)


def _load_response_template(tokenizer: PreTrainedTokenizerFast) -> ResponseTemplate | None:
    try:
        return ResponseTemplate(tokenizer, spec) if (spec := tokenizer.response_template) else None
    except ValueError as error:
        log.warning("A model's response template is invalid, and is not used: %s", error)
        return None
