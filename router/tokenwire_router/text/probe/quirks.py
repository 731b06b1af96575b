"""Finds out, by trying it, which conversations a chat template cannot take as they are."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from tokenwire_router.text import conversation as reshape
from tokenwire_router.text.conversation import Messages, Render
from tokenwire_router.typedefs import Json

NAME = "probe_tool"
ARGUMENTS = {"count": 7, "tags": ["a", "b"], "text": "two words"}
_PROPERTIES = {
    "count": {"type": "integer", "description": "How many."},
    "tags": {"type": "array", "items": {"type": "string"}, "description": "Which."},
    "text": {"type": "string", "description": "What."},
}
_SCHEMA = {"type": "object", "properties": _PROPERTIES, "required": ["text"]}
TOOLS = [
    {"type": "function", "function": {"name": NAME, "description": "Try.", "parameters": _SCHEMA}}
]

Reshape = Callable[[Messages], Messages]


def _say(role: str, label: str) -> Json:
    return {"role": role, "content": f"probe-{label}"}


user, answer = partial(_say, "user"), partial(_say, "assistant")


def calling(*call_ids: str) -> Json:
    function = {"name": NAME, "arguments": ARGUMENTS}
    calls = [{"id": f"call_{n}", "type": "function", "function": function} for n in call_ids]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _result(call_id: str) -> Json:
    return _say("tool", f"R{call_id}") | {"tool_call_id": f"call_{call_id}", "name": NAME}


_ASK, _SYSTEM, _DEVELOPER = user("Q"), _say("system", "S"), _say("developer", "D")
_THOUGHT = {"reasoning_content": "probe-T"}
_TURN = [_ASK, answer("A")]

# Each shape of conversation with its remedy, in the order in which remedies apply.
_TRIALS: list[tuple[Messages, Reshape]] = [
    ([_SYSTEM, _say("system", "S2"), _ASK], reshape.join_first_instructions),
    ([_SYSTEM, _DEVELOPER, _ASK], reshape.developer_as_system),
    ([_SYSTEM, _ASK], reshape.first_instructions_as_user),
    ([*_TURN, _SYSTEM, user("Q2")], partial(reshape.late_instructions_as_user, "system")),
    ([*_TURN, _DEVELOPER, user("Q2")], partial(reshape.late_instructions_as_user, "developer")),
    ([_SYSTEM], reshape.add_missing_user),
    ([answer("A"), _ASK], reshape.begin_with_user),
    ([_ASK, user("Q2")], partial(reshape.join_repeated, "user")),
    ([*_TURN, answer("A2"), user("Q2")], partial(reshape.join_repeated, "assistant")),
    ([_ASK, answer("A") | {"content": ""}, user("Q2")], reshape.fill_empty_answers),
    ([_ASK, calling("1"), _result("1"), user("Q2")], reshape.alternate_around_calls),
]
_TWO_CALLS = [_ASK, calling("1", "2"), _result("1"), _result("2")]
_REMARK = [_ASK, calling("1") | _THOUGHT | {"content": "Well."}, _result("1")]
_FORMS_OF_REASONING = ("reasoning_content", "thinking", "reasoning", "tool_plan", "part")


class Habits:
    """A conversation is reshaped only if the template would refuse it, or lose some of it."""

    def __init__(self, render: Render, in_dialect: Reshape, takes_tools: bool) -> None:
        """`in_dialect` spells the calls of a conversation as the template needs them."""
        self._render = render
        self._in_dialect = in_dialect
        self._tools = TOOLS if takes_tools else []
        self._form_of_reasoning = _FORMS_OF_REASONING[0]
        self.samples: list[str] = []  # prompts that show all the marks which the template writes

        loop = [_ASK, calling("1") | _THOUGHT, _result("1")]
        for form in _FORMS_OF_REASONING if takes_tools else ():
            # In quotes, it would only be a part that the template has printed as it stands.
            if re.search(
                r"""probe-T(?!['"])""", self._try(reshape.with_reasoning_as(form, loop)) or ""
            ):
                self._form_of_reasoning = form
                break

        self._always: list[Reshape] = []
        self._if_refused: list[Reshape] = []
        for messages, remedy in _TRIALS:
            labels = re.findall(r"probe-\w+", str([m["content"] for m in messages]))
            prompt = self._try(messages)
            self._note(remedy, prompt, all(label in (prompt or "") for label in labels))
        if takes_tools:
            two, one = self._try(_TWO_CALLS), self._try(loop) or ""
            loses_one = (two or "").count("two words") == one.count("two words") > 0
            self._note(reshape.one_call_a_turn, two, not loses_one)
            self._note(reshape.remarks_into_reasoning, self._try(_REMARK), True)

    def attempts(
        self, messages: Messages, tools: list[Json]
    ) -> Iterator[tuple[Messages, list[Json]]]:
        """The forms in which to offer a conversation, until the template takes one."""
        yield (usual := self._reshaped(messages, self._always)), tools
        if (mended := self._reshaped(messages, self._if_refused)) != usual:
            yield mended, tools
        if (plain := [reshape.with_plain_schema(tool) for tool in tools]) != tools:
            yield usual, plain
            yield mended, plain

    def _reshaped(self, messages: Messages, remedies: list[Reshape]) -> Messages:
        for remedy in remedies:
            messages = remedy(messages)
        return self._spell(messages)

    def _spell(self, messages: Messages) -> Messages:
        if self._form_of_reasoning != "reasoning_content":
            messages = reshape.with_reasoning_as(self._form_of_reasoning, messages)
        return self._in_dialect(messages)

    def _try(self, messages: Messages) -> str | None:
        prompt = self._render(self._spell(messages), self._tools, {})
        self.samples.append(prompt or "")
        return prompt

    def _note(self, remedy: Reshape, prompt: str | None, is_whole: bool) -> None:
        if prompt is not None and not is_whole:
            self._always.append(remedy)
        if prompt is None or not is_whole:
            self._if_refused.append(remedy)
