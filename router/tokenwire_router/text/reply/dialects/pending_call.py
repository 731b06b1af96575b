"""One tool call while it is being read."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from json.encoder import encode_basestring
from typing import Any

from tokenwire_router.text.reply.decoder import BREAK
from tokenwire_router.text.reply.dialects.scanner import Match, Pattern, Reading, Scanner, Write
from tokenwire_router.text.reply.dialects.schemas import Parameters
from tokenwire_router.text.reply.sections import SectionBuilder

_JSON = json.JSONDecoder(strict=False)  # models put raw line breaks in strings
_UNKNOWN_TOOL = Parameters({})
_WRAPPERS = ("arguments", "args", "kwargs", "parameters", "params", "input")
_FIRST_KEY = re.compile(r'"([^"]*)"')
_FIRST_KEY_CHARS = 64


class Damaged(Exception):
    """The text is not the call that it began as."""


def expect(scanner: Scanner, wanted: Pattern) -> Reading[Match]:
    """Takes what has to come next, after any whitespace."""
    yield from scanner.take_space()
    match = yield from scanner.take(wanted)
    if not match:
        raise Damaged
    return match


def load_json(text: str) -> Any:
    try:
        return _JSON.decode(text.replace(BREAK, ""))
    except (ValueError, RecursionError) as error:
        raise Damaged from error


def dump_json(value: Any) -> str:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False).replace(BREAK, "")
        text.encode()  # raises for half a surrogate pair, which no reply can carry
    except (ValueError, RecursionError) as error:
        raise Damaged from error
    return text


class PendingCall:
    """A call's name and arguments so far. Its notation's reader `write`s them as JSON members.

    The closing brace is added when all has been checked, so a call that was streamed and then
    found damaged cannot be taken for a whole one.
    """

    def __init__(
        self,
        tools: Mapping[str, Parameters],
        must_be_offered: bool,
        stream: SectionBuilder | None,
        held_tools: Collection[str] = (),
    ) -> None:
        self.name = ""
        self.parameters = _UNKNOWN_TOOL
        self.keys: set[str] = set()
        self.pieces: list[str] = []
        self.write: Write = self.pieces.append
        self._tools = tools
        self._must_be_offered = must_be_offered
        self._stream = stream
        self._held_tools = held_tools
        self._is_held = bool(stream)  # nothing is sent until the first key proves to be no wrapper
        self._start = ""

    @property
    def is_offered(self) -> bool:
        return self.name in self._tools

    @property
    def is_streamed(self) -> bool:
        return self._stream is not None

    def begin(self, name: Any) -> None:
        """Takes the call's name, and announces the call if it is being streamed."""
        if self.name or not (name and isinstance(name, str)):
            raise Damaged
        if self._must_be_offered and name not in self._tools:
            raise Damaged
        dump_json(name)
        self.name = name
        self.parameters = self._tools.get(name, _UNKNOWN_TOOL)
        if name in self._held_tools:
            self._stream = None
        if self._stream:
            self._stream.begin_call(name, "{")
            so_far, self.pieces = "".join(self.pieces), []
            self.write = self._write_and_send
            if so_far:
                self.write(so_far)

    def is_wrapper(self, key: str) -> bool:
        """Whether `key` is none of the tool's, and one under which models put all the arguments."""
        return key in _WRAPPERS and self.is_offered and not self.parameters.describe(key)

    def write_key(self, key: str) -> None:
        self.write(f"{', ' if self.pieces else ''}{dump_json(key)}: ")

    def claim_key(self, key: str) -> None:
        """Refuses a key that the call has had, as its value would silently replace the first."""
        if key in self.keys:
            raise Damaged
        self.keys.add(key)

    def write_in_string(self, text: str) -> None:
        self.write(encode_basestring(text)[1:-1])

    def write_object(self, arguments: Any) -> None:
        """Takes all the arguments at once, in any form that models give them."""
        if isinstance(arguments, str):
            arguments = load_json(arguments)
        if not isinstance(arguments, dict | None):
            raise Damaged
        if arguments:
            self.write(dump_json(arguments)[1:-1])

    def checked_arguments(self) -> str:
        """The arguments as one JSON object. Raises `Damaged` if they are not valid."""
        if not self.name:
            raise Damaged
        arguments = self._unwrapped(load_json("{" + "".join(self.pieces) + "}"))
        if not self.parameters.accepts(arguments):
            raise Damaged
        text = dump_json(arguments)
        if self._stream and self._is_held and arguments:
            self._stream.events.append(text[1:-1])
        return text

    def _unwrapped(self, arguments: dict[str, Any]) -> Any:
        if len(arguments) == 1 and self.is_wrapper(*arguments):
            (inner,) = arguments.values()
            with suppress(Damaged):
                inner = load_json(inner) if isinstance(inner, str) else inner
            if isinstance(inner, dict) and (not inner or inner.keys() & self.parameters.declared):
                return inner
        return arguments

    def _write_and_send(self, text: str) -> None:
        assert self._stream
        self.pieces.append(text)
        if not self._is_held:
            self._stream.events.append(text)
            return
        self._start = (self._start + text).lstrip()[:_FIRST_KEY_CHARS]
        key = _FIRST_KEY.match(self._start)
        is_plain = not self.is_wrapper(key[1]) if key else len(self._start) == _FIRST_KEY_CHARS
        if is_plain:
            self._is_held = False
            self._stream.events.append("".join(self.pieces))
