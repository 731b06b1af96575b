"""Tells a model how much to reason, in the words that its template knows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tokenwire_router.conversation import Conversation
from tokenwire_router.text.prompt.messages import Messages
from tokenwire_router.typedefs import Json

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
THINK, NO_THINK = "/think", "/no_think"


class Switch(NamedTuple):
    """A template variable that turns reasoning off and on."""

    name: str
    off: Any
    on: Any


@dataclass(frozen=True)
class ThinkingControls:
    """The means that one template has to steer reasoning."""

    switch: Switch | None
    obeys_no_think: bool  # it has no switch, but the model obeys `NO_THINK` in its system message
    efforts: Sequence[str]  # the levels that it takes
    effort_name: str = "reasoning_effort"  # the variable in which it takes them

    def variables(self, conversation: Conversation) -> Json:
        """The template's variables: the client's own, over those that its thinking implies."""
        variables = _common_variables(conversation)
        switch, effort = self.switch, variables.get("reasoning_effort")
        if switch and switch.name == "reasoning_effort" and effort == "none":
            variables[switch.name] = switch.off
        elif effort in EFFORTS:
            known = effort if effort in self.efforts else self._nearest_effort(effort)
            variables["reasoning_effort"] = known
            if effort != "none":
                variables.setdefault(self.effort_name, known)
        if switch and isinstance(is_on := variables.get("enable_thinking"), bool):
            variables.setdefault(switch.name, switch.on if is_on else switch.off)
        return variables

    def add_no_think(self, messages: Messages, variables: Json) -> Messages:
        """Turns reasoning off in the system message, if that is wanted and the only way."""
        if not (self.obeys_no_think and variables.get("enable_thinking") is False):
            return messages
        if messages and (first := messages[0])["role"] == "system":
            return [first | {"content": f"{first['content']} {NO_THINK}"}, *messages[1:]]
        return [{"role": "system", "content": NO_THINK}, *messages]

    def _nearest_effort(self, effort: str) -> str:
        """The known level that is nearest to `effort`, or the higher of two. It is never "none"."""
        levels = [level for level in reversed(self.efforts) if level != "none"]
        wanted = EFFORTS.index(effort)
        return min(levels, key=lambda level: abs(EFFORTS.index(level) - wanted), default=effort)


def _common_variables(conversation: Conversation) -> Json:
    """Says a request's thinking in the two variables that most templates know."""
    thinking, variables = conversation.thinking, {}
    is_on: Any = thinking.is_on
    if thinking.budget == 0:
        is_on = False
    elif is_on is None and thinking.effort:
        is_on = thinking.effort != "none"
    if is_on is not None:
        variables["enable_thinking"] = is_on
    if thinking.effort and is_on == (thinking.effort != "none"):  # else they contradict each other
        variables["reasoning_effort"] = thinking.effort
    return variables | conversation.template_variables
