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

_SWITCH = f"(?:{THINK}|{NO_THINK})"
# As the first or the last word of a line, a switch is meant for the template.
_MEANT_AS_SWITCH = rf"(?m)(^{_SWITCH}(?!\S)|(?<!\S){_SWITCH}(?=[ \t\r]*$))"


class Shield:
    """Escapes, in each role's messages, the words that one template would cut at."""

    def __init__(self, words: Mapping[str, tuple[str, ...]], thought: tuple[str, str]) -> None:
        """`thought` are the marks around reasoning, which may open an earlier reply."""
        self._words = words
        self._escapers = {role: Escaper(words[role]) for role in words}
        opener, closer = map(re.escape, thought)
        self._in_reply = re.compile(rf"(?s)(\A\s*{opener}.*?{closer})" if closer else "(?!)")
        self._in_others = re.compile(_MEANT_AS_SWITCH)

    def protect(self, messages: Messages, is_continued: bool = False) -> Messages:
        """Escapes all messages but one that is continued, whose marks are the model's own."""
        if not self._words:
            return messages
        messages = messages.copy()
        for n, message in enumerate(messages[:-1] if is_continued else messages):
            for word in self._words.get(message["role"], ()):
                if word in message["content"]:
                    messages[n] = self._protect(message)
                    break
        return messages

    def _protect(self, message: Json) -> Json:
        role, text = message["role"], message["content"]
        pieces = (self._in_reply if role == "assistant" else self._in_others).split(text)
        pieces[::2] = self._escapers[role].escape(pieces[::2])
        return message | {"content": "".join(pieces)}
