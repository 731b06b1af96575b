"""Keeps a template from cutting words out of a client's text.

Some templates delete a word such as "/think" wherever it stands, which also joins what stood
around it. Escaped like a control token, the word passes the template, and is encoded as text.
"""

import re
from collections.abc import Mapping

from tokenwire_router.text.prompt.control_tokens import Escaper
from tokenwire_router.text.prompt.messages import Messages
from tokenwire_router.text.prompt.thinking import NO_THINK, THINK
from tokenwire_router.typedefs import Json

# The places that have cut words of their own, beside the content of each role.
CALLS, TOOLS = "calls", "tools"

_SWITCH = f"(?:{THINK}|{NO_THINK})"
# As the first or the last word of a line, a switch is meant for the template.
_MEANT_AS_SWITCH = rf"(?m)(^{_SWITCH}(?!\S)|(?<!\S){_SWITCH}(?=[ \t\r]*$))"


class Shield:
    """Escapes, in each place of a conversation, the words that one template would cut at."""

    def __init__(self, words: Mapping[str, tuple[str, ...]], thought: tuple[str, str]) -> None:
        """`thought` are the marks around reasoning, which may open an earlier reply."""
        self._words = words
        self._escapers = {role: Escaper(words[role]) for role in words}
        unlike_marks = (
            w for w in words.get("assistant", ()) if not any(m in w for m in thought if m)
        )
        self._beside_marks = Escaper(unlike_marks)
        opener, closer = map(re.escape, thought)
        self._in_reply = re.compile(rf"(?s)(\A\s*{opener}.*?{closer})" if closer else "(?!)")
        self._in_others = re.compile(_MEANT_AS_SWITCH)

    def protect(self, messages: Messages, is_continued: bool = False) -> Messages:
        """Escapes the messages. In one that is continued, the marks are the model's own."""
        if not self._words:
            return messages
        messages = messages.copy()
        for n, message in enumerate(messages):
            for word in self._words.get(message["role"], ()):
                if word in message["content"]:
                    is_open = is_continued and n == len(messages) - 1
                    messages[n] = message | {"content": self._protect(message, is_open)}
                    break
        if escaper := self._escapers.get(CALLS):
            return [
                m | {"tool_calls": escaper.escape(m["tool_calls"])} if "tool_calls" in m else m
                for m in messages
            ]
        return messages

    def protect_tools(self, tools: list[Json]) -> list[Json]:
        return self._escapers[TOOLS].escape(tools) if TOOLS in self._escapers else tools

    def _protect(self, message: Json, is_continued: bool) -> str:
        role, text = message["role"], message["content"]
        if role != "assistant":
            pieces = self._in_others.split(text)
        else:
            pieces = ["", text] if is_continued else self._in_reply.split(text)
            pieces[1::2] = self._beside_marks.escape(pieces[1::2])
        pieces[::2] = self._escapers[role].escape(pieces[::2])
        return "".join(pieces)
