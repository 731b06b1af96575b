"""Tries every field and type of an SDK's request on an edge, and says what became of each.

A place is named by its path, in which a union's member has its tag: `messages[user].content[text]`.
"""

import collections.abc
import re
import typing
from functools import cache, partial

from typing_extensions import get_type_hints, is_typeddict

from tokenwire_router.errors import Failure, Kind

READ, REFUSED, NOTED, IGNORED = "read", "refused", "noted", "ignored"

_LISTS = (list, collections.abc.Iterable, collections.abc.Sequence)
# The first value of each is the one that a required field gets.
_VALUES = {str: ["f", "other", "third"], int: [1, 2], float: [0.5, 0.75], bool: [True, False]}
_OBJECTS = [{"1": "1"}, {"1": 2}]


def _members(kind):
    """The alternatives that an annotation allows, except null."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, type(int | str)):
        return [member for argument in arguments for member in _members(argument)]
    if origin in (typing.Annotated, typing.Required, typing.NotRequired):
        return _members(arguments[0])
    return [] if kind is type(None) else [kind]


def _element(kind):
    """The type of a list's elements, or None if `kind` is no list."""
    origin = typing.get_origin(kind)
    is_list = origin in _LISTS or getattr(origin, "__name__", "") == "SequenceNotStr"
    return typing.get_args(kind)[0] if is_list else None


@cache
def _fields(shape):
    return get_type_hints(shape, include_extras=True)


def _literals(kind):
    literals = (m for m in _members(kind) if typing.get_origin(m) is typing.Literal)
    return [value for literal in literals for value in typing.get_args(literal)]


def _tags(shape):
    """The key that tells `shape` from the other members of its union, and that key's values."""
    for key in ("type", "role"):
        if values := _literals(_fields(shape).get(key)):
            return key, values
    return None, [None]


def _values(kind):
    """Some values of a type that is neither a typed object nor a list."""
    return _literals(kind) or _VALUES.get(kind, _OBJECTS)


def _least(kind):
    """The simplest value of a type."""
    members = _members(kind)
    kind = str if str in members else members[0]
    if element := _element(kind):
        return [_least(element)]
    if not is_typeddict(kind):
        return _values(kind)[0]
    tag_key, _ = _tags(kind)
    return {
        name: _least(field)
        for name, field in _fields(kind).items()
        if name == tag_key or typing.get_origin(field) is typing.Required
    }


class Census:
    """Finds the fate of each place in a request.

    `ask(body, path)` gives whatever the edge makes of a body, or raises. A place is read if its
    value changes that. `setting` goes by the ends of paths. Under `PATH` it has what an object
    needs beside its required fields; under `PATH:` what a field needs beside it; under `PATH=` the
    values to try; and under `PATH[]` a list, with `...` where an element is tried.
    """

    def __init__(self, ask, setting):
        self._ask = ask
        self._setting = setting
        self.fates = []  # of pairs of a path and its fate

    def walk(self, shape):
        self._walk_object(shape, _least(shape) | self._setting[""], "", lambda body: body)
        return self.fates

    def _walk_object(self, shape, least, path, embed):
        """`embed` makes a body that holds an object at `path`."""
        for name, kind in _fields(shape).items():
            if name != _tags(shape)[0] and not _is_constant(kind):
                place = f"{path}.{name}".lstrip(".")
                others = least | self._needs(f"{place}:", {})
                self._walk_field(kind, place, partial(_with_field, embed, others, name))

    def _walk_field(self, kind, path, embed):
        bodies = []
        for member in _members(kind):
            element = _element(member)
            put = partial(_in_list, embed, self._needs(f"{path}[]", [...])) if element else embed
            for shape in _members(element) if element else [member]:
                if is_typeddict(shape):
                    self._walk_member(shape, path, put)
                else:
                    bodies += map(put, self._needs(f"{path}=", _values(shape)))
        if bodies:
            outcomes = [self._outcome(body, path) for body in (embed(...), *bodies)]
            failures = [outcome for outcome in outcomes[1:] if isinstance(outcome, Failure)]
            if len({outcome for outcome in outcomes if isinstance(outcome, str)}) > 1:
                self.fates.append((path, READ))
            else:
                self.fates.append((path, _refusal(failures[0], path) if failures else IGNORED))

    def _walk_member(self, shape, field_path, embed):
        tag_key, tags = _tags(shape)
        for tag in tags:
            path = f"{field_path}[{tag}]" if tag else field_path
            least = _least(shape) | ({tag_key: tag} if tag else {}) | self._needs(path, {})
            before, after = self._outcome(embed(...), path), self._outcome(embed(least), path)
            if isinstance(after, Failure):
                self.fates.append((path, _refusal(after, path)))
            elif "Attachment(" in after:
                self.fates.append((path, NOTED))
            else:
                start = len(self.fates)
                self._walk_object(shape, least, path, embed)
                is_read = after != before or any(fate == READ for _, fate in self.fates[start:])
                if tag:
                    self.fates.append((path, READ if is_read else IGNORED))

    def _needs(self, path, default):
        return next((v for end, v in self._setting.items() if end and path.endswith(end)), default)

    def _outcome(self, body, path):
        try:
            return repr(self._ask(_without_gaps(body), path))
        except Failure as failure:
            return failure


def _refusal(failure, path):
    """A failure is a refusal if it names the type at `path`, or refuses a field as a whole."""
    words = re.findall(r"[\w/]+", path)
    is_of_a_type = path.endswith("]") and "'" in str(failure)
    names = re.findall(r"\[([^]]+)]$", path) if is_of_a_type else words[-3:]
    is_named = any(name in f"{failure} {failure.param}" for name in names)
    return REFUSED if is_named and failure.kind is Kind.INVALID else f"failed with {failure}"


def _is_constant(kind):
    is_required = typing.get_origin(kind) is typing.Required
    return is_required and len(_members(kind)) == len(_literals(kind)) == 1


def _with_field(embed, others, name, value):
    return embed(others | {name: value})


def _in_list(embed, around, value):
    return embed([value if item is ... else item for item in around])


def _without_gaps(value):
    """A copy without the `...` that stand for what is left out."""
    if isinstance(value, dict):
        return {key: _without_gaps(item) for key, item in value.items() if item is not ...}
    if isinstance(value, list):
        return [_without_gaps(item) for item in value if item is not ...]
    return value
