"""Fits tools to a template that rewrites their schemas, and so may hide parts of them.

What is hidden depends on the whole schema, so each schema is tried out once: the template renders
a copy with a marker in each name, text and value, and the missing markers show what it hides.
"""

import hashlib
import json
import re
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from tokenwire_router.text.prompt import schemas
from tokenwire_router.text.prompt.calls import as_json
from tokenwire_router.typedefs import Json

Path = tuple[str, ...]  # to a keyword of a schema, an argument, or a keyword of an argument

_MOST_REMEMBERED = 2048
_MOST_REMEMBERED_CHARS = 2048  # in the paths of one schema
_MOST_MARKERS = 4000
_FIRST_CHAR, _FIRST_NUMBER = 0x20000, 7_300_000  # rare ideographs, which every filter leaves alone
# Templates branch on these, or they tell the model nothing.
_UNMARKED = frozenset({"type", "title", "$schema", "$id", "$comment", "discriminator"})
_VALUE_KEYWORDS = ("enum", "const", "default", "examples")
_KEYWORDS = {*_UNMARKED, *_VALUE_KEYWORDS, *schemas.HOLDS_SCHEMAS, *schemas.HOLDS_NAMED_SCHEMAS}
_KEYWORDS |= {"description", "required", "nullable", "format", "name", "parameters", "return"}
# For a schema that makes the template fail, from the fullest to the barest.
_SIMPLER_FORMS = (
    schemas.with_expected_keywords,
    schemas.only_names_and_types,
    schemas.without_arguments,
)


class _Fit(NamedTuple):
    """How one schema is given to the template."""

    is_inlined: bool = False
    hidden: tuple[Path, ...] = ()  # what the description has to say; the empty path is all of it
    simplify: Callable[[Json], Json] | None = None


class ToolFitter:
    """Makes sure that a template shows all of each tool's schema. It is thread-safe."""

    def __init__(self, render: Callable[[Json], str | None]) -> None:
        """`render` gives a prompt with one tool, or None if the template fails on that."""
        self._render = render
        self._fits: dict[bytes, _Fit] = {}  # by a digest of salt and schema, the oldest first
        self._lock = threading.Lock()

    def fit(self, tool: Json, salt: str = "") -> Json:
        """Returns `tool` itself if the template shows all of it.

        Otherwise its references are inlined, and its description says what would still be hidden.
        Each `salt` tries a schema anew, or else the time would tell what another has sent.
        """
        function = tool["function"]
        schema = function["parameters"]
        key = hashlib.sha256(msgspec.json.encode([salt, schema])).digest()
        if (fit := self._fits.get(key)) is None:
            fit = self._find_fit(schema)
            with self._lock:
                self._fits[key] = fit
                if len(self._fits) > _MOST_REMEMBERED:
                    del self._fits[next(iter(self._fits))]
        if fit == _Fit():
            return tool
        schema = schemas.inline_references(schema) if fit.is_inlined else schema
        description = function["description"]
        if fit.hidden:
            hidden = as_json(_pick(schema, fit.hidden))
            description = f"{description} Its arguments also follow this schema: {hidden}".lstrip()
        schema = fit.simplify(schema) if fit.simplify else schema
        return tool | {"function": function | {"description": description, "parameters": schema}}

    def _find_fit(self, schema: Json) -> _Fit:
        inlined = schemas.inline_references(schema)
        used = {k: v for k, v in schema.items() if k not in schemas.DEFINITIONS}
        if inlined == used:  # so no definition is needed
            is_inlined, hidden = False, self._find_hidden(used)
            if hidden is not None and used != schema and self._show(schema) is None:
                is_inlined = True
        elif (hidden := self._find_hidden(schema)) == ():
            return _Fit()
        else:
            is_inlined, hidden = True, self._find_hidden(inlined)
        if hidden is not None:
            return _Fit(is_inlined, ((),) if len(str(hidden)) > _MOST_REMEMBERED_CHARS else hidden)
        working = (form for form in _SIMPLER_FORMS if self._show(form(inlined)) is not None)
        return _Fit(True, ((),), next(working, None))

    def _find_hidden(self, schema: Json) -> tuple[Path, ...] | None:
        """The parts of `schema` that the template hides, or None if it fails."""
        if self._show(schema) is None:
            return None
        marker = _Marker()
        prompt = self._show(marker.mark(schema))
        if prompt is None or len(marker.paths) >= _MOST_MARKERS:
            return ((),)
        hidden = marker.find_missing(prompt)
        # A template may take an argument called "type", say, for the keyword, and skip it.
        if marker.keyword_paths:
            with_keywords = self._show(_Marker(keeps_keywords=True).mark(schema)) or ""
            hidden += marker.keyword_paths if len(with_keywords) < len(prompt) else []
        if any(len(path) == 2 for path in hidden):  # an argument is hidden whole
            hidden.append(("required",))
        return tuple(dict.fromkeys(hidden))

    def _show(self, schema: Json) -> str | None:
        function = {"name": "tool", "description": "A tool.", "parameters": schema}
        return self._render({"type": "function", "function": function})


class _Marker:
    """Copies a schema with markers in it. Texts keep their lengths, which templates may go by."""

    def __init__(self, keeps_keywords: bool = False) -> None:
        self.paths: dict[str, Path] = {}  # of each marker
        self.keyword_paths: list[Path] = []  # of the properties that are named like a keyword
        self._keeps_keywords = keeps_keywords

    def mark(self, schema: Any, path: Path = (), is_member: bool = False) -> Any:
        """`is_member` is for a schema that has no name, such as one side of a union."""
        if isinstance(schema, list):
            return [self.mark(item, path, is_member) for item in schema]
        if not isinstance(schema, dict):
            return schema
        marked, names = {}, {}
        for keyword, value in ({"description": "?"} | schema if is_member else schema).items():
            here = (*path, keyword) if len(path) in (0, 2) else path
            if keyword == "properties" and isinstance(value, dict):
                paths = {name: here if path else (*here, name) for name in value}
                names = {name: self._mark_name(name, paths[name]) for name in value}
                value = {names[name]: self.mark(value[name], paths[name]) for name in value}
            elif keyword in schemas.HOLDS_NAMED_SCHEMAS and isinstance(value, dict):
                value = {name: self.mark(inner, here, True) for name, inner in value.items()}
            elif keyword in schemas.HOLDS_SCHEMAS:
                value = self.mark(value, here, keyword != "items" or isinstance(value, list))
            elif keyword in _VALUE_KEYWORDS or not (
                keyword in _UNMARKED or keyword == "required" or isinstance(value, bool)
            ):
                value = self._mark_value(value, here)
            marked[keyword] = value
        if isinstance(required := marked.get("required"), list):
            marked["required"] = [names.get(str(name), name) for name in required]
        return marked

    def find_missing(self, prompt: str) -> list[Path]:
        shown = {*prompt, *re.findall(r"\d+", prompt)}
        shown.update(json.loads(f'"{pair}"') for pair in re.findall(r"\\ud84.\\ud...", prompt))
        return [path for marker, path in self.paths.items() if marker not in shown]

    def _mark_name(self, name: str, path: Path) -> str:
        marked: str = self._mark_value(name, path)
        if name not in _KEYWORDS:
            return marked
        self.keyword_paths.append(path)
        return name if self._keeps_keywords else marked

    def _mark_value(self, value: Any, path: Path) -> Any:
        count = len(self.paths)
        if value is None or value == "" or count >= _MOST_MARKERS:
            return value
        if isinstance(value, list):
            return [self._mark_value(item, path) for item in value]
        if isinstance(value, dict):
            return {key: self._mark_value(item, path) for key, item in value.items()}
        if isinstance(value, str):
            self.paths[chr(_FIRST_CHAR + count)] = path
            return value[:-1] + chr(_FIRST_CHAR + count)
        self.paths[str(_FIRST_NUMBER + count)] = path
        return _FIRST_NUMBER + count


def _pick(schema: Json, paths: tuple[Path, ...]) -> Json:
    """The parts of `schema` that `paths` lead to."""
    if () in paths:
        return schema
    picked: Json = {}
    for first in dict.fromkeys(path[0] for path in paths):
        if first in schema:
            picked[first] = _pick(schema[first], tuple(p[1:] for p in paths if p[0] == first))
    return picked
